"""How much of the communication between devices is hidden behind compute."""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.names import demangled
from stepwatch.recording.busy import busy_time, union
from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import Kind, Trace

_ALL = r"(?-i:(?<![A-Za-z])(all|ALL)|All)"  # and not the end of "small"
_COLLECTIVE = rf"{_ALL}[_-]?(reduce|gather|to[_-]?all)|reduce[_-]?scatter"
# Inductor and XLA name a kernel after its neighbours, and a block's own sum is an "all reduce".
_ONLY_SOUNDS_SO = r"triton_|(loop|input|wrapped)_|[^<(]*(gemm|matmul|(block|warp)_?all)"
_COMMUNICATES = re.compile(
    r"(?<![a-z])[nr]ccl|mscclpp|nvshmem|deep_ep::|cross_device_reduce|Memcpy PtoP|^hcom_"
    rf"|^(?!{_ONLY_SOUNDS_SO})(\(anonymous namespace\)|<unnamed>|[^<(])*({_COLLECTIVE})",
    re.IGNORECASE,
)
_COMPUTES = re.compile("gemm|matmul|nvjet|^Cijk_", re.IGNORECASE)
_OPERATOR = re.compile(
    r"^(_?c10d\w*|symm_mem|_C_custom_ar)::(?!\w*_mm$)|^[nrhx]ccl:|^record_param_comms$"
    rf"|^(vllm|sglang|sgl_kernel|aiter|trtllm|_dtensor)::\w*({_COLLECTIVE})",
    re.IGNORECASE,
)
ON_THE_HOST = re.compile("^(gloo|mpi):")


class Communication(NamedTuple):
    busy_ns: int
    overlapped_ns: int  # during which a compute kernel ran on the same device

    @property
    def exposed_ns(self) -> int:
        return self.busy_ns - self.overlapped_ns


def _made_directly_by(trace: Trace, operators: Column, others: Column, calls: Column) -> Mask:
    """On one thread: whether each call is in one of these operators, and in no other inside it."""
    timeline = trace.timeline
    operators = operators[np.argsort(timeline.start[operators], kind="stable")]
    start, end, times = timeline.start[operators], timeline.end[operators], timeline.start[calls]
    since, until = union(start, end)
    outer, last = since.searchsorted(times, "right") - 1, start.searchsorted(times, "right") - 1
    began = np.where(times <= end[last], start[last], since[outer])
    starts, ends = np.sort(timeline.start[others]), np.sort(timeline.end[others])
    then, now = (starts.searchsorted(t, "right") - ends.searchsorted(t) for t in (began, times))
    return np.asarray((outer >= 0) & (times <= until[outer]) & (now <= then))


def _launched_by_collectives(trace: Trace) -> Column:
    """A collective's copies and casts are launched by other operators inside it."""
    timeline, hosts = trace.timeline, trace.rows(Kind.HOST, Kind.LABEL)
    is_own, (calls, work) = timeline.named(_OPERATOR, hosts), timeline.dependencies.T
    found = [work[:0]]
    for track in np.unique(timeline.track[hosts[is_own]]).tolist():
        on, own = timeline.track[hosts] == track, timeline.track[calls] == track
        made = _made_directly_by(trace, hosts[on & is_own], hosts[on & ~is_own], calls[own])
        found.append(work[own][made])
    rows = np.concatenate(found)
    rows = rows[timeline.extra["kind"][rows] == Kind.KERNEL]
    return np.asarray(rows[~timeline.named(_COMPUTES, rows)])


def is_communication(trace: Trace, rows: Column) -> Mask:
    """By its name, or by the operator that launched it."""
    found = trace.timeline.named(_COMMUNICATES, rows, partial(demangled, from_a_file=True))
    if trace.origin != "profiler":
        return found
    return found | np.isin(rows, _launched_by_collectives(trace))


def host_collectives(trace: Trace) -> Column:
    rows = trace.rows(Kind.LABEL, Kind.HOST)
    return rows[trace.timeline.named(ON_THE_HOST, rows)]


def collectives_on_the_host(trace: Trace) -> tuple[Column, Column]:
    """When gloo or MPI was at work, or waiting for other ranks."""
    rows = host_collectives(trace)
    return union(trace.timeline.start[rows], trace.timeline.end[rows])


def communication(trace: Trace, rows: Column, since: int, until: int) -> Communication:
    """Among one device's activities and the host's collectives, between two times."""
    timeline, talks = trace.timeline, is_communication(trace, rows)
    host_start, host_end = collectives_on_the_host(trace)
    if not (talks.any() or len(host_start)):
        return Communication(0, 0)
    computes = ~talks & (timeline.extra["kind"][rows] == Kind.KERNEL)
    on_the_host = np.ones(len(host_start), bool)
    talks, computes = np.r_[talks, on_the_host], np.r_[computes, ~on_the_host]
    start = np.r_[timeline.start[rows], host_start].clip(since, until)
    end = np.r_[timeline.end[rows], host_end].clip(since, until)
    own, compute, either = (
        busy_time(start[m], end[m]) for m in (talks, computes, talks | computes)
    )
    return Communication(own, own + compute - either)
