"""Puts into a window the waits that only the host's samples show, as JAX's are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.recording.busy import union
from stepwatch.recording.trace import Kind, Trace

_NAME = "CtxSynchronize (inferred from samples)"
_DRAINED_NS, _WAKING_NS = 50_000, 5_000


def with_waits(trace: Trace, ns_per_step: float, stack: int) -> Trace:
    """Each ends where the device runs dry, and lasts in proportion to the work before that."""
    timeline, work, marks = trace.timeline, trace.work, trace.rows(Kind.STEP)
    calls = timeline.dependencies[:, 0]
    if not (len(marks) and len(calls)):
        return trace
    start, end = union(timeline.start[work], timeline.end[work] + _DRAINED_NS)
    until = end - _DRAINED_NS + _WAKING_NS
    busy = until - start
    is_long = busy >= 0.2 * np.quantile(busy, 0.9)
    start, until, busy = start[is_long], until[is_long], busy[is_long]
    since = until - np.minimum(busy, busy * (ns_per_step * len(marks) / busy.sum())).astype(
        np.int64
    )
    # What launched that work had returned before the wait began.
    last = np.sort(timeline.start[calls])
    since = np.maximum(since, last[np.maximum(0, last.searchsorted(start) - 1)] + 1)
    thread, count = np.bincount(timeline.track[calls]).argmax(), len(since)
    added = {"kind": np.full(count, Kind.CALL, np.int8), "stack": np.full(count, stack)}
    extra = {
        key: np.r_[c, added.get(key, np.zeros(count, c.dtype))] for key, c in timeline.extra.items()
    }
    longer = replace(
        timeline,
        start=np.r_[timeline.start, np.minimum(since, until)],
        end=np.r_[timeline.end, until],
        track=np.r_[timeline.track, np.full(count, thread)],
        name=np.r_[timeline.name, np.full(count, len(timeline.names))],
        names=[*timeline.names, _NAME],
        extra=extra,
    )
    return replace(trace, timeline=longer)
