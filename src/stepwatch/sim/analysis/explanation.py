"""Why a simulated launch takes as long as it does."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.critical_path import critical_path
from stepwatch.recording.busy import busy_time
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.sim.analysis.pipe_usage import by_track, core_ends
from stepwatch.sim.simulation import Lane, Role, Simulation

DISPATCH, BARRIERS, LATENCY, THE_END = "dispatch", "barriers", "flag latency", "the end"
CONTENTION = "memory contention"
_MOST_LINES = 5


class Line(NamedTuple):
    """An instruction in the source, and its cycles on the critical path."""

    op: str
    source: str
    cycles: int


@dataclass(frozen=True)
class Explanation:
    """Cycles are of the core that ends last, unless a field says otherwise."""

    limiting_pipe: str  # the one with most of the critical path, as the report names it
    limiting_unit: str
    limiting_busy: float  # its share of the total
    startup_share: float  # of its busy time, and the next two likewise
    contention_share: float
    useful_share: float  # what is left after those, padding, misalignment and cache misses
    critical_path: dict[str, int]  # by pipe or kind of delay. It adds up to the total
    critical_lines: list[Line]
    detours: dict[str, int]  # the part of that path between the limiting pipe's first and last work
    idle: dict[str, dict[str, int]]  # for each pipe that worked, by what it waited for
    overlap: float | None  # the share of the less busy kind of unit's time that the other hides
    core_cycles: list[int]
    core_balance: float  # the mean over the longest
    unit_balance: dict[str, float]  # for a kind with several units: the least busy over the most
    roofline_cycles: int  # the least that this work could take on these cores
    roofline_bound: str
    hbm_share: float  # of the total, for which HBM was busy
    l2_share: float


def lane_name(lane: Lane) -> str:
    return f"{lane.unit} {lane.pipe}"


def explain(simulation: Simulation) -> Explanation | None:
    """None if nothing took any time, or after a deadlock."""
    total, timeline, lanes = simulation.total_cycles, simulation.timeline, simulation.lanes
    length = timeline.end - timeline.start
    busy = by_track(simulation, length)
    if not total or not busy.any():
        return None
    ends = core_ends(simulation)
    path = critical_path(timeline)
    core = int(timeline.track[path[-1]]) // len(lanes)
    on_path = _sums([lane.label for lane in lanes], timeline.track[path] % len(lanes), length[path])
    limit = max(range(len(lanes)), key=lambda i: (on_path[lanes[i].label], busy[core, i]))
    if not busy[core, limit]:
        return None
    own = np.flatnonzero(timeline.track // len(lanes) == core)
    peak, startup, contention = (
        by_track(simulation, timeline.extra[name]) for name in ("peak", "startup", "contention")
    )
    floor, bound = _roofline(simulation, peak)
    return Explanation(
        limiting_pipe=lanes[limit].label,
        limiting_unit=lanes[limit].unit,
        limiting_busy=float(busy[core, limit] / total),
        startup_share=float(startup[core, limit] / busy[core, limit]),
        contention_share=float(contention[core, limit] / busy[core, limit]),
        useful_share=float(peak[core, limit] / busy[core, limit]),
        critical_path=_path_by_cause(simulation, path),
        critical_lines=_path_by_line(simulation, path),
        detours=_detours(simulation, path, lanes[limit].label),
        idle=_idle(simulation, own, busy[core], int(ends[core])),
        overlap=_overlap(simulation, own),
        core_cycles=ends.tolist(),
        core_balance=float(ends.mean() / total),
        unit_balance=_unit_balance(simulation, busy.sum(axis=0)),
        roofline_cycles=floor,
        roofline_bound=bound,
        hbm_share=min(1, simulation.traffic.hbm_cycles / total),
        l2_share=min(1, simulation.traffic.l2_cycles / total),
    )


def _ranked(cycles: Counter[str]) -> dict[str, int]:
    return {cause: int(count) for cause, count in cycles.most_common() if count}


def _sums(names: list[str], index: Column, cycles: Column) -> Counter[str]:
    found: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(index, cycles, len(names)).tolist(), strict=True):
        found[name] += int(count)
    return found


def _setters(timeline: Timeline, rows: Column) -> Column:
    """The set that released each row, or -1 for one that is no wait."""
    setter = np.full(len(timeline), -1, np.int32)
    setter[timeline.dependencies[:, 1]] = timeline.dependencies[:, 0]
    return setter[rows].astype(np.int64)


def _path_by_cause(simulation: Simulation, path: Column) -> dict[str, int]:
    timeline, lanes = simulation.timeline, simulation.lanes
    start, end, contention = (
        timeline.start[path],
        timeline.end[path],
        timeline.extra["contention"][path],
    )
    found = _sums(
        [lane.label for lane in lanes], timeline.track[path] % len(lanes), end - start - contention
    )
    found[CONTENTION] = int(contention.sum())
    held_by = timeline.extra["held_by"][path]
    is_flag = (held_by >= 0) & (_setters(timeline, path) == held_by)
    is_barrier = (held_by >= 0) & (timeline.extra["role"][path] == Role.BARRIER)
    found += _sums(
        [DISPATCH, LATENCY, BARRIERS], is_flag + 2 * is_barrier, start - np.r_[0, end[:-1]]
    )
    return _ranked(found)


def _detours(simulation: Simulation, path: Column, label: str) -> dict[str, int]:
    timeline, lanes = simulation.timeline, simulation.lanes
    is_own = np.array([lane.label == label for lane in lanes])[timeline.track[path] % len(lanes)]
    own = np.flatnonzero(is_own & (timeline.end[path] > timeline.start[path]))
    if not len(own):
        return {}
    # Each lasts until the next on the path starts, so a flag's latency goes to its setter.
    between = own[0] + np.flatnonzero(~is_own[own[0] : own[-1]])
    lengths = timeline.start[path[between + 1]] - timeline.start[path[between]]
    lane = timeline.track[path[between]] % len(lanes)
    return _ranked(_sums([each.label for each in lanes], lane, lengths))


def _path_by_line(simulation: Simulation, path: Column) -> list[Line]:
    timeline = simulation.timeline
    path = path[timeline.end[path] > timeline.start[path]]
    rows = timeline.extra["instruction"][path]
    _, examples, line = np.unique(
        timeline.extra["line"][path], return_index=True, return_inverse=True
    )
    cycles = np.bincount(line, timeline.end[path] - timeline.start[path]).astype(np.int64)
    return [
        Line(
            timeline.names[timeline.name[path[examples[i]]]],
            simulation.source_of(int(rows[examples[i]])),
            int(cycles[i]),
        )
        for i in np.lexsort((examples, -cycles))[:_MOST_LINES]
    ]


def _idle(
    simulation: Simulation, rows: Column, busy: Column, end: int
) -> dict[str, dict[str, int]]:
    """A gap is put down to the pipe whose flag ended it, also through a wait that held dispatch."""
    timeline, lanes = simulation.timeline, simulation.lanes
    role, held_by, lane = (
        timeline.extra["role"],
        timeline.extra["held_by"],
        timeline.track % len(lanes),
    )
    names = [*map(lane_name, lanes), BARRIERS, DISPATCH]
    barriers, dispatch = len(lanes), len(lanes) + 1
    is_first = np.diff(lane[rows], prepend=-1) != 0
    free_at = np.where(is_first, 0, timeline.end[np.roll(rows, 1)])
    gap, holder = timeline.start[rows] - free_at, held_by[rows].astype(np.int64)
    is_flag = (holder >= 0) & (_setters(timeline, rows) == holder)
    is_barrier = (holder >= 0) & (role[rows] == Role.BARRIER) & (lane[holder] == lane[rows])
    # Otherwise the holder is the dispatcher's latest event, and the rest of the gap is dispatch.
    held = np.where(holder >= 0, np.clip(timeline.end[holder] - free_at, 0, gap), 0)
    held = np.where(is_flag | is_barrier, gap, held)
    behind = _setters(timeline, holder)
    cause = np.select(
        [is_flag, is_barrier | (role[holder] == Role.BARRIER), behind >= 0],
        [lane[holder], barriers, lane[behind]],
        lane[holder],
    )
    found = {}
    for number in np.flatnonzero(busy):
        own = lane[rows] == number
        cycles = _sums(names, cause[own], held[own])
        cycles[names[dispatch]] = int((gap - held)[own].sum())
        cycles[THE_END] = end - int(timeline.end[rows[own]].max())
        found[names[number]] = _ranked(cycles)
    return found


def _overlap(simulation: Simulation, rows: Column) -> float | None:
    timeline, lanes = simulation.timeline, simulation.lanes
    rows = rows[timeline.end[rows] > timeline.start[rows]]
    is_first_kind = np.array([lane.unit_kind == lanes[0].unit_kind for lane in lanes])
    first = is_first_kind[timeline.track[rows] % len(lanes)]
    one, other, either = (
        busy_time(timeline.start[each], timeline.end[each])
        for each in (rows[first], rows[~first], rows)
    )
    return (one + other - either) / min(one, other) if one and other else None


def _unit_balance(simulation: Simulation, busy: Column) -> dict[str, float]:
    kinds: dict[str, Counter[str]] = {}
    for lane, cycles in zip(simulation.lanes, busy.tolist(), strict=True):
        kinds.setdefault(lane.unit_kind, Counter())[lane.unit] += cycles
    return {
        kind: min(units.values()) / max(units.values())
        for kind, units in kinds.items()
        if len(units) > 1 and units.total()
    }


def _roofline(simulation: Simulation, peak: Column) -> tuple[int, str]:
    """Arithmetic at full rate, spread evenly, or each distinct byte crossing HBM once."""
    work: Counter[str] = Counter()
    units: Counter[str] = Counter()
    for lane, cycles in zip(simulation.lanes, peak.sum(axis=0).tolist(), strict=True):
        if lane.computes:
            work[lane.label] += cycles
            units[lane.label] += simulation.cores
    floors = {label: work[label] / units[label] for label in work}
    floors["HBM"] = simulation.traffic.least_hbm_cycles
    bound = max(floors, key=floors.__getitem__)
    return round(floors[bound]), bound
