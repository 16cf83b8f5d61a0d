"""A running loop's latest figures, for a logger, for Prometheus and for `top`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stepwatch.analysis.summary import Summary
from stepwatch.recording.gauges import Gauge

_RECENT_NS = 10 * 10**9
_LATEST = {
    "host_memory_bytes": ((False, Gauge.OWN_MEMORY), 1),
    "gpu_memory_bytes": ((True, Gauge.OWN_MEMORY), 1),
    "gpu_allocated_bytes": ((True, Gauge.ALLOCATED), 1),
    "gpu_clock_hertz": ((True, Gauge.CLOCK_MHZ), 1e6),
    "gpu_power_watts": ((True, Gauge.POWER_MW), 1e-3),
}


class Recent(NamedTuple):
    """Of the last ten seconds in which steps ended, or the last step."""

    steps: int
    step_ns: float
    median_ns: float
    slowest_ns: float


def recent(summary: Summary) -> Recent | None:
    if not (summary.log and summary.steps):
        return None
    ends, steps = summary.log.ends.rows(slice(None)).T
    if len(ends) < 2:
        return None
    first = min(len(ends) - 2, int(ends.searchsorted(ends[-1] - _RECENT_NS)))
    each_ns, count = np.diff(ends[first:]) / np.diff(steps[first:]), int(steps[-1] - steps[first])
    mean_ns = float(ends[-1] - ends[first]) / count
    return Recent(count, mean_ns, float(np.median(each_ns)), float(each_ns.max()))


def metrics_of(summary: Summary) -> dict[str, float]:
    """What is not known is left out. The shares are of the whole run."""
    found: dict[str, float] = {"steps": summary.steps}
    if (latest := recent(summary)) and latest.step_ns:
        found |= {
            "step_seconds": latest.step_ns / 1e9,
            "step_median_seconds": latest.median_ns / 1e9,
            "step_max_seconds": latest.slowest_ns / 1e9,
            "steps_per_second": 1e9 / latest.step_ns,
        }
    if summary.total:
        found |= {"gpu_wait_ratio": summary.wait / summary.total}
        found |= {} if summary.gpu is None else {"gpu_busy_ratio": summary.busy}
        found |= {"overhead_ratio": summary.overhead}
    for memory in summary.health.memories:
        found[f"{memory.of}_memory_peak_bytes"] = memory.peak_bytes
    return found | {
        key: scale * value
        for key, (gauge, scale) in _LATEST.items()
        if (value := summary.health.latest.get(gauge)) is not None
    }
