"""The end of a history, as much as the limits allow, so that it never grows too long to read."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import NamedTuple

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import LARGEST_DOCUMENT, Size, size_of
from stepwatch.files.reading import as_utf8
from stepwatch.gate.readers.collecting import MOST_RUNS

_MOST_LINES = 1_000_000
_BLANK = " \t\0\ufeff\ufffd\x1a"


class Window(NamedTuple):
    lines: list[tuple[str, str]]  # each one's place and text, oldest first
    is_whole: bool


def last_bytes(path: Path) -> bytes:
    """As UTF-8, from the start of a line."""
    with path.open("rb") as file:
        start = file.read(2)
        mark = start if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else b""
        file.seek(max(0, file.seek(0, os.SEEK_END) - LARGEST_DOCUMENT) // 2 * 2)
        data = file.read(LARGEST_DOCUMENT + 1)
    data = b"".join(as_utf8(iter([mark + data]))) if mark else data
    return data.partition(b"\n")[2]


def fits(line: str) -> bool:
    """Whether it could be read back, even from a file in UTF-16."""
    return 2 * len(line) + 8 < LARGEST_DOCUMENT and size_of(line).is_within_limits


def last_lines(text: str, path: Path, is_cut: bool) -> Window:
    """`is_cut` says that `text` lacks the file's start. Comments and blank lines are dropped."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rsplit("\n", _MOST_LINES + 1)
    unsplit = lines.pop(0).count("\n") + 1 if len(lines) > _MOST_LINES + 1 else 0
    suffix = f" of the last {LARGEST_DOCUMENT >> 20} MiB" if is_cut else ""
    is_small, total = size_of(text, exactly=False).is_within_limits, Size(0, 0)
    kept: list[tuple[str, str]] = []
    for at in reversed(range(len(lines))):
        if not (line := lines[at].strip(_BLANK)) or line.startswith(("#", "//")):
            continue
        place = f"line {unsplit + at + 1}{suffix}"
        if not is_small:
            size = size_of(line)
            total = Size(total.values + size.values, total.keys_and_lists + size.keys_and_lists)
        if len(kept) == MOST_RUNS or not total.is_within_limits:
            if not kept:
                total.check(f"{path}, {place}")
            return Window(kept[::-1], False)
        kept.append((place, line))
    if not kept and (unsplit or is_cut):
        raise BadFileError(
            f"{path} has no run within its last {LARGEST_DOCUMENT >> 20} MiB and "
            f"{_MOST_LINES:,} lines"
        )
    return Window(kept[::-1], not (unsplit or is_cut))
