"""The loop's time per step with nothing recording it, which a replay has to match."""

from __future__ import annotations

from typing import NamedTuple

from stepwatch.analysis.summary import Summary
from stepwatch.recording.histogram import merged, ns_of

_NEGLIGIBLE = 0.02
_SHORTEST_STALL_NS = 2_000_000  # shorter ones are the system's, and shrink with the host's work


class Pace(NamedTuple):
    step_ns: float
    is_measured: bool = False  # otherwise the user gave it
    stall_ns: float = 0  # the part of it that a few slow steps add, which a window may not hold
    backend: str = "cuda"


def slow_step_ns(summary: Summary) -> float:
    """A step that takes longer is a stall. 0 if steps have no times."""
    usual = summary.percentiles.get(90, 0)
    return usual and usual + max(usual, _SHORTEST_STALL_NS)


def measured_pace(summary: Summary) -> Pace:
    log, usual, stall_ns = summary.log, summary.percentiles.get(50, 0), 0.0
    if log and (least := slow_step_ns(summary)):
        steady = zip(log.rows, log.durations, strict=False)
        pairs = merged(each for row, each in steady if row.steps >= summary.warmup_steps).tolist()
        slow = (n * (ns_of(bucket) - usual) for bucket, n in pairs if ns_of(bucket) > least)
        stall_ns = sum(slow) / (summary.steps - summary.warmup_steps)
    idle_ns = max(0, summary.total - (summary.gpu or 0))
    stall_ns = min(stall_ns, idle_ns) if stall_ns > _NEGLIGIBLE * summary.total else 0
    return Pace(summary.total, True, stall_ns, summary.device.backend)
