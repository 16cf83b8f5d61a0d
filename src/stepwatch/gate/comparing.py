"""`stepwatch.compare`."""

from __future__ import annotations

from numbers import Real
from pathlib import Path

from stepwatch.analysis.traces.summary import TraceSummary, summarise_trace
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.gate.compare_report import Comparison
from stepwatch.gate.comparison import Side, compare_sides, side_of_record, sides_of_traces
from stepwatch.recording.measurement import BY_THE_CLOCK
from stepwatch.report.inputs import FilePath, Record, as_path, open_file


def _load(path: Path) -> Record | TraceSummary:
    if isinstance(found := open_file(path), Record):
        if not found.summary.total or found.summary.step_source == BY_THE_CLOCK:
            raise BadFileError(f"{path} has no time per step: no steps were found in its run")
        return found
    summary = summarise_trace(found)
    if not (summary.step_ns or (summary.steady and not summary.steps)):
        raise BadFileError(f"{path} holds neither steps nor device work")
    return summary


def _side(found: Record | TraceSummary) -> Side:
    if isinstance(found, Record):
        return side_of_record(str(found.file), found.summary)
    return sides_of_traces((found.file,), found)[0]


def compare(base: FilePath, new: FilePath, *, run: bool = False, seconds: float = 60) -> Comparison:
    """Says what changed between two perf records or traces, and whether noise explains it.

    Args:
        base: The earlier file or, with `run`, a shell command.
        new: The later one.
        run: Run the two commands in turn, until the answer is clear. Their whole times are
            compared, or their steps if each writes a perf record to `{perf}`.
        seconds: The time limit for that.
    """
    if run:
        from stepwatch.gate.interleaving import interleave

        if not (isinstance(base, str) and isinstance(new, str) and base.strip() and new.strip()):
            raise BadArgumentError("--run needs two commands, each as one string")
        if not (isinstance(seconds, Real) and seconds > 0):
            raise BadArgumentError(f"--seconds must be above 0, not {seconds!r}")
        return Comparison(interleave((base, new), float(seconds), lambda path: _side(_load(path))))
    one, other = (_load(as_path(each)) for each in (base, new))
    if isinstance(one, TraceSummary) and isinstance(other, TraceSummary):
        sides = sides_of_traces((one.file, other.file), one, other)
    else:
        sides = [_side(one), _side(other)]
    if sides[0].has_steps != sides[1].has_steps:
        lacking = next(side.label for side in sides if not side.has_steps)
        raise BadFileError(f"no steps were found in {lacking}, so it cannot be set against steps")
    warnings = [
        f"{side.label}: {words}"
        for side, each in zip(sides, (one, other), strict=True)
        for words in (each.summary if isinstance(each, Record) else each).warnings
    ]
    return Comparison(compare_sides(sides[0], sides[1], warnings))
