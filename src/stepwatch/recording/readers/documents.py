"""Reads a JSON document that is no trace, however it was saved."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import (
    LARGEST_DOCUMENT,
    cause_of,
    check_shape,
    check_size,
    within_memory,
)
from stepwatch.files.reading import blocks_of, joined_whole


def read_document(path: Path) -> Any:
    return parse_document(joined_whole(blocks_of(path), LARGEST_DOCUMENT, path), path)


def parse_document(data: bytearray, path: Path) -> Any:
    """Python's own parser, since other tools write NaN and Infinity."""
    if not data or data.isspace():
        raise BadFileError(f"{path} is empty")
    try:
        with within_memory(path):
            check_size(text := data.decode(), path)
            check_shape(document := json.loads(text), path)
            return document
    except UnicodeDecodeError as error:
        raise BadFileError(f"{path} is not UTF-8 text, at byte {error.start:,}") from None
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{path} is not JSON: {cause_of(error)}") from None
