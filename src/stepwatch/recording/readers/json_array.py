"""Streams the array of events in a Chrome trace, a piece at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import BYTE_PLACE, cause_of

T = TypeVar("T")
_PIECE_BYTES = 1 << 19
_LONGEST_EVENT, _LONGEST_DAMAGE = 64 << 20, 4 << 20
_BARE, _KEYED = re.compile(rb"\s*+\["), re.compile(rb'"traceEvents"(?<!\\.{13})\s*:\s*\[')
_BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{)")
_MOST_TRIES = 8


class CutShort(Exception):
    """The file ends inside an event, or inside its object. All whole events have been given."""


class NotATrace(BadFileError):
    text: bytearray | None = None  # all of the file, if it is short: a pipe cannot be read again


def _fill(data: bytearray, blocks: Iterator[bytes]) -> bool:
    """Adds a piece, or as much again if there is more than that. False at the end of the file."""
    wanted = len(data) + max(_PIECE_BYTES, len(data))
    for block in blocks:
        data += block
        if len(data) >= wanted:
            return True
    return False


def pieces(
    path: Path,
    blocks: Iterator[bytes],
    decode: Callable[[bytes], T],
    mend: Callable[[bytearray], bool],
    around: bytearray,
) -> Iterator[T]:
    """Calls `decode` on arrays that together hold every event. A bare one need not be closed.

    A piece is cut where one object seems to follow another. That is right if, and only if, the
    piece then parses. What comes before the array, and soon after it, is added to `around`.
    `mend` says whether it changed a piece that is malformed.
    """
    data = bytearray()
    while True:
        has_more = _fill(data, blocks)
        if start := _BARE.match(data) or _KEYED.search(data):
            break
        if not has_more or len(data) > _LONGEST_EVENT:
            refusal = NotATrace(
                f"{path} is not a trace: it is no JSON array, and has no `traceEvents`"
            )
            refusal.text = None if has_more else data
            raise refusal
    offset, is_bare = start.end(), start.re is _BARE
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
                if error.place is None or error.place >= len(text) - 2:
                    continue
                length = len(data)
                if mend(data):
                    offset += length - len(data)
                    break
                if has_more and len(data) <= _LONGEST_DAMAGE:
                    break  # the damaged event may go on in the next block
                raise BadFileError(f"{path}: near byte {offset + error.place:,}: {error}") from None
            if used is None and is_bare:
                return
            if used is None:
                raise CutShort
            del data[:used]
            offset += used
            break
        else:
            if not has_more:
                raise CutShort
            if len(data) > _LONGEST_EVENT:
                raise BadFileError(
                    f"{path}: the event near byte {offset:,} is over the limit of 64 MiB"
                )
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
    except (RecursionError, msgspec.ValidationError) as cause:
        error = _Malformed(cause_of(cause))
        error.place = 0
    except (msgspec.DecodeError, UnicodeError) as cause:
        found = BYTE_PLACE.search(str(cause))
        if found and "trailing characters" in str(cause):
            raise _ArrayEnds(text.rindex(b"]", 0, int(found[1]) - 1) + 1) from None
        error = _Malformed(BYTE_PLACE.sub("", str(cause)))
        error.place = int(found[1]) if found else None if "truncated" in str(cause) else 0
    raise error
