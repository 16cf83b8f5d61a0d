"""Opens a recording, a trace or a perf record, and those of a job in parallel."""

from __future__ import annotations

import multiprocessing
import os
import re
import sys
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.analysis.recorded import recorded_summary, unit_of
from stepwatch.analysis.summarise import summarise
from stepwatch.analysis.summary import Summary
from stepwatch.cluster import dask_client
from stepwatch.errors import BadArgumentError, BadFileError, StepwatchError
from stepwatch.files.decoding import within_memory
from stepwatch.files.formats import FORMAT, check_format
from stepwatch.host import usable_cores
from stepwatch.recording.file import SUFFIX, is_recording, read_recording
from stepwatch.recording.measurement import Measurement
from stepwatch.recording.readers.any_format import read_trace
from stepwatch.recording.readers.documents import parse_document
from stepwatch.recording.readers.folders import traces_among
from stepwatch.recording.readers.json_array import NotATrace
from stepwatch.recording.run import Run

_MOST_WORKERS = 16


class Record(NamedTuple):
    file: Path
    document: dict[str, Any]
    summary: Summary


def as_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise BadArgumentError(f"a path is needed, not {given!r}")
    return Path(given)


def record_of(document: Any, path: Path) -> Record | None:
    unit = unit_of(document)
    if isinstance(document, dict) and type(document.get("format")) is int:
        check_format(max(FORMAT, document["format"]), path)  # a newer one may have other keys
    return None if unit is None else Record(path, document, recorded_summary(document, unit, path))


def open_run(path: Path, shapes: bool = False) -> Run:
    with within_memory(path):
        if not is_recording(path):
            return Run.of_trace(read_trace(path, shapes))
        run = read_recording(path)
    if isinstance(run.evidence, Measurement) and shapes and not run.evidence.shapes:
        return replace(run, warnings=[*run.warnings, "it was recorded without --shapes"])
    return run


def open_file(path: Path, shapes: bool = False) -> Run | Record:
    try:
        return open_run(path, shapes)
    except NotATrace as error:
        if error.text is None:
            raise
        try:
            document = parse_document(error.text, path)
        except BadFileError as broken:
            raise NotATrace(f"{broken}, so it is not a trace or a perf record") from None
        if record := record_of(document, path):
            return record
        raise NotATrace(f"{error}. It is no perf record either") from None


def _natural(path: Path) -> list[tuple[int, str]]:
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", str(path))]


def files_of(given: Iterable[Path]) -> dict[Path, bool]:
    """Each file once, and whether it was named. A folder with none of its own is searched."""
    found: dict[Path, tuple[Path, bool]] = {}
    for path in given:
        files = [path]
        for pattern in ("*", "**/*") if os.path.isdir(path) else ():
            if files := traces_among(path.glob(pattern), (SUFFIX,)):
                break
        if not files:
            raise BadFileError(f"{path} holds no trace, .json or {SUFFIX} file")
        for each in sorted(files, key=_natural):
            found.setdefault(Path(os.path.realpath(each)), (each, each == path))
    return dict(found.values())


def _summarise(shapes: bool, path: Path) -> Summary | Record | NotATrace:
    try:
        found = open_file(path, shapes)
    except NotATrace as error:
        return error
    if isinstance(found, Record):
        return found
    return summarise(found)[0].without_evidence()


def _on_a_cluster(
    paths: Sequence[Path], shapes: bool, address: str
) -> list[Summary | Record | NotATrace]:
    """Each worker needs stepwatch, and the files at the same paths."""
    with dask_client(address, "the report") as client:
        whole = [Path(os.path.abspath(path)) for path in paths]
        found = client.gather(client.map(partial(_summarise, shapes), whole, pure=False))
    return [
        replace(each, file=str(path)) if isinstance(each, Summary) else each
        for each, path in zip(found, paths, strict=True)
    ]


def _each(paths: Sequence[Path], shapes: bool) -> list[Summary | Record | NotATrace]:
    """Other ways to start a worker would run the user's script again, and threads spoil a fork."""
    if (
        sys.platform != "linux"
        or threading.active_count() > 1
        or multiprocessing.current_process().daemon
    ):
        return [_summarise(shapes, path) for path in paths]
    workers = min(len(paths), usable_cores(), _MOST_WORKERS)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
    try:
        return list(pool.map(partial(_summarise, shapes), paths))
    except BrokenProcessPool as error:
        raise StepwatchError(
            "a worker died, perhaps for want of memory: give fewer files"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _are_apart(traces: Sequence[Summary]) -> bool:
    spans = [
        (found.began_ns, found.began_ns + max(device.span_ns for device in found.devices))
        for each in traces
        if each.is_trace and (found := each.detail) and found.devices
    ]
    return len(spans) > 1 and max(start for start, _ in spans) > min(end for _, end in spans)


def open_job(
    files: dict[Path, bool], shapes: bool, scheduler: str | None = None
) -> tuple[list[Summary], list[Record], list[str]]:
    """Runs in order of rank, or else perf records, and what was left out or renumbered."""
    paths = list(files)
    found = _each(paths, shapes) if scheduler is None else _on_a_cluster(paths, shapes, scheduler)
    results = dict(zip(files, found, strict=True))
    traces = [each for each in results.values() if isinstance(each, Summary)]
    records, warnings = [each for each in results.values() if isinstance(each, Record)], []
    for path, each in results.items():
        if isinstance(each, NotATrace):
            if files[path] or not (traces or records):
                raise each
            warnings.append(f"{path} is left out: {each}")
        elif isinstance(each, Record) and traces:
            if files[path]:
                raise BadArgumentError(
                    f"{path} is a perf record, and cannot be read with traces or recordings"
                )
            warnings.append(f"{path} is left out: it is a perf record among traces")
    if len({each.is_trace for each in traces}) > 1:
        for each in (each for each in traces if each.is_trace):
            if files[Path(each.file)]:
                raise BadArgumentError(
                    f"{each.file} is a trace, and cannot be read with recordings"
                )
            warnings.append(f"{each.file} is left out: it is a trace among recordings")
        traces = [each for each in traces if not each.is_trace]
    if len(traces) == 1:  # it is no job, so it is kept whole
        return summarise(open_run(Path(traces[0].file), shapes))[:1], [], warnings
    ranks = [each.rank for each in traces]
    if None in ranks:
        traces = [replace(each, rank=number) for number, each in enumerate(traces)]
        if set(ranks) != {None}:
            warnings.append("some files give no rank, so all are numbered in order")
        elif _are_apart(traces):
            warnings.append(
                "these files give no ranks and do not overlap in time, so they may be separate "
                "runs, and no job: report each alone, or use `stepwatch compare`"
            )
    elif len(set(ranks)) < len(ranks):
        warnings.append("several files have the same rank, so they may not be of the same steps")
    return sorted(traces, key=lambda each: each.rank or 0), [] if traces else records, warnings
