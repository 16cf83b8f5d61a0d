"""Lines the device's clock up with the host's, where a trace shows that they disagree."""

from __future__ import annotations

from dataclasses import replace

from stepwatch.analysis.traces.host_waits import host_waits
from stepwatch.analysis.traces.work import Work, work_of
from stepwatch.recording.trace import UNKNOWN, Trace

_TOLERANCE_NS, _LEAST_LATENCY_NS = 5_000, 3_000


def shifted(trace: Trace, shift_ns: int) -> Trace:
    """With its device work that much later."""
    if not shift_ns:
        return trace
    start, end, rows = trace.timeline.start.copy(), trace.timeline.end.copy(), trace.work
    start[rows] += shift_ns
    end[rows] += shift_ns
    return replace(trace, timeline=replace(trace.timeline, start=start, end=end))


def aligned(trace: Trace) -> tuple[Trace, Work, int]:
    """Work cannot start before its launch, or end after the sync that waited for it."""
    work = work_of(trace)
    launched = work.call != UNKNOWN
    if trace.origin != "profiler" or not launched.any():
        return trace, work, 0
    waits = host_waits(trace, work)
    known = (waits.awaited != UNKNOWN) & waits.is_certain
    early = int((trace.timeline.start[work.call[launched]] - work.start[launched]).max())
    late = int((work.end[waits.awaited[known]] - waits.until[known]).max(initial=-(2**62)))
    if max(early, late) <= _TOLERANCE_NS:
        return trace, work, 0
    shift = early + _LEAST_LATENCY_NS if early > late else -late - _LEAST_LATENCY_NS
    words = f"the host's and the device's clocks disagree by {max(early, late) / 1e3:,.0f} µs"
    if early + late > _TOLERANCE_NS:
        warning = f"{words} and drift, which blurs the causes of idle time"
        return replace(trace, warnings=[*trace.warnings, warning]), work, 0
    warning = f"{words} or more, so the device's work is moved by that much"
    trace = replace(shifted(trace, shift), warnings=[*trace.warnings, warning])
    return trace, work_of(trace), shift
