"""How long each pipe of a simulated launch was busy."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column
from stepwatch.sim.simulation import Simulation


class UnitUsage(NamedTuple):
    """One row of the summary CSV. The active window runs over the events of non-zero length."""

    core: int
    unit: str
    total_cycles: int | None  # the core's
    active_start: int
    active_end: int
    pipes: dict[str, int]  # busy cycles, by the pipe's label


def by_track(simulation: Simulation, values: Column) -> Column:
    """The sum of a column for each core and lane."""
    shape = (simulation.cores, len(simulation.lanes))
    sums = np.bincount(simulation.timeline.track, values, shape[0] * shape[1])
    return sums.astype(np.int64).reshape(shape)


def core_ends(simulation: Simulation) -> Column:
    ends = np.zeros(len(simulation.timeline.tracks), np.int64)
    np.maximum.at(ends, simulation.timeline.track, simulation.timeline.end)
    return np.asarray(ends.reshape(simulation.cores, -1).max(axis=1))


def unit_usage(simulation: Simulation) -> list[UnitUsage]:
    timeline, lanes = simulation.timeline, simulation.lanes
    busy, totals = (
        by_track(simulation, timeline.end - timeline.start),
        core_ends(simulation).tolist(),
    )
    if simulation.issue_cycles is not None:
        busy += simulation.issue_cycles.reshape(busy.shape)
    works = timeline.end > timeline.start
    first, last = np.full(busy.size, np.iinfo(np.int64).max), np.zeros(busy.size, np.int64)
    np.minimum.at(first, timeline.track[works], timeline.start[works])
    np.maximum.at(last, timeline.track[works], timeline.end[works])
    has_ended, rows = simulation.total_cycles is not None, []
    for core in range(simulation.cores):
        for unit in dict.fromkeys(lane.unit for lane in lanes):
            own = [i for i, lane in enumerate(lanes) if lane.unit == unit]
            tracks = np.add(own, core * len(lanes))
            end = int(last[tracks].max())
            pipes = {lanes[i].label: int(busy[core, i]) for i in own}
            total = totals[core] if has_ended else None
            rows.append(
                UnitUsage(core, unit, total, min(end, int(first[tracks].min())), end, pipes)
            )
    return rows


def core_usage(units: list[UnitUsage]) -> list[Counter[str]]:
    """For each core, busy cycles by label, with like units added together."""
    cores: dict[int, Counter[str]] = {}
    for unit in units:
        cores.setdefault(unit.core, Counter()).update(unit.pipes)
    return list(cores.values())
