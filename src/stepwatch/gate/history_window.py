"""The end of a history, as much as the limits allow, so that it never grows too long to read."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import NamedTuple

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import LARGEST_DOCUMENT, Size, size_of
from stepwatch.files.reading import as_utf8, read_bytes
from stepwatch.gate.readers.collecting import MOST_RUNS

START, MOST_LINES = 4096, 1_000_000
_BLANK = " \t\0\ufeff\ufffd\x1a"


class Window(NamedTuple):
    lines: list[tuple[str, str]]  # each one's place and text, oldest first
    is_whole: bool


def is_too_long(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > LARGEST_DOCUMENT


def _part(path: Path, is_the_end: bool) -> bytearray:
    try:
        with path.open("rb") as file:
            data = file.read(START)
            if is_the_end:
                is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                file.seek(max(0, file.seek(0, os.SEEK_END) - LARGEST_DOCUMENT) // 2 * 2)
                data = (data[:2] if is_wide else codecs.BOM_UTF8) + file.read(LARGEST_DOCUMENT + 1)
    except OSError as error:
        raise BadFileError(f"{path} cannot be read: {error.strerror}") from error
    return bytearray().join(as_utf8(iter([data])))


def first_bytes(path: Path) -> bytearray:
    """Enough to tell its format by, as UTF-8."""
    if is_too_long(path):
        return _part(path, is_the_end=False)
    return read_bytes(path, START, may_be_compressed=False)


def last_bytes(path: Path) -> bytearray:
    """As UTF-8, from the start of a line."""
    return _part(path, is_the_end=True).partition(b"\n")[2]


def fits(line: str) -> bool:
    """Whether it could be read back, even from a file in UTF-16."""
    return 2 * len(line) + 8 < LARGEST_DOCUMENT and size_of(line).is_within_limits


def last_lines(text: str, path: Path, is_cut: bool) -> Window:
    """`is_cut` says that `text` lacks the file's start. Comments and blank lines are dropped."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rsplit("\n", MOST_LINES + 1)
    unsplit = lines.pop(0).count("\n") + 1 if len(lines) > MOST_LINES + 1 else 0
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
            f"{MOST_LINES:,} lines"
        )
    return Window(kept[::-1], not (unsplit or is_cut))
