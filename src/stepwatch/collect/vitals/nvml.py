"""An NVIDIA GPU's memory and health. Whatever the driver or the chip lacks costs only itself."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from stepwatch.log import debug
from stepwatch.recording.gauges import SEVERE_THROTTLES, Gauge

SWITCH = "STEPWATCH_NVML"
_CLOCK_SETTING, _POWER_CAP, _WELL_UNDER = 0x2, 0x4, 0.85
_SHARES_OVER_US, _COUNTERS_EVERY_SECONDS = 1_000_000, 0.5
Readings = dict[Gauge, int]


@cache
def library() -> Any:
    """None where there is no NVML. It is never shut down, since the program may use it too."""
    if os.environ.get(SWITCH) == "0":
        return None
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception as error:
        debug("NVML is not used: %r", error)
        return None
    return pynvml


class Gpu:
    def __init__(self, uuid: str) -> None:
        self._nvml = nvml = library()
        self._handle = nvml and self._attempt(lambda: nvml.nvmlDeviceGetHandleByUUID(uuid))
        self._top_clock = self._ask("MaxClockInfo", nvml and nvml.NVML_CLOCK_SM)
        self._usual_limit = self._ask("PowerManagementDefaultLimit")
        self._limit = self._ask("EnforcedPowerLimit")
        self._has_counters = bool(self._handle) and os.environ.get(SWITCH) != "basic"
        self._samples: list[Any] = []
        self._sampled = 0.0
        self._active: Readings | None = None

    @staticmethod
    def _attempt(call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception:  # also a function that an older binding or driver lacks
            return None

    def _ask(self, what: str, *arguments: object) -> Any:
        if not self._handle:
            return None
        return self._attempt(
            lambda: getattr(self._nvml, f"nvmlDeviceGet{what}")(self._handle, *arguments)
        )

    def read(self, pids: Collection[int]) -> dict[int, Readings]:
        """For each of a job's processes that use this GPU. Any other is a competitor."""
        if not self._handle:
            return {}
        running = {p.pid: p.usedGpuMemory for p in self._ask("ComputeRunningProcesses") or ()}
        shared = self._health() | self._sharing(running, pids) | self._activity()
        if memory := self._ask("MemoryInfo"):
            shared |= {Gauge.FREE_MEMORY: memory.free, Gauge.CAPACITY: memory.total}
        if len(running) == len(pids) == 1:  # in a container, NVML has other numbers for them
            running = dict(zip(pids, running.values(), strict=True))
        return {
            pid: shared | ({Gauge.OWN_MEMORY: own} if (own := running.get(pid)) else {})
            for pid in pids
        }

    def _health(self) -> Readings:
        clock = self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM)
        reasons = self._ask("CurrentClocksThrottleReasons")
        found = {
            Gauge.CLOCK_MHZ: clock,
            Gauge.TOP_CLOCK_MHZ: self._top_clock,
            Gauge.POWER_MW: self._ask("PowerUsage"),
            Gauge.POWER_LIMIT_MW: self._limit,
            Gauge.THROTTLE_REASONS: reasons,
        }
        if reasons is not None and clock and self._top_clock:
            # Any GPU meets its usual power limit under large products.
            is_lowered = (self._limit or 0) < _WELL_UNDER * (self._usual_limit or 0)
            unusual = sum(SEVERE_THROTTLES) | _CLOCK_SETTING | _POWER_CAP * is_lowered
            is_slow = clock < _WELL_UNDER * self._top_clock
            found[Gauge.THROTTLED] = 100 * bool(is_slow and reasons & unusual)
        return {gauge: value for gauge, value in found.items() if value is not None}

    def _sharing(self, running: Collection[int], pids: Collection[int]) -> Readings:
        are_known = any(pid in running for pid in pids)
        others = len(set(running) - set(pids)) if are_known else max(0, len(running) - len(pids))
        found = {Gauge.OTHER_PROCESSES: others} if running else {}
        if not others:
            rates = self._ask("UtilizationRates")
            return found | ({Gauge.OWN_SHARE: rates.gpu, Gauge.OTHERS_SHARE: 0} if rates else {})
        samples = self._ask("ProcessUtilization", time.time_ns() // 1000 - _SHARES_OVER_US)
        shares = {each.pid: each.smUtil for each in samples or () if each.smUtil}
        busiest_first = sorted(shares, key=lambda pid: -shares[pid])
        # Where ours cannot be told from them, we take ours to be the busiest.
        theirs = (
            [p for p in busiest_first if p not in pids] if are_known else busiest_first[len(pids) :]
        )
        found[Gauge.OTHERS_SHARE] = min(100, sum(shares[pid] for pid in theirs))
        if are_known:
            found[Gauge.OWN_SHARE] = min(100, sum(shares.get(pid, 0) for pid in pids))
            found |= {Gauge.BUSIEST_OTHER: theirs[0]} if theirs else {}
        return found

    def _activity(self) -> Readings:
        if self._has_counters and time.monotonic() > self._sampled + _COUNTERS_EVERY_SECONDS:
            self._active, self._sampled = self._attempt(self._counters), time.monotonic()
            self._has_counters = self._active is not None
        return self._active or {}

    def _counters(self) -> Readings:
        """Since the last call, from Hopper on."""
        nvml, is_first = self._nvml, not self._samples
        self._samples = self._samples[::-1] or [nvml.nvmlGpmSampleAlloc() for _ in range(2)]
        nvml.nvmlGpmSampleGet(self._handle, self._samples[1])
        if is_first:
            return {}
        wanted = {
            Gauge.SM_ACTIVE: nvml.NVML_GPM_METRIC_SM_UTIL,
            Gauge.TENSOR_ACTIVE: nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
            Gauge.DRAM_ACTIVE: nvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
        }
        request = nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(wanted)
        request.sample1, request.sample2 = self._samples
        for metric, number in zip(request.metrics, wanted.values(), strict=False):
            metric.metricId = number
        nvml.nvmlGpmMetricsGet(request)
        answers = zip(wanted, request.metrics, strict=False)
        return {g: round(m.value) for g, m in answers if not m.nvmlReturn and 0 <= m.value <= 100}


gpu_of = cache(Gpu)
