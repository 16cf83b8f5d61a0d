"""Text files, however an editor or a shell saved them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from stepwatch.errors import BadFileError

GZIP = b"\x1f\x8b"


def encoding_of(head: bytes) -> str:
    if head[:4] in (b"\xff\xfe\0\0", b"\0\0\xfe\xff"):
        return "utf-32"
    if head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return "utf-16"
    if len(head) > 1 and head[:2].count(0) == 1:  # these formats all begin with ASCII
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8-sig"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as raw:
            if raw.peek(2).startswith(GZIP):
                raise BadFileError(f"{path} is compressed: decompress it first")
            yield io.TextIOWrapper(raw, encoding_of(raw.peek(4)[:4]))
    except UnicodeError as error:
        raise BadFileError(f"{path} is not UTF-8 or UTF-16 text: save it as UTF-8") from error
    except OSError as error:
        raise BadFileError(f"{path} cannot be read: {error.strerror}") from error
