"""A perf record's summary: the way back from `--perf-json`."""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite
from typing import Annotated, Any, TypeVar, cast, get_args

import msgspec

from stepwatch.analysis.attribution.recorded import RecordedAttribution
from stepwatch.analysis.health import Health
from stepwatch.analysis.kernel_table import KernelRow, KernelTable
from stepwatch.analysis.summary import Bound, Summary
from stepwatch.analysis.traces.idle import Idle
from stepwatch.errors import BadFileError
from stepwatch.files.formats import FORMAT, check_format
from stepwatch.recording.histogram import PERCENTILES, bucket_of
from stepwatch.recording.measurement import BY_MARKS, DeviceId, Pacing
from stepwatch.recording.steps import OWN_PHASES, SlowStep

T = TypeVar("T")
_TOTAL, _LARGEST = "total_us_per_", 1e18


class _Kernel(msgspec.Struct):
    name: str
    count: Annotated[float, msgspec.Meta(ge=1, le=_LARGEST)]
    total_ns: Annotated[float, msgspec.Meta(ge=0, le=_LARGEST)]
    estimated: bool = False
    full_name: str | None = None
    grid: tuple[int, ...] = ()


def unit_of(document: object) -> str | None:
    """What a perf record calls a step. None for any other document."""
    if not isinstance(document, dict) or not {"format", "backend"} & set(document):
        return None
    units = [key.removeprefix(_TOTAL) for key in document if key.startswith(_TOTAL)]
    return next((unit for unit in units if unit == document.get("unit")), next(iter(units), None))


class _Fields:
    def __init__(self, record: Mapping[str, Any], file: object) -> None:
        self._record, self._file = record, file

    def get(self, key: str, kind: type[T], default: T) -> T:
        try:
            return msgspec.convert(self._record[key], kind) if key in self._record else default
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadFileError(f"{self._file}: {key!r}: {error}") from None

    def number(self, key: str, scale: float = 1) -> float:
        value = self.get(key, float, 0.0)
        if not (isfinite(value) and 0 <= value < _LARGEST):
            raise BadFileError(f"{self._file}: {key!r} should be 0 or more, not {value}")
        return value * scale


def _table(fields: _Fields) -> KernelTable:
    kernels = [
        KernelRow(
            row.name.removesuffix(f" [{'x'.join(map(str, row.grid))}]"),
            row.full_name or row.name,
            row.grid,
            round(row.count),
            round(row.total_ns),
            row.estimated,
        )
        for row in fields.get("kernels", list[_Kernel], [])
    ]
    count, total_ns = (round(fields.number(f"transfer_{key}")) for key in ("count", "total_ns"))
    transfers = [KernelRow("copies and fills", "copies and fills", (), count, total_ns, False)]
    untimed, dropped = (int(fields.number(f"{key}_records")) for key in ("invalid", "dropped"))
    coverage = fields.number("kernel_coverage_pct", 0.01) or 1
    return KernelTable(kernels, transfers * bool(count), coverage, untimed, dropped)


def _pacing(record: Mapping[str, Any], fields: _Fields) -> Pacing | None:
    if "delay_max_ms" not in record:
        return None
    delays: dict[int, int] = {}
    for percent, below in zip(PERCENTILES, (0, *PERCENTILES), strict=False):
        bucket = bucket_of(fields.number(f"delay_p{percent}_ms", 1e6))
        delays[bucket] = delays.get(bucket, 0) + percent - below + (percent == PERCENTILES[-1])
    return Pacing(
        target_ns=None
        if record.get("target_ms") is None
        else round(fields.number("target_ms", 1e6)),
        submissions=int(fields.number("submission_count")),
        delays=delays,
        worst_delay_ns=round(fields.number("delay_max_ms", 1e6)),
        unreachable=fields.get("budget_unreachable", bool, False),
        by_device_clock=record.get("paced_by") == "device clock",
        graph=fields.get("graph", bool, False),
        busy_ns_per_step=None,
        notes=[],
    )


def _attribution(record: Mapping[str, Any], unit: str, file: object) -> RecordedAttribution:
    try:
        keys = set(RecordedAttribution.__struct_fields__) - {f"{unit}s"}  # a unit may be "line"
        own = {key: value for key, value in record.items() if key in keys}
        # Older records have `slow_steps`, whatever their unit.
        own["slow_steps"] = record.get(f"slow_{unit}s", own.get("slow_steps", []))
        return msgspec.convert(own, RecordedAttribution)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadFileError(f"{file}: {error}") from None


def recorded_summary(record: Mapping[str, Any], unit: str, file: object) -> Summary:
    check_format(record.get("format", FORMAT), file)  # a program's own record may give none
    fields, per_step = _Fields(record, file), f"_us_per_{unit}"
    times = {
        key.removesuffix(per_step): fields.number(key, 1e3)
        for key in record
        if key.endswith(per_step)
    }
    gpu, steps = times.get("gpu_exec", 0), fields.number(f"{unit}s")
    percentiles = {p: fields.number(f"{unit}_p{p}_us", 1e3) for p in PERCENTILES}
    stored, slowest = (
        (record.get("bound"), record.get("verdict")),
        fields.number(f"{unit}_max_us", 1e3),
    )
    has_verdict = stored[0] in get_args(Bound) and isinstance(stored[1], str)
    if not has_verdict and not {"cpu_encode", "gpu_wait_spin", "gpu_exec"} & set(times):
        words = "No verdict: the record does not say what the host or the GPU took, so they show 0."
        stored, has_verdict = ("unknown", words), True
    idle = Idle(*(fields.number(f"idle_{c}_pct", times["total"] / 100) for c in Idle._fields))
    explained = _attribution(record, unit, file)
    return Summary(
        unit=unit,
        attribution=explained.attribution(),
        health=Health(explained.memory, explained.gpu_health),
        apart=explained.time_apart(),
        file=str(file),
        stored_verdict=cast(tuple[Bound, str], stored) if has_verdict else None,
        stored_path=fields.get("critical_path_text", str, ""),
        idle_causes=idle if any(idle) else None,
        slowest=SlowStep(slowest, int(fields.number(f"slowest_{unit}"))) if slowest else None,
        device=DeviceId(
            fields.get("backend", str, "unknown"), None, fields.get("device", str, "unknown")
        ),
        steps=int(steps) if steps.is_integer() else steps,
        batches=int(fields.number("batches")),
        wall_ns=round(fields.number("wall_seconds", 1e9)),
        warmup_steps=int(fields.number(f"warmup_{unit}s")),
        warmup_ns=round(fields.number("warmup_us", 1e3)),
        total=times["total"],
        host=times.get("cpu_encode", 0),
        wait=times.get("gpu_wait_spin", 0),
        phases={name: ns for name, ns in times.items() if name not in OWN_PHASES},
        gpu=gpu if fields.get("gpu_exec_recorded", bool, gpu > 0) else None,
        gpu_is_partial=record.get("bound") == "unknown",
        percentiles=percentiles if all(percentiles.values()) else {},
        single_steps=fields.number("batches") >= steps,
        step_source=fields.get(f"{unit}_source", str, BY_MARKS),
        steps_exact=fields.get(f"{unit}_count_exact", bool, True),
        method=fields.get("gpu_method", str, "not recorded"),
        windows=int(fields.number("gpu_windows")),
        overhead=fields.number("overhead_pct", 0.01),
        still_attached=fields.get("profiler_attached", bool, False),
        table=_table(fields),
        warnings=fields.get("warnings", list[str], []),
        pacing=_pacing(record, fields),
    )
