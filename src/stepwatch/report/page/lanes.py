"""Which of a trace's tracks and slices a page draws, and in which lanes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import Kind, Trace
from stepwatch.report.nesting import nest

DETAILED, LONGEST_KEPT, MOST_LEVELS = 60_000, 4_000, 64
_MOST_DEVICE_TRACKS, _MOST_LAUNCHING_THREADS, _MOST_THREADS, _MAIN_THREADS = 48, 16, 6, 2
# A thread has a lane for each role, so that deep Python stacks cannot hide operators and calls.
ROLES = ("ranges", "python", "operators", "calls", "work")
_ROLE_OF = {Kind.STEP: "ranges", Kind.LABEL: "ranges", Kind.FRAME: "python"}
_ROLE_OF |= {Kind.HOST: "operators", Kind.CALL: "calls"}
_LEVELS_AT_FIRST = {"ranges": 4, "python": 4, "operators": 8, "calls": 4, "work": 8}
_LEVELS_OF_OTHER_THREADS = 2


class Lane(NamedTuple):
    track: int
    role: str
    levels: list[Column]  # rows of the trace, in order of time
    nested: int  # the levels after these hold slices that partly overlap others
    shown: int  # how many levels show until it is unfolded


def roles_of(trace: Trace, rows: Column) -> Column:
    by_kind = np.array([ROLES.index(_ROLE_OF.get(kind, "work")) for kind in Kind])
    return np.asarray(by_kind[trace.timeline.extra["kind"][rows]])


def chosen_tracks(trace: Trace, rows: Column) -> tuple[list[int], int]:
    """The host's first. Also how many had to be left out."""
    timeline = trace.timeline
    counts = np.bincount(timeline.track[rows], minlength=len(trace.tracks))
    fullest = [t for t in np.argsort(-counts, kind="stable").tolist() if counts[t]]
    marking = set(np.unique(timeline.track[trace.rows(Kind.STEP)]).tolist())
    launching = marking | set(np.unique(timeline.track[timeline.dependencies[:, 0]]).tolist())
    threads = [track for track in fullest if trace.tracks[track].device is None]
    launching.update(threads[:1])  # in JAX, Python's thread leaves launching to dozens of others
    threads.sort(key=lambda track: (track not in marking, track not in launching))
    room = max(_MOST_THREADS, min(_MOST_LAUNCHING_THREADS, len(launching.intersection(threads))))
    devices = [track for track in fullest if trace.tracks[track].device is not None]

    def by_device(track: int) -> tuple[int, str, int, int]:
        """A core's pipes keep their order. A GPU's main stream comes next to the host."""
        device = trace.tracks[track].device or ""
        return len(device), device, 0 if trace.origin == "simulated" else -counts[track], track

    chosen = threads[:room] + sorted(devices[:_MOST_DEVICE_TRACKS], key=by_device)
    return chosen, len(fullest) - len(chosen)


def chosen_rows(trace: Trace, rows: Column, focus: int) -> tuple[Column, tuple[int, int] | None]:
    """All, if they are few. Else those of one stretch, which is returned too, and the longest."""
    timeline = trace.timeline
    if len(rows) <= DETAILED + LONGEST_KEPT:
        return rows, None
    start, length = timeline.start[rows], timeline.end[rows] - timeline.start[rows]
    order = np.argsort(start, kind="stable")
    first = int(np.clip(start[order].searchsorted(focus) - DETAILED // 4, 0, len(rows) - DETAILED))
    since, until = start[order[[first, first + DETAILED - 1]]].tolist()
    is_kept = np.zeros(len(timeline), bool)
    is_kept[rows[order[first : first + DETAILED]]] = True
    is_kept[rows[np.argpartition(-length, LONGEST_KEPT)[:LONGEST_KEPT]]] = True
    is_kept[_longest_of_each_kernel(trace)] = True
    calls, launched = timeline.dependencies.T
    is_kept[calls[is_kept[launched]]] = True
    return rows[is_kept[rows]], (since, until)


def _longest_of_each_kernel(trace: Trace) -> Column:
    """So that a search finds a rare kernel too."""
    timeline, work = trace.timeline, trace.work
    work = work[np.argsort(timeline.start[work] - timeline.end[work], kind="stable")]
    kernel = timeline.name[work].astype(np.int64) << 32
    kernel |= timeline.extra["grid"][work] if trace.grids else 0
    return np.asarray(work[np.sort(np.unique(kernel, return_index=True)[1])[:LONGEST_KEPT]])


def lanes_of(trace: Trace, tracks: list[int], rows: Column) -> list[Lane]:
    rows = rows[np.argsort(trace.timeline.start[rows], kind="stable")]
    kept, role = trace.timeline.select(rows), roles_of(trace, rows)
    depth, spare = nest(replace(kept, track=kept.track.astype(np.int64) * len(ROLES) + role))
    lanes = []
    for at, track in enumerate(tracks):
        for number in np.unique(role[kept.track == track]).tolist():
            own, name = np.flatnonzero((kept.track == track) & (role == number)), ROLES[number]
            nested = int(depth[own].max()) + 1
            level = np.where(spare[own] > 0, nested - 1 + spare[own], depth[own])
            levels = [rows[own[level == n]] for n in range(min(level.max() + 1, MOST_LEVELS))]
            is_main = name == "work" or at < _MAIN_THREADS
            shown = _LEVELS_AT_FIRST[name] if is_main else _LEVELS_OF_OTHER_THREADS
            lanes.append(Lane(track, name, levels, nested, shown))
    return lanes
