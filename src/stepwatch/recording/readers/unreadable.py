"""Formats that we know and cannot read, each with the way to one that we can."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from stepwatch.errors import BadFileError


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    start: bytes | None  # a pattern
    remedy: str  # where {} is the file


_NO_TIMELINE = "it has no timeline"
_EXPORT = "run `nsys export --type sqlite {}`, and give the .sqlite file that it writes"
_FORMATS = [
    _Format(
        "an Nsight Systems capture",
        (".qdstrm",),
        None,
        "run `nsys import {}`, and then `nsys export --type sqlite` on the .nsys-rep file",
    ),
    _Format(
        "an Nsight Systems report", (".nsys-rep", ".qdrep"), rb"NVIDIA Tegra Profiler", _EXPORT
    ),
    _Format(
        "an Nsight Compute report",
        (".ncu-rep",),
        rb"NVR\0",
        f"{_NO_TIMELINE}, so record with `nsys profile --export sqlite`",
    ),
    _Format(
        "a Perfetto protobuf trace",
        (".pftrace", ".perfetto-trace", ".perfetto_trace", ".proto"),
        None,
        "run `traceconv json {} trace.json` or, for rocprofv3, record with --output-format rocpd",
    ),
    _Format("an OTF2 archive", (".otf2",), None, "record with rocprofv3 --output-format rocpd"),
    _Format(
        "a CSV of rocprofv3",
        (),
        rb'"?Kind"?,.{0,300}Start_Timestamp',
        "record with --output-format rocpd or json",
    ),
    _Format(
        "a table from `nsys stats`",
        (),
        rb"(?s)(.{0,999}\n)?(Time \(%\),Total Time|Start \(ns\),Duration \(ns\))",
        "give the .sqlite file that it was made from",
    ),
    _Format(
        "the JSON export of Nsight Systems",
        (),
        rb'\{"data":\["|\{"type":"String","id"',
        "export with `nsys export --type sqlite`",
    ),
    _Format("a zip archive", (), rb"PK\x03\x04", "run `unzip {}` first"),
    _Format("a tar archive", (), rb"(?s).{257}ustar", "run `tar xf {}` first"),
    _Format("compressed with zstd", (), rb"\x28\xb5\x2f\xfd", "run `zstd -d {}` first"),
    _Format("compressed with xz", (), rb"\xfd7zXZ", "run `xz -dk {}` first"),
    _Format("compressed with bzip2", (), rb"BZh\d1AY", "run `bzip2 -dk {}` first"),
    _Format("a pickle, such as a memory snapshot", (), rb"\x80[\2-\5]", _NO_TIMELINE),
]
_DATABASES = {
    "rocpd_op": ("a rocmProfileData database", "run `rpd2tracing.py {} trace.json`"),
    "StringTable": ("a profile of nvprof", "record again with `nsys profile --export sqlite`"),
    "COMPUTE_TASK_INFO": (
        "an Ascend database",
        "export the profile as text, for its trace_view.json",
    ),
}
SUFFIXES = tuple(suffix for each in _FORMATS[:2] for suffix in each.suffixes)


def _refusal(path: Path, name: str, remedy: str) -> BadFileError:
    word = os.path.join(".", path) if str(path).startswith("-") else str(path)
    return BadFileError(
        f"{path} is {name}, which stepwatch does not read: {remedy.format(shlex.quote(word))}"
    )


def refuse_known(path: Path, start: bytes) -> None:
    """A name counts only for a file that is not JSON."""
    name = "" if re.match(rb'\s*[\[{]\s*["{]', start) else path.name.lower().removesuffix(".gz")
    for each in _FORMATS:
        if name.endswith(each.suffixes) or (each.start and re.match(each.start, start)):
            raise _refusal(path, each.name, each.remedy)


def refuse_known_database(path: Path, tables: Set[str]) -> None:
    for table in sorted(tables & _DATABASES.keys()):
        raise _refusal(path, *_DATABASES[table])
