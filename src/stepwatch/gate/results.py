"""The kinds of result that the gate reads."""

from __future__ import annotations

import platform
from collections.abc import Collection, Mapping
from typing import Any

from stepwatch.analysis.recorded import recorded_summary, unit_of
from stepwatch.errors import BadFileError
from stepwatch.files.decoding import brief, check_name
from stepwatch.files.formats import check_format
from stepwatch.gate.parts import parts_of
from stepwatch.gate.series import Results
from stepwatch.host import processor_name
from stepwatch.recording.measurement import BY_THE_CLOCK

_RANGE = 1e-100, 1e100
MOST_RUNS = _MOST_SERIES = 100_000
_KINDS = "a perf record, pytest-benchmark's JSON, or a flat object of name to time"


def this_machine() -> dict[str, str]:
    return {"machine": platform.machine(), "cpu": processor_name()}


def is_a_time(value: object) -> bool:
    return (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and _RANGE[0] < value < _RANGE[1]
    )


def check_series(names: Collection[str], where: str) -> None:
    if len(names) > _MOST_SERIES:
        raise BadFileError(f"{where} is over the limit of {_MOST_SERIES:,} series")
    check_name(max(names, key=len, default=""), where)


def _of_records(records: Mapping[str | None, Any], where: str) -> Results:
    found, devices = Results({}, "us"), set()
    for name, record in records.items():
        if (unit := unit_of(record)) is None:
            raise BadFileError(f"{where}: {name!r} is not a perf record")
        summary, series = recorded_summary(record, unit, where), name or f"total_us_per_{unit}"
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


def _of_pytest_benchmark(document: Mapping[str, Any], where: str) -> Results:
    try:
        times = {
            str(each.get("fullname") or each["name"]): each["stats"].get(
                "median", each["stats"].get("mean")
            )
            for each in document["benchmarks"]
        }
        machine = document.get("machine_info") or {}
        hardware = {
            "machine": machine.get("machine"),
            "cpu": (machine.get("cpu") or {}).get("brand_raw"),
        }
    except (KeyError, TypeError, AttributeError):
        raise BadFileError(
            f"{where}: each of its `benchmarks` needs a `name` and `stats`"
        ) from None
    return _of_times(
        times, where, "s", {key: str(value) for key, value in hardware.items() if value}
    )


def _of_times(times: Mapping[str, Any], where: str, unit: str, hardware: dict[str, str]) -> Results:
    found = Results({}, unit, hardware)
    check_series(times, where)
    for name, value in times.items():
        if is_a_time(value):
            found.times[name] = float(value)
        elif value is None or (value == 0 and value is not False):
            found.warnings.append(f"{name} is left out: it has no time")
        else:
            raise BadFileError(
                f"{where}: {brief(name)} should be a time above 0, not {brief(value)}"
            )
    return found


def results_of(document: Any, where: str) -> Results:
    """A flat object has no hardware."""
    if not isinstance(document, dict) or "traceEvents" in document:
        raise BadFileError(f"{where} should be {_KINDS}")
    if unit_of(document):
        return _of_records({None: document}, where)
    if isinstance(document.get("benchmarks"), list):
        return _of_pytest_benchmark(document, where)
    if type(document.get("format")) is int:
        check_format(document["format"], where)
        document = {key: value for key, value in document.items() if key != "format"}
    if isinstance(document.get("records"), dict):
        return _of_records(document["records"], where)
    return _of_times(document, where, "", {})
