"""A file of several processes, as Nsight Systems writes. Their threads do not take turns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.analysis.traces.communication import is_communication
from stepwatch.recording.busy import busy_time
from stepwatch.recording.trace import UNKNOWN, Kind, Trace


def leading_process(trace: Trace) -> Trace:
    """The one that computes most, since the others wait for it. Their rows become remarks."""
    timeline, (calls, launched) = trace.timeline, trace.timeline.dependencies.T
    titles, process = np.unique([each.process for each in trace.tracks], return_inverse=True)
    if trace.origin != "profiler" or not len(calls):
        return trace
    pairs = np.unique(timeline.track[launched] * len(titles) + process[timeline.track[calls]])
    streams, owners = np.divmod(pairs, len(titles))
    if len(set(owners.tolist())) < 2 or len(set(streams.tolist())) < len(streams):
        return trace
    process[[each.device is not None for each in trace.tracks]] = UNKNOWN
    process[streams] = owners
    owner, work = process[timeline.track], trace.work
    computes = work[~is_communication(trace, work)]
    busy = {
        each: busy_time(timeline.start[own], timeline.end[own])
        for each in np.unique(owners).tolist()
        for own in [computes[owner[computes] == each]]
    }
    lead = max(busy, key=busy.__getitem__)
    devices = {trace.tracks[stream].device for stream in streams[owners == lead].tolist()}
    is_kept = (process == lead) | (
        (process == UNKNOWN) & [each.device in devices for each in trace.tracks]
    )
    kind = np.where(is_kept[timeline.track], timeline.extra["kind"], np.int8(Kind.REMARK))
    own_timeline = replace(
        timeline,
        extra=timeline.extra | {"kind": kind},
        dependencies=timeline.dependencies[owner[calls] == lead],
    )
    warning = (
        f"{len(busy):,} processes launch work in this file: the tables of devices and kernels "
        f"are of them all, and the verdict is of {titles[lead]}, which computes most"
    )
    return replace(trace, timeline=own_timeline, warnings=[*trace.warnings, warning])
