"""`stepwatch.gate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from stepwatch.analysis.summarise import summarise
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.writing import FilePath
from stepwatch.gate import history as histories
from stepwatch.gate.decision import decide
from stepwatch.gate.gate_report import GateReport
from stepwatch.gate.results import results_of, this_machine
from stepwatch.gate.series import Entry, Results
from stepwatch.recording.file import is_recording, read_recording
from stepwatch.recording.readers.documents import read_document
from stepwatch.report.inputs import as_path
from stepwatch.report.record import perf_record
from stepwatch.words import first_few


def _unlike(entry: Entry, results: Results) -> str | None:
    if entry.results.unit not in ("", results.unit) and results.unit:
        return f"unit is {entry.results.unit!r} in the history, and {results.unit!r} in this run"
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


def _read_result(path: Path) -> Results:
    if not is_recording(path):
        return results_of(read_document(path), str(path))
    run = read_recording(path)
    results = results_of(perf_record(summarise(run)[0]), str(path))
    return replace(results, warnings=[*run.warnings, *results.warnings])


def gate(
    result: FilePath | Mapping[str, Any],
    history: FilePath,
    *,
    record: bool = False,
    accept: bool = False,
    min_slowdown: float = 2,
    hardware: Mapping[str, str] | None = None,
    commit: str | None = None,
) -> GateReport:
    """Says whether a result is slower than its history's noise explains.

    Args:
        result: A recording, a perf record, the pytest plugin's or pytest-benchmark's JSON, or a
            flat object of name to time: a file, or its content.
        history: JSON Lines of earlier results, or a CSV of `series,index,value`.
        record: Add this result to the history. A regression does not become the baseline.
        accept: Record it, and make its slowdowns the new baseline.
        min_slowdown: The percentage under which nothing fails, however quiet the history is.
        hardware: Fields that describe the machine, in place of those that were found.
        commit: What to record as the commit. By default, the CI's or git's.
    """
    if not (isinstance(min_slowdown, Real) and 0 <= min_slowdown < 1e6):
        raise BadArgumentError(f"--min-slowdown must be a percentage, not {min_slowdown!r}")
    path, is_content = as_path(history), isinstance(result, Mapping)
    where = "the result" if is_content else str(as_path(result))
    results = (
        results_of(dict(result), where)
        if isinstance(result, Mapping)
        else _read_result(Path(where))
    )
    if not results.times:
        raise BadFileError("; ".join([f"{where} holds no time to gate", *results.warnings[:3]]))
    given = {str(field): str(value) for field, value in (hardware or {}).items()}
    results = replace(results, hardware=given or results.hardware or this_machine())
    if record or accept:
        if not is_content and path.exists() and path.samefile(where):
            raise BadArgumentError(f"{path} cannot be both the result and the history")
        histories.check_recordable(path)
    entries, warnings = histories.read_history(path)
    entries, left_out = _alike(entries, results, path, accept)
    warnings = [*results.warnings, *warnings, *left_out]
    if (
        entries
        and (theirs := entries[-1].results.hardware)
        and not theirs.keys() & results.hardware.keys()
    ):
        warnings.append(
            f"the hardware cannot be checked: the history names {theirs}, and this run "
            f"{results.hardware}"
        )
    if entries and (gone := sorted(entries[-1].results.times.keys() - results.times.keys())):
        warnings.append(f"the history's last run has series that this one lacks: {first_few(gone)}")
    decision = decide(results, entries, float(min_slowdown) / 100, accept, warnings)
    if record or accept:
        histories.record(path, results, decision, commit or histories.current_commit())
    return GateReport(decision)
