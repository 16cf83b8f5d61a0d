"""How much of the communication between devices is hidden behind compute."""

from __future__ import annotations

import re
from typing import NamedTuple

from stepwatch.recording.busy import busy_time
from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import Kind, Trace

_COMMUNICATES = re.compile(
    r"(?<![a-z])[nr]ccl|mscclpp|nvshmem|deep_ep::|cross_device_reduce|Memcpy PtoP", re.IGNORECASE
)


class Communication(NamedTuple):
    busy_ns: int
    overlapped_ns: int  # during which a compute kernel ran on the same device

    @property
    def exposed_ns(self) -> int:
        return self.busy_ns - self.overlapped_ns


def is_communication(trace: Trace, rows: Column) -> Mask:
    return trace.timeline.named(_COMMUNICATES, rows)


def communication(trace: Trace, rows: Column, since: int, until: int) -> Communication:
    """Among one device's activities, between two times."""
    timeline, talks = trace.timeline, is_communication(trace, rows)
    if not talks.any():
        return Communication(0, 0)
    computes = ~talks & (timeline.extra["kind"][rows] == Kind.KERNEL)
    start, end = timeline.start[rows].clip(since, until), timeline.end[rows].clip(since, until)
    own, compute, either = (
        busy_time(start[m], end[m]) for m in (talks, computes, talks | computes)
    )
    return Communication(own, own + compute - either)
