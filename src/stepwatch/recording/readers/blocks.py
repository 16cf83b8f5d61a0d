"""A file's text in blocks of UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from stepwatch.errors import BadFileError
from stepwatch.files.reading import GZIP, encoding_of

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


def _raw_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as raw:
        _check(path, os.fstat(raw.fileno()).st_size)
        counted, size = _Counted(raw), 0
        file = gzip.GzipFile(fileobj=counted, mode="rb") if raw.peek(2).startswith(GZIP) else raw
        while block := file.read1(_BLOCK_BYTES):
            size += len(block)
            _check(path, size, counted.bytes_read)
            yield block


def blocks_of(path: Path) -> Iterator[bytes]:
    try:
        blocks = _raw_blocks(path)
        first = next(blocks, b"")
        if (encoding := encoding_of(first[:4])) == "utf-8-sig":
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from blocks
        else:
            decoder = codecs.getincrementaldecoder(encoding)()
            yield decoder.decode(first).encode()
            yield from (decoder.decode(block).encode() for block in blocks)
    except EOFError:
        return  # the gzip stream was cut short, and the JSON will show where
    except (OSError, zlib.error, ValueError) as error:
        raise BadFileError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from error
