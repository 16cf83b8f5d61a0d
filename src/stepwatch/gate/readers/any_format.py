"""Tells a result's format by its content."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwatch.analysis.recorded import unit_of
from stepwatch.analysis.summarise import summarise
from stepwatch.errors import BadFileError
from stepwatch.files.decoding import LARGEST_DOCUMENT, within_memory
from stepwatch.files.formats import check_format
from stepwatch.files.reading import blocks_of, joined_whole
from stepwatch.gate.readers import action_benchmark, criterion
from stepwatch.gate.readers.asv import read_asv
from stepwatch.gate.readers.google_benchmark import read_google_benchmark
from stepwatch.gate.readers.hyperfine import read_hyperfine
from stepwatch.gate.readers.nvbench import read_nvbench
from stepwatch.gate.readers.own import read_flat, read_records
from stepwatch.gate.readers.pytest_benchmark import read_pytest_benchmark
from stepwatch.gate.series import Results
from stepwatch.recording.file import is_recording, read_recording
from stepwatch.recording.readers.documents import parse_document
from stepwatch.report.record import perf_record

_KINDS = "a perf record, a benchmark tool's JSON, or a flat object of name to time"


def _first_keys(rows: object) -> set[str]:
    return set(rows[0]) if isinstance(rows, list) and rows and isinstance(rows[0], dict) else set()


def _of_a_tool(
    document: dict[str, Any], where: str, path: Path | None, suite: str | None
) -> Results | None:
    if isinstance(rows := document.get("benchmarks"), list):
        if "states" in _first_keys(rows):
            return read_nvbench(document, where)
        if isinstance(document.get("context"), dict) or "real_time" in _first_keys(rows):
            return read_google_benchmark(document, where)
        return read_pytest_benchmark(document, where)
    if isinstance(document.get("results"), list):
        return read_hyperfine(document, where)
    if isinstance(document.get("results"), dict) and {"commit_hash", "result_columns"} & {
        *document
    }:
        return read_asv(document, where, path)
    if isinstance(document.get("entries"), dict):
        return action_benchmark.read_last_run(document, where, suite)
    if isinstance(document.get("mean"), dict) and "point_estimate" in document["mean"]:
        return criterion.read_estimates(document, where, path)
    if document.get("reason") == "benchmark-complete":
        return criterion.read_message(document, where)
    return None


def results_of(
    document: Any, where: str, path: Path | None = None, suite: str | None = None
) -> Results:
    """Some tools keep names or units in files near `path`."""
    if {"name", "value"} <= _first_keys(document):
        return action_benchmark.read_custom(document, where)
    if not isinstance(document, dict) or "traceEvents" in document:
        raise BadFileError(f"{where} should be {_KINDS}")
    if unit_of(document):
        return read_records({None: document}, where)
    if found := _of_a_tool(document, where, path, suite):
        return found
    if type(document.get("format")) is int:
        check_format(document["format"], where)
        document = {key: value for key, value in document.items() if key != "format"}
    if isinstance(document.get("records"), dict):
        return read_records(document["records"], where)
    return read_flat(document, where)


def read_result(path: Path, suite: str | None = None) -> Results:
    if path.is_dir():
        return criterion.read_folder(path)
    if is_recording(path):
        run = read_recording(path)
        results = results_of(perf_record(summarise(run)[0]), str(path))
        return replace(results, warnings=[*run.warnings, *results.warnings])
    with within_memory(path):
        data = joined_whole(blocks_of(path), LARGEST_DOCUMENT, path)
        try:
            document = parse_document(action_benchmark.without_script(data), path)
        except BadFileError:
            if found := criterion.read_output(data, path):
                return found
            raise
        return results_of(document, str(path), path, suite)
