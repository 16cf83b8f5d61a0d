"""The version that every JSON document carries."""

from __future__ import annotations

from stepwatch.errors import BadFileError

FORMAT = 1


def check_format(found: object, file: object) -> None:
    if type(found) is int and found > FORMAT:
        raise BadFileError(
            f"{file} is in format {found}, from a newer stepwatch: this one reads format {FORMAT}"
        )
    if found != FORMAT:
        raise BadFileError(f'{file} should have "format": {FORMAT}, not {found!r}')
