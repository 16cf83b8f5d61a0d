"""nvbench's `--json`."""

from __future__ import annotations

from typing import Any

import msgspec

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import brief, converted
from stepwatch.gate.readers.collecting import Reading, collected
from stepwatch.gate.series import Results

# Means, since only some versions write a median and a history must outlive an upgrade.
_TIMES = ("nv/cold/time/gpu/mean", "nv/batch/time/gpu/mean", "nv/cpu_only/time/cpu/mean")


class _Datum(msgspec.Struct):
    name: str
    value: Any = None


class _Summary(msgspec.Struct):
    tag: str
    data: list[_Datum] | None = None


class _State(msgspec.Struct):
    name: str
    device: int | None = None
    summaries: list[_Summary] | None = None
    is_skipped: bool = False


class _Benchmark(msgspec.Struct):
    name: str
    states: list[_State] | None = None


class _Device(msgspec.Struct):
    id: int
    name: str


class _File(msgspec.Struct):
    benchmarks: list[_Benchmark]
    devices: list[_Device] | None = None


def _reading(benchmark: _Benchmark, state: _State, where: str) -> Reading:
    name = f"{benchmark.name} {state.name}".strip()
    values = {
        summary.tag: datum.value
        for summary in state.summaries or ()
        for datum in summary.data or ()
        if datum.name == "value"
    }
    value = next((values[tag] for tag in _TIMES if tag in values), None)
    try:
        return Reading(name, None if value is None else float(value), "s")
    except (TypeError, ValueError, OverflowError):
        raise BadFileError(
            f"{where}: the time of {brief(name)} should be a number, not {brief(value)}"
        ) from None


def read_nvbench(document: dict[str, Any], where: str) -> Results:
    if any(isinstance(b, dict) and type(b.get("states")) is dict for b in document["benchmarks"]):
        raise BadFileError(f"{where} is from an nvbench older than its JSON 1.0: upgrade nvbench")
    file = converted(document, _File, where, strict=False)
    # A skipped state is a combination of axes that its author ruled out.
    states = [
        (b, state) for b in file.benchmarks for state in b.states or () if not state.is_skipped
    ]
    used = {state.device for _, state in states}
    names = ", ".join(dict.fromkeys(each.name for each in file.devices or () if each.id in used))
    hardware = {"backend": "cuda", "device": names} if names else {}
    return collected((_reading(*each, where) for each in states), where, hardware)
