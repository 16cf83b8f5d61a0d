"""Picks the traces in a folder. A profiler often leaves one run there in several formats."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from stepwatch.recording.readers import unreadable

_SUFFIXES = (".json", ".gz", ".sqlite", "_results.db", ".xplane.pb", "kernel_details.csv")
_ASCEND = "ASCEND_PROFILER_OUTPUT"
# The files that one of these stands for, beside it, where {} is its name without the suffix.
_REPLACES = {
    ".xplane.pb": ("{}.trace.json.gz", "perfetto_trace.json.gz"),
    "_results.db": ("{}_results.json",),
    "trace_view.json": ("kernel_details.csv",),
}
_OF_ASCEND = re.compile(r"(trace_view\.json|kernel_details\.csv)(\.gz)?")


def _is_beside_the_point(file: Path) -> bool:
    """Ascend's profiler keeps its raw data and notes round the folder of its output."""
    if file.parent.name == _ASCEND:
        return not _OF_ASCEND.fullmatch(file.name)
    runs = (folder for folder in file.parents if folder.name.endswith("_ascend_pt"))
    return any((folder / _ASCEND).is_dir() for folder in runs)


def traces_among(paths: Iterable[Path], more_suffixes: tuple[str, ...]) -> list[Path]:
    """With nothing readable, a file whose refusal says how to convert it."""
    suffixes = _SUFFIXES + more_suffixes + unreadable.SUFFIXES
    files = [each for each in paths if each.name.lower().endswith(suffixes)]
    files = [each for each in files if each.is_file() and each.name[0] != "."]
    files = [each for each in files if not _is_beside_the_point(each)]
    twins = {
        each.with_name(twin.format(each.name.removesuffix(suffix)))
        for suffix, replaced in _REPLACES.items()
        for each in files
        if each.name.endswith(suffix)
        for twin in replaced
    }
    readable = [e for e in files if e not in twins and not e.name.endswith(unreadable.SUFFIXES)]
    return readable or files[:1]
