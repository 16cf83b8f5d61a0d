"""The history: JSON Lines that are only ever added to."""

from __future__ import annotations

import codecs
import json
import os
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec

from stepwatch.analysis.summary import HOST_WORK
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.decoding import (
    BYTE_PLACE,
    LARGEST_DOCUMENT,
    cause_of,
    converted,
    size_of,
    within_memory,
)
from stepwatch.files.formats import FORMAT, check_format
from stepwatch.files.reading import read_bytes
from stepwatch.files.writing import Destination, is_named_compressed, writing
from stepwatch.gate.csv_history import read_csv
from stepwatch.gate.decision import Decision
from stepwatch.gate.history_window import (
    MOST_LINES,
    START,
    first_bytes,
    fits,
    is_too_long,
    last_bytes,
    last_lines,
)
from stepwatch.gate.readers import action_benchmark
from stepwatch.gate.readers.any_format import results_of
from stepwatch.gate.readers.collecting import check_series, is_a_time
from stepwatch.gate.series import Entry, LineTime, Parts, Results
from stepwatch.recording.readers.documents import parse_document
from stepwatch.words import first_few

_KERNELS_KEPT = 200
_STORED_HOST_WORK = "encode and commit"  # format 1's name for it
_COMMIT_VARIABLES = ("GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "GIT_COMMIT")


class _Parts(msgspec.Struct):
    host: dict[str, float]
    gpu: float | None
    kernels: dict[str, float]
    lines: list[LineTime] = []


class _Line(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    time: str = ""
    commit: str | None = None
    hardware: dict[str, str] = {}
    verdict: str = ""
    regressions: list[str] = []
    accepted: list[str] = []
    slow_all_over: bool = False
    unit: str = ""
    units: dict[str, str] = {}
    series: dict[str, float]
    parts: dict[str, _Parts] = {}


def _csv_text(data: bytearray, path: Path) -> str:
    if max(map(data.count, b"\r\n")) > MOST_LINES:
        raise BadFileError(
            f"{path} is over the limit of {MOST_LINES:,} lines: keep only its later ones"
        )
    encodings = ["utf_8", "cp1252"]  # spreadsheets on Windows save in the second
    found = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=inf)
    best = min(found, key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    text = data.decode(errors="replace") if best is None else str(best)
    size_of(text, exactly=False).check(path)
    return text


def _is_csv(data: bytearray) -> bool:
    """A crash can leave zeros where a line was."""
    text = data[:START].decode(errors="replace")
    lines = (line for line in text.splitlines() if not line.lstrip().startswith(("#", "//")))
    return next((line.strip(" \t\0")[:1] for line in lines if line.strip(" \t\0")), "{") != "{"


def _renamed(times: dict[str, float], old: str, new: str) -> dict[str, float]:
    return {new if name == old else name: us for name, us in times.items()}


def _entry(document: Any, where: str, place: str) -> Entry:
    if not (isinstance(document, dict) and isinstance(document.get("series"), dict)):
        return Entry(results_of(document, where), place)
    check_format(document.get("format"), where)
    line = converted(document | {"format": FORMAT}, _Line, where)
    check_series(line.series, where)
    if bad := [name for name, value in line.series.items() if not is_a_time(value)]:
        raise BadFileError(f"{where}: {bad[0]!r} should be a time above 0")
    parts = {
        name: Parts(
            _renamed(each.host, _STORED_HOST_WORK, HOST_WORK), each.gpu, each.kernels, each.lines
        )
        for name, each in line.parts.items()
    }
    return Entry(
        Results(line.series, line.unit, line.hardware, parts, units=line.units),
        place + (f" ({(line.commit or '')[:10]})" if line.commit else ""),
        frozenset(line.regressions),
        frozenset(line.accepted),
        line.slow_all_over,
    )


def _is_torn(line: str) -> bool:
    """Whether a kill or a crash could have left it: it is sound as far as it goes."""
    start = line.partition("\0")[0].encode()
    try:
        msgspec.json.decode(start)
    except msgspec.DecodeError as error:
        place = BYTE_PLACE.search(str(error))
        return not place or (int(place[1]) >= len(start) and not start.endswith(b"}"))
    return True


def _read_lines(data: bytearray, path: Path, is_cut: bool) -> tuple[list[Entry], list[str]]:
    window = last_lines(data.decode(errors="replace"), path, is_cut)  # a kill can cut a character
    entries: list[Entry] = []
    torn: list[str] = []
    for place, line in window.lines:
        where = f"{path}, {place}"
        if not line.startswith("{"):
            raise BadFileError(f"{where}: each line should be one JSON object")
        try:
            document = json.loads(line)
        except json.JSONDecodeError as error:
            if not _is_torn(line):
                raise BadFileError(f"{where}, column {error.colno}: {error.msg}") from None
            torn.append(place.removeprefix("line "))
        except (ValueError, RecursionError) as error:
            raise BadFileError(f"{where}: {cause_of(error)}") from None
        else:
            entries.append(_entry(document, where, place))
    warnings = (
        [f"{path}: lines that are cut short are left out ({first_few(torn, 5)})"] if torn else []
    )
    if not window.is_whole:
        warnings.append(f"only the last {len(entries):,} runs of {path} are read: the rest can go")
    return entries, warnings


def read_history(
    path: Path, results: Results | None = None, suite: str | None = None
) -> tuple[list[Entry], list[str]]:
    """Oldest first, with warnings. A line may also be a bare result.

    Where the file has several suites, `suite` or else `results` picks one.
    """
    if not path.exists():
        return [], [f"{path} does not exist yet"]
    with within_memory(path):
        if is_too_long(path):
            if not _other_format(first_bytes(path)):
                return _read_lines(last_bytes(path), path, is_cut=True)
        elif (
            len(data := read_bytes(path, LARGEST_DOCUMENT, may_be_compressed=False))
            <= LARGEST_DOCUMENT
        ):
            if action_benchmark.is_data(data):
                document = parse_document(action_benchmark.without_script(data), path)
                return action_benchmark.read_runs(document, str(path), suite, results), []
            if _is_csv(data):
                return read_csv(_csv_text(data, path), path)
            return _read_lines(data, path, is_cut=False)
    raise BadFileError(
        f"{path} is over the limit of {LARGEST_DOCUMENT >> 20} MiB: keep only its later runs"
    )


def _other_format(start: bytearray) -> str:
    """Empty for JSON Lines."""
    if action_benchmark.is_data(start):
        return "github-action-benchmark's"
    return "a CSV" if _is_csv(start) else ""


def check_recordable(path: Path) -> None:
    if is_named_compressed(path):
        raise BadArgumentError(f"--record cannot add to a compressed file such as {path}")
    if Destination(path, "history").is_stream():
        raise BadArgumentError(f"--record needs a file to add to, and {path} is none")
    kind = _other_format(first_bytes(path)) if path.exists() else ""
    if kind or path.suffix.lower() == ".csv":
        raise BadArgumentError(
            f"--record writes JSON Lines, and {path} is {kind or 'a CSV'}: name another file"
        )


def current_commit() -> str | None:
    if found := next(filter(None, map(os.environ.get, _COMMIT_VARIABLES)), None):
        return found
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "HEAD"]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=10, check=True
        ).stdout.strip()
    return None


def _rounded(times: dict[str, float]) -> dict[str, float]:
    slowest = sorted(times.items(), key=lambda item: -item[1])[:_KERNELS_KEPT]
    return {name: round(us, 4) for name, us in slowest}


def record(path: Path, results: Results, decision: Decision, commit: str | None) -> None:
    line = _Line(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        commit=commit,
        hardware=results.hardware,
        verdict=decision.verdict,
        regressions=decision.named("regression"),
        accepted=decision.named("accepted"),
        slow_all_over=decision.slow_all_over,
        unit=results.unit,
        units=results.units,
        series=results.times,
        parts={
            k: _Parts(
                _rounded(_renamed(p.host, HOST_WORK, _STORED_HOST_WORK)),
                p.gpu,
                _rounded(p.kernels),
                list(p.lines),
            )
            for k, p in results.parts.items()
        },
    )
    if not fits(text := json.dumps(msgspec.to_builtins(line))):
        raise BadFileError(
            f"this result is too large to be read back from {path}, and is not added"
        )
    with writing(path):
        _append(path, text)


def _append(path: Path, line: str) -> None:
    """One write under a lock. After a writer that was killed, it starts a new line first."""
    with path.open("a+b", buffering=0) as file:
        with suppress(ImportError, OSError):  # where there are no locks, appending is still atomic
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
        encoding = marks.get(file.read(2), "utf-8")
        newline = "\n".encode(encoding)
        file.seek(max(0, size - len(newline)))
        lead = b"\0" * (size % len(newline)) + (newline if size and file.read() != newline else b"")
        data = lead + line.encode(encoding) + newline
        try:
            while data:
                data = data[file.write(data) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)  # a full disk leaves no part of a line
            raise
