"""An imported trace's devices, streams and kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.kernel_table import KernelRow, KernelTable
from stepwatch.analysis.names import readable
from stepwatch.timeline.busy import busy_time
from stepwatch.timeline.model import Column, Timeline
from stepwatch.timeline.trace import Kind, Trace


class Usage(NamedTuple):
    """Of a device or a stream. The span runs from its first activity's start to its last's end."""

    id: str
    activities: int
    span_ns: int
    busy_ns: int


class TraceSummary(NamedTuple):
    file: str
    slices: int
    devices: list[Usage]
    streams: dict[str, list[Usage]]  # by device
    table: KernelTable
    skipped: dict[str, int]
    warnings: Sequence[str]


def _usage(id: str, timeline: Timeline, rows: Column) -> Usage:
    start, end = timeline.start[rows], timeline.end[rows]
    return Usage(id, len(rows), int(end.max() - start.min()), busy_time(start, end))


def _rows(timeline: Timeline, kind: Kind) -> list[KernelRow]:
    chosen = timeline.extra["kind"] == kind
    name, totals = timeline.name[chosen], np.zeros(len(timeline.names), np.int64)
    np.add.at(totals, name, timeline.end[chosen] - timeline.start[chosen])
    counts = np.bincount(name, minlength=len(totals))
    used = sorted(np.flatnonzero(counts).tolist(), key=lambda i: (-totals[i], timeline.names[i]))
    short = readable([timeline.names[i] for i in used], may_be_demangled=True)
    return [
        KernelRow(
            short[timeline.names[i]], timeline.names[i], (), int(counts[i]), int(totals[i]), False
        )
        for i in used
    ]


def summarise_trace(trace: Trace) -> TraceSummary:
    timeline = trace.timeline
    work = np.flatnonzero(np.isin(timeline.extra["kind"], (Kind.KERNEL, Kind.TRANSFER)))
    work = work[np.argsort(timeline.track[work], kind="stable")]
    tracks, firsts = np.unique(timeline.track[work], return_index=True)
    by_device: dict[str, list[tuple[str, Column]]] = {}
    for track, rows in zip(tracks.tolist(), np.split(work, firsts[1:]), strict=False):
        thread, device = trace.tracks[track]
        by_device.setdefault(device or "", []).append((thread, rows))
    ids = sorted(by_device, key=lambda id: (len(id), id))
    return TraceSummary(
        trace.file,
        len(timeline),
        [_usage(id, timeline, np.concatenate([rows for _, rows in by_device[id]])) for id in ids],
        {id: [_usage(name, timeline, rows) for name, rows in by_device[id]] for id in ids},
        KernelTable(_rows(timeline, Kind.KERNEL), _rows(timeline, Kind.TRANSFER)),
        trace.skipped,
        trace.warnings,
    )
