"""Memory's peak and trend, and the state of the GPU, over a run's steady steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from stepwatch.analysis.attribution.places import place_of
from stepwatch.recording.gauges import HOST, MILD_THROTTLES, SEVERE_THROTTLES, Gauge
from stepwatch.recording.measurement import DeviceId
from stepwatch.recording.stacks import Stack
from stepwatch.recording.timeline import Column, Floats
from stepwatch.recording.vitals import Episode, Series, Vitals

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_FEWEST_READINGS, _LEVELS, _MOSTLY, _MOST_POINTS = 6, 12, 0.8, 128
_STRAIGHT = 0.98  # by chance, noise often rises a few times in a row
_LEAST_GROWTH = {"gpu": 16 << 20, "host": 64 << 20}  # our own buffers fill on the host too
_NO_READINGS = Series(np.zeros(0, np.int64), np.zeros(0, np.int64), 0)
_DRAWN = Gauge.OWN_MEMORY, Gauge.ALLOCATED, Gauge.CLOCK_MHZ


class Memory(msgspec.Struct, frozen=True):
    """The perf record's `memory`: the GPU's with the host's inside it, or else the host's."""

    of: Literal["gpu", "host"]
    peak_bytes: Count
    capacity_bytes: Count | None
    growth_bytes: Amount | None  # a step. None if the run was too short to tell
    steps_left: Count | None
    allocated_bytes: Count | None = None  # PyTorch's peaks
    reserved_bytes: Count | None = None
    allocator_retries: Count | None = None  # in the steady steps
    file: str | None = None  # where what is kept was allocated
    line: int | None = None
    function: str | None = None
    host: Memory | None = None


class GpuState(msgspec.Struct, frozen=True):
    """The perf record's `gpu_health`: means over the steady steps."""

    clock_mhz: Amount | None = None
    max_clock_mhz: Amount | None = None
    power_w: Amount | None = None
    power_limit_w: Amount | None = None
    throttle_reasons: list[str] = msgspec.field(default_factory=list)
    throttled_pct: Amount | None = None
    other_processes: Count | None = None
    busiest_other_pid: Count | None = None
    others_pct: Amount | None = None
    own_pct: Amount | None = None
    sm_active_pct: Amount | None = None
    tensor_active_pct: Amount | None = None
    dram_active_pct: Amount | None = None


class Curve(NamedTuple):
    steps: Floats
    values: Column

    def thinned(self) -> Curve:
        every = 1 + len(self.steps) // _MOST_POINTS
        return Curve(self.steps[::every], self.values[::every])


@dataclass(frozen=True)
class Health:
    memory: Memory | None = None
    gpu: GpuState | None = None
    kept: Stack = ()
    episodes: list[Episode] = field(default_factory=list)
    curves: dict[tuple[bool, Gauge], Curve] = field(default_factory=dict)  # True: the GPU's
    latest: dict[tuple[bool, Gauge], int] = field(default_factory=dict)

    @property
    def memories(self) -> list[Memory]:
        return [each for each in (self.memory, self.memory and self.memory.host) if each]


def steady_growth(curve: Curve, least: int) -> float:
    """Per step, of what rises all along the run or its last half. Each stretch's lowest counts."""
    for first in (0, len(curve.steps) // 2):
        steps, values = curve.steps[first:], curve.values[first:]
        if len(steps) < _FEWEST_READINGS:
            break
        parts = np.array_split(np.arange(len(steps)), min(_LEVELS, len(steps)))
        lowest = [int(part[values[part].argmin()]) for part in parts]
        steps, values = steps[lowest], values[lowest]
        rises = np.diff(values) / np.maximum(1e-9, np.diff(steps))
        mean = (values[-1] - values[0]) / max(1e-9, steps[-1] - steps[0])
        goes_on = rises[-len(rises) // 3 :].mean() > mean / 4  # a cache that fills levels off
        keeps_rising = values[-1] - values[0] >= least and (rises > mean / 8).mean() >= _MOSTLY
        if (
            keeps_rising
            and goes_on
            and steps[-1] > steps[0]
            and np.corrcoef(steps, values)[0, 1] > _STRAIGHT
        ):
            half = len(steps) // 2
            gained, taken = (each[-half:] - each[:half] for each in (values, steps))
            return float(np.median(gained / np.maximum(1e-9, taken)))
    return 0


class _Gauges:
    """One device's."""

    def __init__(
        self,
        vitals: Vitals,
        device: int,
        span: tuple[int, int],
        steps_at: Callable[[Column], Floats],
    ) -> None:
        self.series = {gauge: each for (d, gauge), each in vitals.series.items() if d == device}
        self._span, self._steps_at = span, steps_at

    def peak(self, gauge: Gauge) -> int | None:
        return max(0, self.series[gauge].peak) if gauge in self.series else None

    def between(self, gauge: Gauge, since: int, until: int) -> Curve:
        times, values, _ = self.series.get(gauge, _NO_READINGS)
        is_inside = (times >= since) & (times <= until)
        return Curve(self._steps_at(times[is_inside]), values[is_inside])

    def steady(self, gauge: Gauge) -> Curve:
        return self.between(gauge, *self._span)

    def mean(self, gauge: Gauge, scale: float = 1) -> float | None:
        values = self.steady(gauge).values
        return scale * float(values.mean()) if len(values) else None

    def last(self, gauge: Gauge) -> int | None:
        return next(map(int, self.steady(gauge).values[-1:]), None)

    def retries(self) -> int | None:
        if not (series := self.series.get(Gauge.RETRIES)):
            return None
        first, last = np.clip(series.times.searchsorted(self._span), 0, len(series.times) - 1)
        return max(0, int(series.values[last] - series.values[first]))


def _memory(gauges: _Gauges, of: Literal["gpu", "host"]) -> Memory | None:
    reserved, allocated = gauges.peak(Gauge.RESERVED), gauges.peak(Gauge.PEAK_ALLOCATED)
    if not (peak := max(gauges.peak(Gauge.OWN_MEMORY) or 0, reserved or 0)):
        return None
    # A reading falls anywhere in a step, so PyTorch's running peak shows a leak soonest.
    curves = [gauges.steady(g) for g in (Gauge.PEAK_ALLOCATED, Gauge.ALLOCATED, Gauge.OWN_MEMORY)]
    growth = next(filter(None, (steady_growth(each, _LEAST_GROWTH[of]) for each in curves)), 0.0)
    free, spare = gauges.last(Gauge.FREE_MEMORY), max(0, (reserved or 0) - (allocated or 0))
    return Memory(
        of,
        peak,
        gauges.peak(Gauge.CAPACITY),
        growth if max(len(each.steps) for each in curves) >= _FEWEST_READINGS else None,
        min(1 << 60, int((free + spare) / growth)) if growth and free is not None else None,
        allocated,
        reserved,
        gauges.retries(),
    )


def _gpu_state(gauges: _Gauges) -> GpuState | None:
    bits = int(np.bitwise_or.reduce(gauges.steady(Gauge.THROTTLE_REASONS).values))
    reasons = (name for bit, name in (SEVERE_THROTTLES | MILD_THROTTLES).items() if bits & bit)
    state = GpuState(
        gauges.mean(Gauge.CLOCK_MHZ),
        gauges.last(Gauge.TOP_CLOCK_MHZ),
        gauges.mean(Gauge.POWER_MW, 1e-3),
        gauges.mean(Gauge.POWER_LIMIT_MW, 1e-3),
        list(dict.fromkeys(reasons)),
        gauges.mean(Gauge.THROTTLED),
        max(gauges.steady(Gauge.OTHER_PROCESSES).values.tolist(), default=None),
        gauges.last(Gauge.BUSIEST_OTHER),
        *map(gauges.mean, (Gauge.OTHERS_SHARE, Gauge.OWN_SHARE)),
        *map(gauges.mean, (Gauge.SM_ACTIVE, Gauge.TENSOR_ACTIVE, Gauge.DRAM_ACTIVE)),
    )
    return None if state == GpuState() else state


def health_of(
    vitals: Vitals, device: DeviceId, marks: Column, steady_span: tuple[int, int]
) -> Health:
    """`marks` are rows of a time and the steps by then."""

    def steps_at(times: Column) -> Floats:
        return np.asarray(np.interp(times, marks[:, 0], marks[:, 1]))

    number = (device.number or 0) if device.backend == "cuda" else None
    host = _Gauges(vitals, HOST, steady_span, steps_at)
    gpu = _Gauges(Vitals() if number is None else vitals, number or 0, steady_span, steps_at)
    memory, on_the_gpu = _memory(host, "host"), _memory(gpu, "gpu")
    kept = tuple(vitals.kept) if on_the_gpu and on_the_gpu.growth_bytes else ()
    if on_the_gpu:
        memory = msgspec.structs.replace(on_the_gpu, host=memory, **place_of(kept)._asdict())
    curves = {
        (gauges is gpu, gauge): curve.thinned()
        for gauges in (host, gpu)
        for gauge in _DRAWN
        if len((curve := gauges.between(gauge, marks[0, 0], steady_span[1])).steps) > 1
    }
    episodes = [each for each in vitals.episodes if each.device == number]
    latest = {
        (gauges is gpu, gauge): int(gauges.series[gauge].values[-1])
        for gauges in (host, gpu)
        for gauge in Gauge
        if gauge in gauges.series
    }
    return Health(memory, _gpu_state(gpu), kept, episodes, curves, latest)
