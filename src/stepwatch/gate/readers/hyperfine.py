"""hyperfine's `--export-json`."""

from __future__ import annotations

from collections import Counter
from typing import Any

import msgspec

from stepwatch.files.decoding import converted
from stepwatch.gate.readers.collecting import Reading, collected
from stepwatch.gate.series import Results
from stepwatch.words import first_few


class _Command(msgspec.Struct):
    command: str
    mean: float | None
    median: float | None = None
    exit_codes: list[int | None] = []
    parameters: dict[str, str | int | float] = {}


class _File(msgspec.Struct):
    results: list[_Command]


def read_hyperfine(document: dict[str, Any], where: str) -> Results:
    """The file is in seconds, whatever `--time-unit` was."""
    commands = converted(document, _File, where, strict=False).results
    uses = Counter(each.command for each in commands)

    def name(each: _Command) -> str:
        """A parameter that only `--prepare` uses is not in the command."""
        settings = ", ".join(f"{key}={value}" for key, value in sorted(each.parameters.items()))
        return (
            f"{each.command} ({settings})" if settings and uses[each.command] > 1 else each.command
        )

    found = collected((Reading(name(c), c.median or c.mean, "s") for c in commands), where)
    if failed := [name(each) for each in commands if set(each.exit_codes) - {0}]:
        found.warnings.append(f"these were timed though they failed: {first_few(failed)}")
    return found
