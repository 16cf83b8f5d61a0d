"""Perf records, and flat objects of name to value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import inf
from typing import Any

from stepwatch.analysis.recorded import recorded_summary, unit_of
from stepwatch.errors import BadFileError
from stepwatch.files.decoding import brief
from stepwatch.gate.parts import parts_of
from stepwatch.gate.readers.collecting import Reading, collected
from stepwatch.gate.series import Results
from stepwatch.recording.measurement import BY_THE_CLOCK


def read_records(records: Mapping[str | None, Any], where: str) -> Results:
    found, devices = Results({}, "us"), set()
    for name, record in records.items():
        if (unit := unit_of(record)) is None:
            raise BadFileError(f"{where}: {name!r} is not a perf record")
        summary = recorded_summary(record, unit, where)
        series = name or f"total_us_per_{unit}"
        if not summary.total or summary.step_source == BY_THE_CLOCK:
            found.warnings.append(f"{series} is left out: no steps were found in its run")
            continue
        found.times[series], found.parts[series] = summary.total / 1e3, parts_of(summary)
        devices.add(summary.device[::2])
    # A test that stays on the CPU may come or go without the machine changing.
    if used := sorted({each for each in devices if each[0] != "cpu"} or devices):
        backends, names = (", ".join(dict.fromkeys(each)) for each in zip(*used, strict=True))
        found.hardware.update(backend=backends, device=names)
    return found


def _readings(document: Mapping[str, Any], where: str) -> Iterator[Reading]:
    for name, value in document.items():
        if isinstance(value, str):  # as a shell script or JavaScript writes a number or NaN
            with suppress(ValueError):
                value = float(value)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if value is not None and (not is_number or -inf < value < 0):
            raise BadFileError(
                f"{where}: {brief(name)} should be a time above 0, not {brief(value)}"
            )
        yield Reading(name, value)


def read_flat(document: Mapping[str, Any], where: str) -> Results:
    """It has no unit and no hardware."""
    return collected(_readings(document, where), where)
