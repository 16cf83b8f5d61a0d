"""Which of the host's calls waited for a device, and for which activities."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.traces.stream_waits import record_times
from stepwatch.analysis.traces.work import Work
from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_FOR_ALL = re.compile(
    r"(Device|Ctx|Thread)Synchronize|[sS]ynchronizeDevice|^(cuda|hip|cuMem)(Host)?Free(Host|_v2)?$"
)
_FOR_A_STREAM, _FOR_AN_EVENT = (
    re.compile(
        "(Stream|Queue|ListHost)Synchronize|[sS]ynchronizeStream|^(cl|urQueue|piQueue)Finish$"
    ),
    re.compile(
        "Event(Host)?Synchronize|[sS]ynchronizeEvent"
        "|^(clWaitForEvents|clEnqueueMapBuffer|wgpuWait|(ur|pi)Events?Wait)$"
    ),
)
_BLOCKING_CALL, _PAGEABLE = (
    re.compile(r"Memcpy(?!.*Async)|\((blocking|pageable)\)"),
    re.compile("Pageable"),
)
_ON_THE_DEVICE = re.compile("DtoD|DeviceToDevice|copyBuffer|copy on device")
_QUERY, _POLL_NS = re.compile("(Event|Stream)Query"), 300_000
_CLOCKS_AGREE_TO_NS = 5_000
_DEEP_QUEUE, _STALL_NS = 64, 20_000


class HostWaits(NamedTuple):
    """A row for each call and each activity that it waited for, or UNKNOWN if there was none."""

    call: Column
    awaited: Column
    until: Column  # when the wait ended
    for_room: Mask  # it was a launch, into a full queue
    is_certain: Mask  # it cannot have returned before that activity ended


def host_waits(trace: Trace, work: Work) -> HostWaits:
    def part(
        calls: Column, awaited: Column, *flags: bool, until: Column | None = None
    ) -> HostWaits:
        until = trace.timeline.end[calls] if until is None else until
        for_room, is_certain = (np.full(len(calls), flag) for flag in flags)
        return HostWaits(calls, awaited, until, for_room, is_certain)

    first, awaited, until = _polls(trace, work)
    parts = [
        *(part(*each, False, True) for each in _synchronisations(trace, work)),
        part(*_copies(trace, work), False, False),
        part(first, awaited, False, False, until=until),
        part(*_full_queue(trace, work), True, False),
    ]
    return HostWaits(*map(np.concatenate, zip(*parts, strict=True)))


def _polls(trace: Trace, work: Work) -> tuple[Column, Column, Column]:
    """A launching thread's run of queries that stops as soon as some work has ended."""
    timeline, rows = trace.timeline, trace.rows(Kind.CALL)
    rows = rows[timeline.named(_QUERY, rows)]
    rows = rows[np.isin(timeline.track[rows], timeline.track[work.call[work.call != UNKNOWN]])]
    rows = rows[np.lexsort((timeline.start[rows], timeline.track[rows]))]
    start, end = timeline.start[rows], timeline.end[rows]
    launches = work.issued[work.in_launch_order].searchsorted(start)
    goes_on = (np.diff(launches) == 0) & (np.diff(timeline.track[rows]) == 0)
    edges = np.flatnonzero(np.diff(np.r_[False, goes_on & (np.diff(start) < _POLL_NS), False]))
    first, last = edges[::2], edges[1::2]
    awaited = work.last_ended_by(end[last])
    fits = (last - first >= 2) & (awaited != UNKNOWN) & (work.end[awaited] >= start[last - 1])
    fits &= work.issued[awaited] < start[first]
    return rows[first[fits]], awaited[fits], end[last[fits]]


def _synchronisations(trace: Trace, work: Work) -> Iterator[tuple[Column, Column]]:
    timeline, rows = trace.timeline, trace.rows(Kind.CALL)
    calls = rows[timeline.named(_FOR_ALL, rows)]
    yield calls, np.full(len(calls), UNKNOWN)
    devices = {trace.tracks[track].device for track in work.streams}
    for track in work.streams:
        last = work.last_issued_before(track, timeline.start[calls])
        is_awaited = _had_ended(trace, work, calls, last)
        if len(devices) == 1:
            is_awaited |= (last != UNKNOWN) & timeline.named(re.compile("[sS]ynchronize"), calls)
        yield calls[is_awaited], last[is_awaited]
    calls = rows[timeline.named(_FOR_A_STREAM, rows)]
    known = [trace.waits[row].stream if row in trace.waits else UNKNOWN for row in calls.tolist()]
    if len(work.streams) == 1:
        known = [next(iter(work.streams)) if each == UNKNOWN else each for each in known]
    yield calls, _on_one_stream(trace, work, calls, timeline.start[calls], np.array(known))
    calls = rows[timeline.named(_FOR_AN_EVENT, rows)]
    known = [trace.waits[r].recorded_on if r in trace.waits else UNKNOWN for r in calls.tolist()]
    yield calls, _on_one_stream(trace, work, calls, record_times(trace, calls), np.array(known))


def _had_ended(trace: Trace, work: Work, calls: Column, activities: Column) -> Mask:
    returned = trace.timeline.end[calls] + _CLOCKS_AGREE_TO_NS
    return np.asarray((activities != UNKNOWN) & (work.end[activities] <= returned))


def _on_one_stream(trace: Trace, work: Work, calls: Column, times: Column, known: Column) -> Column:
    """Where the stream is not known, the one that drained last before the call returned."""
    found = np.full(len(calls), UNKNOWN)
    for track in work.streams:
        last = work.last_issued_before(track, times)
        is_later = (found == UNKNOWN) | (work.end[last] > work.end[found])
        fits = (known == UNKNOWN) & is_later & _had_ended(trace, work, calls, last)
        found = np.where(fits | (known == track), last, found)
    # It waited for an older event, or for a stream that itself waits.
    released_by = _released_by(trace, work, calls)
    is_stale = (found == UNKNOWN) | (work.end[found] < trace.timeline.start[calls])
    has_blocked = trace.timeline.end[calls] - trace.timeline.start[calls] > _STALL_NS
    return np.where(is_stale & has_blocked & (released_by != UNKNOWN), released_by, found)


def _released_by(trace: Trace, work: Work, calls: Column) -> Column:
    """The earlier work that ended last during each call."""
    start, last = trace.timeline.start[calls], work.last_ended_by(trace.timeline.end[calls])
    return np.where((work.end[last] > start) & (work.issued[last] < start), last, UNKNOWN)


def _copies(trace: Trace, work: Work) -> tuple[Column, Column]:
    timeline = trace.timeline
    own = np.flatnonzero((timeline.extra["kind"][work.row] == Kind.TRANSFER) & (work.call >= 0))
    rows, calls = work.row[own], work.call[own]
    may_block = timeline.named(_BLOCKING_CALL, calls) | timeline.named(_PAGEABLE, rows)
    blocked = may_block & ~timeline.named(_ON_THE_DEVICE, rows)
    blocked &= (work.start[own] < timeline.end[calls]) & (work.issued[own] == timeline.start[calls])
    return calls[blocked], own[blocked]


def _full_queue(trace: Trace, work: Work) -> tuple[Column, Column]:
    calls = work.call[work.call != UNKNOWN]
    start, end = trace.timeline.start[calls], trace.timeline.end[calls]
    usual = np.percentile(end - start, 10) if len(calls) else 0
    calls = np.unique(calls[end - start > _STALL_NS + 2 * usual])
    depth = work.in_flight(trace.timeline.start[calls])
    released_by = _released_by(trace, work, calls)
    stalled = (depth >= _DEEP_QUEUE) & (released_by != UNKNOWN)
    return calls[stalled], released_by[stalled]
