"""Reads a small JSON document, however it was saved."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from stepwatch.errors import BadFileError
from stepwatch.readers.json_array import blocks_of

_LARGEST = 256 << 20


def read_document(path: Path) -> Any:
    """Python's own parser, since other tools write NaN and Infinity."""
    data = bytearray()
    for block in blocks_of(path):
        data += block
        if len(data) > _LARGEST:
            raise BadFileError(f"{path} is over {_LARGEST >> 20} MiB, which no such document is")
    try:
        return json.loads(data.decode())
    except RecursionError:
        raise BadFileError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise BadFileError(f"{path} is not JSON: {error}") from None
