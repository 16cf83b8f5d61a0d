"""What the readers share: limits, and what becomes of a value that cannot be gated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import brief, check_name
from stepwatch.gate.series import Results
from stepwatch.words import first_few

MOST_RUNS = MOST_SERIES = 100_000
_RANGE = 1e-100, 1e100
_LONGEST_UNIT, _MOST_WARNINGS = 100, 5


class Reading(NamedTuple):
    name: str
    value: float | None
    unit: str = ""
    failure: str = ""  # the tool's own reason that there is no value


def is_a_time(value: object) -> bool:
    return (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and _RANGE[0] < value < _RANGE[1]
    )


def check_series(names: Collection[str], where: str) -> None:
    if len(names) > MOST_SERIES:
        raise BadFileError(f"{where} is over the limit of {MOST_SERIES:,} series")
    check_name(max(names, key=len, default=""), where)


def _why_not(reading: Reading) -> str:
    if reading.failure:
        return f"{reading.name} is left out: {reading.failure[:200]}"
    if not reading.value:
        return f"{reading.name} is left out: it has no time"
    return f"{brief(reading.name)} should be a time above 0, not {reading.value}, and is left out"


def collected(
    readings: Iterable[Reading], where: str, hardware: Mapping[str, object] | None = None
) -> Results:
    """A value that is missing costs only its series. A name that comes again gets a number."""
    times: dict[str, float] = {}
    units: dict[str, str] = {}
    seen: Counter[str] = Counter()
    left_out: list[Reading] = []
    for reading in islice(readings, MOST_SERIES + 1):
        name = reading.name
        while seen[name]:
            seen[reading.name] += 1
            name = f"{reading.name} #{seen[reading.name]}"
        seen[name] = 1
        if reading.value is not None and is_a_time(reading.value) and not reading.failure:
            times[name], units[name] = float(reading.value), reading.unit.strip()[:_LONGEST_UNIT]
        else:
            left_out.append(reading._replace(name=name))
    check_series(seen, where)
    warnings = [*map(_why_not, left_out[:_MOST_WARNINGS])]
    if others := [each.name for each in left_out[_MOST_WARNINGS:]]:
        warnings.append(f"other series are left out too: {first_few(others)}")
    machine = {field: str(value) for field, value in (hardware or {}).items() if value}
    if len(kinds := set(units.values())) == 1:
        return Results(times, kinds.pop(), machine, warnings=warnings)
    return Results(times, "", machine, warnings=warnings, units=units)
