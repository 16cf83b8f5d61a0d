"""Criterion.rs: its folder, what `cargo bench` prints, and cargo-criterion's JSON messages."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import converted
from stepwatch.gate.readers.collecting import Reading, collected
from stepwatch.gate.series import Results
from stepwatch.gate.units import in_unit, seconds_in
from stepwatch.recording.readers.documents import parse_document, read_document

_DEEPEST = 5  # target, criterion, group, function, input
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[A-Za-z]")
_NUMBER = r"(\d[\d,]{0,40}(?:\.\d{1,40})?)"
_TIME = re.compile(rf"time: +\[\S+ \S+ +{_NUMBER} ([^\s%]+) +\S+ \S+\]$")
_BENCHER = re.compile(rf"bench: +{_NUMBER} (\S+) \(\+/- ")
_MESSAGE = re.compile(r'"reason": ?"benchmark-complete"')


class _Estimate(msgspec.Struct):
    point_estimate: float | None


class _Estimates(msgspec.Struct):
    mean: _Estimate
    slope: _Estimate | None = None


class _Benchmark(msgspec.Struct):
    full_id: str


class _Typical(msgspec.Struct):
    estimate: float | None
    unit: str = "ns"


class _Message(msgspec.Struct):
    id: str
    typical: _Typical | None = None
    mean: _Typical | None = None


def _estimate(document: Any, where: str, folder: Path | None) -> Reading:
    """The slope, or the mean where there is none, is the time that Criterion prints."""
    found, name = converted(document, _Estimates, where, strict=False), "criterion"
    if folder and (identity := folder / "benchmark.json").is_file():
        name = converted(read_document(identity), _Benchmark, identity).full_id
    elif folder and folder.name in ("new", "base"):
        name = folder.parent.name
    return Reading(name, (found.slope or found.mean).point_estimate, "ns")


def read_estimates(document: Any, where: str, path: Path | None) -> Results:
    return collected([_estimate(document, where, path and path.absolute().parent)], where)


def _latest_estimates(top: Path) -> Iterator[Reading]:
    """`base`, `change` and saved baselines lie beside `new`, and are of earlier runs."""
    for name, inside, files in os.walk(top):
        folder = Path(name)
        inside[:] = sorted(inside) if len(folder.relative_to(top).parts) <= _DEEPEST else []
        if folder.name == "new" and "estimates.json" in files:
            path = folder / "estimates.json"
            yield _estimate(read_document(path), str(path), folder)


def read_folder(path: Path) -> Results:
    found = collected(_latest_estimates(path), str(path))
    if not (found.times or found.warnings):
        raise BadFileError(
            f"{path} is a folder with no new/estimates.json of Criterion's: name a result file"
        )
    return found


def _message(document: Any, where: str) -> Reading:
    message = converted(document, _Message, where, strict=False)
    found = message.typical or message.mean or _Typical(None)
    return Reading(message.id, found.estimate, found.unit)


def read_message(document: Any, where: str) -> Results:
    return collected([_message(document, where)], where)


def _printed(lines: Iterable[str], path: Path) -> Iterator[Reading]:
    """A long name has a line to itself, and a warning can come between a test and its time."""
    before = test = ""
    for number, coloured in enumerate(lines, 1):
        line = _COLOUR.sub("", coloured).strip()
        if line.startswith("test ") and " ..." in line:
            test = line.removeprefix("test ").rpartition(" ...")[0].strip()
        if line.startswith("{") and _MESSAGE.search(line):
            place = path.with_name(f"{path.name}, line {number}")
            yield _message(parse_document(bytearray(line.encode()), place), str(place))
        elif found := _TIME.search(line):
            value, unit = float(found[1].replace(",", "")), found[2]
            if seconds_in(unit):  # it prints whichever unit suits the value
                value, unit = in_unit(value, unit, "ns") or 0, "ns"
            yield Reading(line[: found.start()].strip() or before, value, unit)
        elif test and (found := _BENCHER.search(line)):
            yield Reading(test, float(found[1].replace(",", "")), found[2])
        before = line or before


def read_output(data: bytearray, path: Path) -> Results | None:
    """None if no benchmark's line is in it."""
    if not any(word in data for word in (b"time: ", b"bench: ", b"benchmark-complete")):
        return None
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace")
    found = collected(_printed(lines, path), str(path))
    return found if found.times or found.warnings else None
