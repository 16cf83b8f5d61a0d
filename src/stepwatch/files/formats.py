"""The version that every document carries."""

from __future__ import annotations

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import brief

FORMAT = 1


def check_format(found: object, file: object) -> None:
    """Tools that rewrite a file may have made the number a float, or text."""
    words = str(found).removesuffix(".0") if isinstance(found, int | float | str) else ""
    number = int(words) if words.isascii() and words.isdigit() and len(words) < 10 else 0
    if number > FORMAT:
        raise BadFileError(
            f"{file} is in format {number}, from a newer stepwatch: this one reads format {FORMAT}"
        )
    if number != FORMAT:
        raise BadFileError(f'{file} should have "format": {FORMAT}, not {brief(found)}')
