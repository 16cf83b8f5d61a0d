"""Waits and phases at any moment of a program that was watched from outside."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter

from stepwatch.recording.history import History
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.window import Range, Tick


def _phase_ns(tick: Tick, place: int) -> int:
    return int(tick.phases[place]) if place < len(tick.phases) else 0


def loop_thread(history: History) -> int:
    """Of those that launch work, the one that spent longest in ranges."""
    spent: Counter[int] = Counter()
    for (thread, _), place in history.ranges.items() if history.ticks else ():
        spent[thread] += _phase_ns(history.ticks[-1], place)
    return max(spent, key=lambda t: (t in history.launching_threads, spent[t]), default=0)


class TickRows:
    """Makes a log's rows, by interpolating between ticks. Phases are the ranges of `threads`."""

    def __init__(self, history: History, log: StepLog) -> None:
        self._history, self._log, self.threads = history, log, set[int]()
        start = log.rows[0].time
        later = next((tick.time for tick in history.ticks if tick.time >= start), start)
        self._at_start, self._soon_after = self._totals(start), self._totals(later)[1]

    def _totals(self, time: int) -> tuple[int, dict[Range, int]]:
        if not (ticks := self._history.ticks):
            return 0, {}
        at = min(bisect_left(ticks, time, key=lambda tick: tick.time), len(ticks) - 1)
        before, after = ticks[max(0, at - 1)], ticks[at]
        share = min(1, max(0, (time - before.time) / max(1, after.time - before.time)))

        def between(low: int, high: int) -> int:
            if time < before.time:  # the first tick came after the loop began
                return max(0, low - (before.time - time))
            return low + round(share * (high - low))

        phases = {
            each: between(_phase_ns(before, place), _phase_ns(after, place))
            for each, place in self._history.ranges.items()
        }
        return between(before.waited, after.waited), phases

    def at(self, time: int, steps: int) -> Row:
        (waited, phases), (waited_before, before) = self._totals(time), self._at_start
        spent: Counter[int] = Counter()
        for each, ns in phases.items():
            if each.thread in self.threads and ns > self._soon_after.get(
                each, 0
            ):  # or it was set-up
                spent[self._log.add_range(each.name)] += ns - before.get(each, 0)
        in_order = tuple(spent[place] for place in range(len(self._log.phase_names)))
        return Row(time, steps, steps, waited - waited_before, in_order)
