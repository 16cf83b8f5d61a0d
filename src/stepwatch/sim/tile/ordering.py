"""Which tasks the rules put before which, whatever the timing."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stepwatch.analysis.scheduler import Schedule
from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import Machine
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
        links = self._links(schedule.after)
        as_written = (lowered.tasks.edges[0].after, schedule.after[1])
        for lane, span in self._spans.items():
            clock = self._spread(span, links, np.full(lowered.tasks.tokens, -1, np.int32))
            after = schedule.after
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
        return np.asarray((known >= earlier) & (core[earlier] == core[later]))
