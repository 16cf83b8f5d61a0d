"""Which tasks the rules put before which, whatever the timing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stepwatch.analysis.scheduler import NOTHING, Schedule
from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import ALL_CORES, Machine
from stepwatch.sim.tile.lowering import Lowered


class Ordering:
    """Vector clocks: for each lane, the latest of its tasks that every task is known to follow.

    Tasks go by lane and then by core, so a running maximum along a lane may carry a value over
    from an earlier core. It is lower than any of this core's tasks, so it says nothing.
    """

    def __init__(self, machine: Machine, lowered: Lowered, schedule: Schedule) -> None:
        self._lowered, count = lowered, len(lowered.lane)
        bounds = lowered.lane.searchsorted(
            np.arange(len(machine.lanes) + 1, dtype=np.int16)
        ).tolist()
        self._spans = {
            lane: slice(bounds[lane], bounds[lane + 1])
            for lane in range(len(machine.lanes))
            if bounds[lane] < bounds[lane + 1]
        }
        self._clocks: dict[int, Column] = {}
        self._finished = np.arange(-1, count - 1, dtype=np.int32)  # on its own lane, as it starts
        self.rank = np.zeros(count, np.int64)  # rises along every chain of order
        # The latest row of its own unit that each task follows. It never falls along a chain.
        self.row_reached = np.zeros(count, np.int32)
        rows = np.append(lowered.row, -1)
        self._chip_flags = [
            (lowered.sets[signal], waits)
            for (signal, _), waits in lowered.waits.items()
            if signal.scope == ALL_CORES
        ]
        as_run, as_written = (
            (_within_cores(flags, lowered), schedule.after[1])
            for flags in (schedule.after[0], lowered.tasks.edges[0].after)
        )
        links = self._links(as_run)
        for lane, span in self._spans.items():
            clock = self._spread(span, links, np.full(lowered.tasks.tokens, -1, np.int32))
            after = as_run
            if lowered.tasks.tokens:
                after, tokens = as_written, self._sure_of_tokens(clock)
                clock = self._spread(span, self._links(after), tokens)
            self._clocks[lane] = clock
            self.rank += clock[:count]
            for other, tasks in self._spans.items():
                if machine.lanes[other].unit == machine.lanes[lane].unit:
                    self.row_reached[tasks] = np.maximum(
                        self.row_reached[tasks], rows[clock[tasks]]
                    )
            if machine.pipes[machine.lanes[lane].pipe].needs_barriers:
                known = np.maximum(clock[after[0][span]], clock[after[1][span]])
                self._finished[span] = np.maximum.accumulate(known)
        # A rank knows only its own core, and time rises along every chain too.
        self.across_cores = [schedule.start] if self._chip_flags else []

    def _links(self, after: tuple[Column, Column]) -> list[tuple[slice, Column, Column]]:
        """For each lane and edge, the tasks at which it brings something new, and from where."""
        links = []
        for span in self._spans.values():
            for edge in after:
                awaited = edge[span]
                is_new = (awaited >= 0) & (np.diff(awaited, prepend=-1) != 0)
                if (tasks := np.flatnonzero(is_new)).size:
                    links.append((span, tasks + span.start, awaited[tasks].astype(np.intp)))
        return links

    def _spread(
        self, own: slice, links: list[tuple[slice, Column, Column]], tokens: Column
    ) -> Column:
        """No chain needs to visit a lane twice, so this settles within a round for each lane."""
        clock = np.r_[np.full(len(self._finished), -1, np.int32), tokens, np.full(2, -1, np.int32)]
        clock[own] = np.arange(own.start, own.stop, dtype=np.int32)
        has_changed = True
        while has_changed:
            has_changed = False
            for span, tasks, awaited in links:
                news, known = clock[awaited], clock[tasks]
                if span != own and (news > known).any():
                    clock[tasks], has_changed = np.maximum(news, known), True
                    np.maximum.accumulate(clock[span], out=clock[span])
        return clock  # type: ignore[no-any-return]

    def _sure_of_tokens(self, clock: Column) -> Column:
        """Any n of a counter's sets may fire first, so its nth wait knows only the nth least."""
        counters = self._lowered.tasks.counters
        known = clock[np.fromiter(counters, np.intp)]
        return known[np.lexsort((known, np.fromiter(counters.values(), np.intp)))]

    def holds(self, earlier: Column, later: Column) -> NDArray[np.bool_]:
        """Whether each of `earlier` is certain to have finished before its `later` starts."""
        lane, core = self._lowered.lane, self._lowered.core
        known, lanes = self._finished[later], lane[earlier]
        elsewhere = lanes != lane[later]
        for number, clock in self._clocks.items():
            chosen = np.flatnonzero(elsewhere & (lanes == number))
            known[chosen] = clock[later[chosen]]
        is_ordered = np.asarray((known >= earlier) & (core[earlier] == core[later]))
        apart = np.flatnonzero(core[earlier] != core[later])
        for sets, waits in self._chip_flags:
            rounds_before = self._count(sets, earlier[apart], lambda t, s: ~self._leads_to(t, s))
            rounds_awaited = self._count(waits, later[apart], lambda t, w: self._leads_to(w, t))
            is_ordered[apart] |= rounds_before < rounds_awaited
        return is_ordered

    def _leads_to(self, earlier: Column, later: Column) -> NDArray[np.bool_]:
        """Of tasks on one core."""
        lanes, known = self._lowered.lane[earlier], np.empty(len(later), np.int32)
        for number, clock in self._clocks.items():
            known[lanes == number] = clock[later[lanes == number]]
        return np.asarray(known >= earlier)

    def _count(
        self, flags: Column, tasks: Column, holds: Callable[[Column, Column], NDArray[np.bool_]]
    ) -> Column:
        """For each task, of how many of its core's first flags that holds. A binary search."""
        core = self._lowered.core
        first, high = (core[flags].searchsorted(core[tasks], side) for side in ("left", "right"))
        low = first.copy()
        while (open_ := np.flatnonzero(low < high)).size:
            middle = (low[open_] + high[open_]) // 2
            is_beyond = holds(tasks[open_], flags[middle])
            low[open_[is_beyond]], high[open_[~is_beyond]] = (
                middle[is_beyond] + 1,
                middle[~is_beyond],
            )
        return np.asarray(low - first)


def _within_cores(after: Column, lowered: Lowered) -> Column:
    if len(lowered.chip_waits):
        after = after.copy()
        after[lowered.chip_waits] = NOTHING
    return after
