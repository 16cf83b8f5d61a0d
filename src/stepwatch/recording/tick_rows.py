"""Waits and phases at any moment of a program that was watched from outside."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter

from stepwatch.recording.history import History
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.window import Tick


def _phase_ns(tick: Tick, place: int) -> int:
    return int(tick.phases[place]) if place < len(tick.phases) else 0


def _loop_thread(history: History) -> int | None:
    """Of those that launch work, the one that spent longest in ranges."""
    spent: Counter[int] = Counter()
    for (thread, _), place in history.ranges.items() if history.ticks else ():
        spent[thread] += _phase_ns(history.ticks[-1], place)
    return max(spent, key=lambda t: (t in history.launching_threads, spent[t]), default=None)


class TickRows:
    """Makes a log's rows, by interpolating between ticks. Phases are one thread's ranges."""

    def __init__(self, history: History, log: StepLog, thread: int | None = None) -> None:
        self._history, self._log = history, log
        self._thread = _loop_thread(history) if thread is None else thread
        start = log.rows[0].time
        later = next((tick.time for tick in history.ticks if tick.time >= start), start)
        self._at_start, self._soon_after = self._totals(start), self._totals(later)[1]

    def _totals(self, time: int) -> tuple[int, dict[str, int]]:
        if not (ticks := self._history.ticks):
            return 0, {}
        at = min(bisect_left(ticks, time, key=lambda tick: tick.time), len(ticks) - 1)
        before, after = ticks[max(0, at - 1)], ticks[at]
        share = min(1, max(0, (time - before.time) / max(1, after.time - before.time)))

        def between(low: int, high: int) -> int:
            return low + round(share * (high - low))

        phases = {
            name: between(_phase_ns(before, place), _phase_ns(after, place))
            for (thread, name), place in self._history.ranges.items()
            if thread == self._thread
        }
        return between(before.waited, after.waited), phases

    def at(self, time: int, steps: int) -> Row:
        (waited, phases), (waited_before, before) = self._totals(time), self._at_start
        spent = {
            self._log.add_range(name): ns - before.get(name, 0)
            for name, ns in phases.items()
            if ns > self._soon_after.get(name, 0)  # the others were set-up
        }
        in_order = tuple(spent.get(place, 0) for place in range(len(self._log.phase_names)))
        return Row(time, steps, steps, waited - waited_before, in_order)
