"""A file's bytes, or its text as UTF-8, however an editor or a shell saved it."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO

from stepwatch.errors import BadFileError
from stepwatch.files.writing import is_named_compressed

_GZIP = b"\x1f\x8b"
_BLOCK_BYTES = 1 << 19
_LARGEST = 16 << 30
# Real traces shrink 10 to 40 times. Only what repeats without change gets near this.
_MOST_EXPANSION, _HARMLESS_BYTES = 200, 16 << 20


class _Counted(io.RawIOBase):
    """A pipe cannot tell its position."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self.bytes_read = file, 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.bytes_read += len(data)
        return data


def _check(path: Path, size: int, compressed: int | None = None) -> None:
    if size > _LARGEST:
        raise BadFileError(f"{path} is over the limit of {_LARGEST >> 30} GiB")
    if compressed and size > max(_HARMLESS_BYTES, _MOST_EXPANSION * compressed):
        raise BadFileError(
            f"{path} expands over {_MOST_EXPANSION} times, as a compression bomb does: "
            "if it is a real file, decompress it first"
        )


def _decompressed(path: Path, may_be_compressed: bool) -> Iterator[bytes]:
    with path.open("rb") as raw:
        _check(path, os.fstat(raw.fileno()).st_size)
        counted, size, is_compressed = _Counted(raw), 0, raw.peek(2).startswith(_GZIP)
        if is_compressed and not may_be_compressed:
            raise BadFileError(f"{path} is compressed: decompress it first")
        file = gzip.GzipFile(fileobj=counted, mode="rb") if is_compressed else raw
        while block := file.read1(_BLOCK_BYTES):
            size += len(block)
            _check(path, size, counted.bytes_read)
            yield block


def binary_blocks(path: Path, may_be_compressed: bool = True) -> Generator[bytes, None, None]:
    try:
        yield from _decompressed(path, may_be_compressed)
    except EOFError:
        return  # the gzip stream was cut short, and its reader will see where
    except (OSError, zlib.error, ValueError) as error:
        raise BadFileError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error


def as_utf8(blocks: Iterator[bytes]) -> Generator[bytes, None, None]:
    """UTF-8 is passed on unchecked, so that each reader can say what a bad byte costs."""
    first = next(blocks, b"")
    # Zeros are what a crash leaves in a file, and say nothing of its encoding.
    encoding = json.detect_encoding(first) if any(first[:4]) else "utf-8"
    if encoding.startswith("utf-8"):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
    else:
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(block).encode() for block in blocks)


def blocks_of(path: Path, may_be_compressed: bool = True) -> Generator[bytes, None, None]:
    return as_utf8(binary_blocks(path, may_be_compressed))


def joined(blocks: Iterator[bytes], most: int) -> bytearray:
    """It stops once it has more than `most`."""
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > most:
            break
    return data


def joined_whole(blocks: Iterator[bytes], most: int, path: Path) -> bytearray:
    if len(data := joined(blocks, most)) > most:
        raise BadFileError(f"{path} is over the limit of {most >> 20:,} MiB")
    return data


def read_bytes(path: Path, most: int, may_be_compressed: bool = True) -> bytearray:
    return joined(blocks_of(path, may_be_compressed), most)


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def text_of(blocks: Iterator[bytes], errors: str = "strict") -> io.TextIOWrapper[io.BufferedReader]:
    return io.TextIOWrapper(io.BufferedReader(_BlockReader(blocks), _BLOCK_BYTES), "utf-8", errors)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with closing(blocks_of(path, is_named_compressed(path))) as blocks:
            text = text_of(blocks)
            text.buffer.peek()  # a file that cannot be read fails here
            yield text
    except UnicodeError as error:
        raise BadFileError(f"{path} is not UTF-8 or UTF-16 text: save it as UTF-8") from error
