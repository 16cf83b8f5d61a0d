"""`stepwatch.compare`."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from pathlib import Path

from stepwatch.analysis.summarise import summarise
from stepwatch.analysis.summary import Summary
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.writing import FilePath
from stepwatch.gate.compare_report import Comparison
from stepwatch.gate.comparison import Side, compare_sides, side_of_record, sides_of_traces
from stepwatch.recording.measurement import BY_THE_CLOCK
from stepwatch.report.inputs import Record, as_path, open_file


def _load(path: Path) -> Summary:
    summary = found.summary if isinstance(found := open_file(path), Record) else summarise(found)[0]
    if not summary.is_trace and (not summary.total or summary.step_source == BY_THE_CLOCK):
        raise BadFileError(f"{path} has no time per step: no steps were found in its run")
    if not (summary.step_ns or (summary.steady and not summary.steps)):
        raise BadFileError(f"{path} holds neither steps nor device work")
    return replace(summary, trace=None)


def _side(summary: Summary) -> Side:
    return (
        sides_of_traces(summary)[0] if summary.is_trace else side_of_record(summary.file, summary)
    )


def compare(base: FilePath, new: FilePath, *, run: bool = False, seconds: float = 60) -> Comparison:
    """Says what changed between two runs, and whether noise explains it.

    Args:
        base: The earlier recording, perf record or trace or, with `run`, a shell command.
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
    if one.is_trace and other.is_trace:
        sides = sides_of_traces(one, other)
    else:
        sides = [_side(one), _side(other)]
    if sides[0].has_steps != sides[1].has_steps:
        lacking = next(side.label for side in sides if not side.has_steps)
        raise BadFileError(f"no steps were found in {lacking}, so it cannot be set against steps")
    warnings = [
        f"{side.label}: {words}"
        for side, each in zip(sides, (one, other), strict=True)
        for words in each.warnings
    ]
    return Comparison(compare_sides(sides[0], sides[1], warnings))
