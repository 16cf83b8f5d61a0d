"""Streams the array of events in a Chrome trace, a piece at a time."""

from __future__ import annotations

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from stepwatch.errors import BadFileError
from stepwatch.text_files import encoding_of

T = TypeVar("T")
_PIECE_BYTES = 1 << 19
_LONGEST_EVENT = 64 << 20
_START = re.compile(rb'\A\s*\[|(?<!\\)"traceEvents"\s*:\s*\[')
_BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
_PLACE = re.compile(r" \(byte (\d+)\)")
_MOST_TRIES = 8


class CutShort(Exception):
    """The file ends inside an event. All before it have been given."""


class NotATrace(BadFileError):
    pass


def blocks_of(path: Path) -> Iterator[bytes]:
    """As UTF-8, whatever the file's compression and encoding."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            block = file.read1(_PIECE_BYTES)
            encoding = encoding_of(block[:4])
            decoder = None if encoding == "utf-8-sig" else codecs.getincrementaldecoder(encoding)()
            block = block.removeprefix(codecs.BOM_UTF8)
            while block:
                yield decoder.decode(block).encode() if decoder else block
                block = file.read1(_PIECE_BYTES)
    except EOFError:
        return  # the gzip stream was cut short, and the JSON will show where
    except (OSError, zlib.error, UnicodeError) as error:
        raise BadFileError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error


def _fill(data: bytearray, blocks: Iterator[bytes]) -> bool:
    """Adds a piece, or as much again if there is more than that. False at the end of the file."""
    wanted = len(data) + max(_PIECE_BYTES, len(data))
    for block in blocks:
        data += block
        if len(data) >= wanted:
            return True
    return False


def pieces(path: Path, decode: Callable[[bytes], T], around: bytearray) -> Iterator[T]:
    """Calls `decode` on arrays that together hold every event. The file's need not be closed.

    A piece is cut where one object seems to follow another. That is right if, and only if, the
    piece then parses. What comes before the array, and soon after it, is added to `around`.
    """
    blocks, data = blocks_of(path), bytearray()
    while True:
        has_more = _fill(data, blocks)
        if start := _START.search(data):
            break
        if not has_more or len(data) > _LONGEST_EVENT:
            raise NotATrace(f"{path} is not a trace: it is no JSON array, and has no `traceEvents`")
    offset = start.end()
    around += data[:offset]
    del data[:offset]
    while True:
        for text, used in _attempts(data, has_more):
            try:
                yield _decoded(text, decode)
            except _ArrayEnds as end:
                around += data[end.length - 1 :] + next(blocks, b"")
                yield decode(text[: end.length])
                return
            except _Malformed as error:
                if error.place is not None and error.place < len(text) - 2:
                    raise BadFileError(
                        f"{path}: near byte {offset + error.place:,}: {error}"
                    ) from None
                continue
            if used is None:
                return
            del data[:used]
            offset += used
            break
        else:
            if not has_more:
                raise CutShort
            if len(data) > _LONGEST_EVENT:
                raise BadFileError(f"{path}: the event near byte {offset:,} is over 64 MiB")
        has_more = has_more and _fill(data, blocks)


def _last_boundaries(data: bytearray) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for reach in (1 << 12, 1 << 16, len(data)):
        found = [each.span() for each in _BOUNDARY.finditer(data, max(0, len(data) - reach))]
        if len(found) >= _MOST_TRIES:
            break
    # Ever further back, since one event may hold a long list of objects.
    return [found[-back] for back in (4**i for i in range(_MOST_TRIES)) if back <= len(found)]


def _attempts(data: bytearray, has_more: bool) -> Iterator[tuple[bytes, int | None]]:
    if not has_more:
        yield b"[" + data.rstrip().removesuffix(b",") + b"]", None
    for start, end in _last_boundaries(data):
        yield b"".join((b"[", memoryview(data)[: start + 1], b"]")), end


class _ArrayEnds(Exception):
    def __init__(self, length: int) -> None:
        self.length = length


class _Malformed(Exception):
    place: int | None = None


def _decoded(text: bytes, decode: Callable[[bytes], T]) -> T:
    try:
        return decode(text)
    except RecursionError:
        error = _Malformed("it is nested too deeply")
        error.place = 0
    except (msgspec.DecodeError, UnicodeError) as cause:
        found = _PLACE.search(str(cause))
        if found and "trailing characters" in str(cause):
            raise _ArrayEnds(text.rindex(b"]", 0, int(found[1]) - 1) + 1) from None
        error = _Malformed(_PLACE.sub("", str(cause)))
        error.place = int(found[1]) if found else 0 if isinstance(cause, UnicodeError) else None
    raise error
