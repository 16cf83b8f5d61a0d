"""`stepwatch.gate`."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.writing import FilePath
from stepwatch.gate import history as histories
from stepwatch.gate.decision import decide
from stepwatch.gate.direction import with_directions
from stepwatch.gate.gate_report import GateReport
from stepwatch.gate.readers.any_format import read_result, results_of
from stepwatch.gate.readers.collecting import is_a_time
from stepwatch.gate.series import Entry, Results
from stepwatch.gate.units import in_unit
from stepwatch.host import processor_name
from stepwatch.report.inputs import as_path
from stepwatch.words import first_few


def _this_machine() -> dict[str, str]:
    return {"machine": platform.machine(), "cpu": processor_name()}


def _unlike(entry: Entry, results: Results) -> str | None:
    for field, ours in results.hardware.items():
        if (theirs := entry.results.hardware.get(field, ours)) != ours:
            return f"{field} is {theirs!r} in the history, and {ours!r} in this run"
    return None


def _alike(
    entries: Sequence[Entry], results: Results, path: Path, may_start_anew: bool
) -> tuple[list[Entry], list[str]]:
    kept = [entry for entry in entries if not _unlike(entry, results)]
    if len(kept) == len(entries):
        return kept, []
    why = next(filter(None, (_unlike(entry, results) for entry in reversed(entries))))
    # Lines that name no hardware must not hide that all the others name another.
    if not any(entry.results.hardware for entry in kept):
        if not may_start_anew:
            raise BadFileError(
                f"{path} is from unlike hardware: {why}. Keep a history for each kind of machine, "
                "or start one for this kind with --accept"
            )
        kept = []
    return kept, [f"{len(entries) - len(kept):,} of the runs in {path} are left out: {why}"]


def _in_this_runs_units(
    entries: Sequence[Entry], results: Results
) -> tuple[list[Entry], list[str]]:
    found, unlike = [], {}
    for entry in entries:
        old = entry.results
        if (old.unit, old.units) != (results.unit, results.units):
            times = dict(old.times)
            for name in old.times.keys() & results.times.keys():
                units = old.unit_of(name), results.unit_of(name)
                if (value := in_unit(times.pop(name), *units)) and is_a_time(value):
                    times[name] = value
                else:
                    unlike[name] = f"{name} ({units[0]}, now {units[1]})"
            entry = replace(entry, results=replace(old, times=times))
        found.append(entry)
    words = f"earlier runs in another unit are left out: {first_few(sorted(unlike.values()))}"
    return found, [words] if unlike else []


def _differences(last: Results, results: Results) -> Iterator[str]:
    fields = last.hardware.keys() - {"suite"}
    if fields and not fields & results.hardware.keys():
        yield (
            f"the hardware cannot be checked: the history names {last.hardware}, and this run "
            f"{results.hardware}"
        )
    if gone := sorted(last.times.keys() - results.times.keys()):
        yield f"the history's last run has series that this one lacks: {first_few(gone)}"


def gate(
    result: FilePath | Mapping[str, Any] | list[Any],
    history: FilePath,
    *,
    record: bool = False,
    accept: bool = False,
    min_slowdown: float = 2,
    hardware: Mapping[str, str] | None = None,
    commit: str | None = None,
    higher_is_better: str | Sequence[str] = (),
    lower_is_better: str | Sequence[str] = (),
    suite: str | None = None,
) -> GateReport:
    """Says whether a result is slower than its history's noise explains.

    Args:
        result: A recording, a perf record, the pytest plugin's or a benchmark tool's output, or
            a flat object of name to value: a file, or its content.
        history: JSON Lines of earlier results, a CSV of `series,index,value`, or
            github-action-benchmark's `data.js`.
        record: Add this result to the history. A regression does not become the baseline.
        accept: Record it, and make its slowdowns the new baseline.
        min_slowdown: The percentage under which nothing fails, however quiet the history is.
        hardware: Fields that describe the machine, in place of those that were found.
        commit: What to record as the commit. By default, the CI's or git's.
        higher_is_better: Series that fail when they fall: names, parts of names or globs.
        lower_is_better: Series that fail when they rise, whatever else says so.
        suite: Which suite of a `data.js` to read.
    """
    if not (isinstance(min_slowdown, Real) and 0 <= min_slowdown < 1e6):
        raise BadArgumentError(f"--min-slowdown must be a percentage, not {min_slowdown!r}")
    path = as_path(history)
    source = None if isinstance(result, Mapping | list) else as_path(result)
    where = str(source or "the result")
    content = dict(result) if isinstance(result, Mapping) else result
    results = read_result(source, suite) if source else results_of(content, where, suite=suite)
    if not results.times:
        raise BadFileError("; ".join([f"{where} holds no time to gate", *results.warnings[:3]]))
    if record or accept:
        if source and path.exists() and path.samefile(source):
            raise BadArgumentError(f"{path} cannot be both the result and the history")
        histories.check_recordable(path)
    entries, warnings = histories.read_history(path, results, suite)
    given = {str(field): str(value) for field, value in (hardware or {}).items()}
    results = replace(results, hardware=given or results.hardware or _this_machine())
    entries, left_out = _alike(entries, results, path, accept)
    if entries:
        last = entries[-1].results
        left_out += _differences(last, results)
        results = replace(results, directions=last.directions | results.directions)
    results = with_directions(results, higher_is_better, lower_is_better)
    entries, in_other_units = _in_this_runs_units(entries, results)
    warnings = [*results.warnings, *warnings, *left_out, *in_other_units]
    decision = decide(results, entries, float(min_slowdown) / 100, accept, warnings)
    if record or accept:
        histories.record(path, results, decision, commit or histories.current_commit())
    return GateReport(decision)
