"""A bounded record of a program with no step marks, from which steps are found afterwards."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from stepwatch.recording.cuts import Cuts, outside
from stepwatch.recording.timeline import Column
from stepwatch.recording.window import Capture, Range, SourceFacts, Tick, joined
from stepwatch.recording.work import WorkLog

_SPANS_PER_STRETCH = 50_000
_MOST_SPANS = 250_000
_MOST_TICKS, _FEWEST_TICKS, _MOST_COUNTS = 4096, 512, 1 << 21
_LOOSE_PARTS, _MOST_LAUNCH_TIMES = 64, 200_000


@dataclass
class Stretch:
    """Spans of every launch between two host times."""

    since: int
    until: int
    parts: list[Capture] = field(default_factory=list)
    size: int = 0


def _are_alike(a: Tick, b: Tick) -> bool:
    has_same_sums = np.array_equal(a.launches, b.launches) and np.array_equal(a.phases, b.phases)
    return a.waited == b.waited and has_same_sums


class History:
    """Keeps exact totals, and as many spans and ticks as fit, spread over the run."""

    def __init__(self, facts: SourceFacts, shapes: bool) -> None:
        self.totals = WorkLog(facts, shapes)
        self.ticks: list[Tick] = []
        self.ranges: dict[Range, int] = {}  # each one's place in a tick's phases
        self.launching_threads: set[int] = set()  # among those with ranges
        self._stretches: list[Stretch] = []
        self._launch_times: list[Column] = [np.empty((0, 3), np.int64)]
        self._launches_timed = 0

    def add(self, captures: list[Capture], ticks: list[Tick], launch_times: Column) -> None:
        for capture in captures:
            self.add_capture(capture)
        for tick in ticks:
            self.add_tick(tick)
        if len(launch_times) and self._launches_timed < _MOST_LAUNCH_TIMES:
            self._launches_timed += len(launch_times)
            self._launch_times.append(launch_times)

    def launch_times(self) -> Column:
        """Rows of a site, a launch's number and its time, for a few sites between windows."""
        self._launch_times = [np.concatenate(self._launch_times)]
        return self._launch_times[0]

    def add_capture(self, capture: Capture) -> None:
        follows_on = capture.window == self.totals.window
        if not follows_on or self._stretches[-1].size >= _SPANS_PER_STRETCH:
            since = self.totals.until if follows_on else capture.window
            self._stretches.append(Stretch(since, since))
        self.totals.add(capture)
        stretch = self._stretches[-1]
        stretch.until = capture.until
        stretch.size += max(len(capture.spans), len(capture.calls) // 2)
        stretch.parts.append(capture)
        if len(stretch.parts) > _LOOSE_PARTS:
            stretch.parts = [joined(stretch.parts)]
        kept = self._stretches
        while len(kept) > 3 and sum(each.size for each in kept) > _MOST_SPANS:
            del kept[
                min(range(1, len(kept) - 1), key=lambda i: kept[i + 1].since - kept[i - 1].until)
            ]

    def add_tick(self, tick: Tick) -> None:
        ticks = self.ticks
        if len(ticks) >= 2 and _are_alike(ticks[-2], tick):
            ticks.pop()  # the two ends of a quiet time say it all
        ticks.append(tick)
        most = min(_MOST_TICKS, max(_FEWEST_TICKS, _MOST_COUNTS // (1 + len(tick.launches))))
        if len(ticks) > most:
            self._thin_ticks(most)

    def _thin_ticks(self, most: int) -> None:
        ticks = self.ticks
        spacing = 2 * (ticks[-1].time - ticks[0].time) // most
        kept = ticks[:1]
        for tick in ticks[1:-1]:
            if tick.time - kept[-1].time > spacing:
                kept.append(tick)
        self.ticks = [*kept, ticks[-1]]

    def without(self, cuts: Cuts, since: Column, until: Column) -> History:
        """On the clock of those cuts, and with no window between each `since` and `until`."""
        view = copy(self)
        view.ticks, view.totals = (
            cuts.ticks(self.ticks, were_quiet=not len(since)),
            copy(self.totals),
        )
        view.totals.until = cuts.at(self.totals.until)
        parts = (
            cuts.capture(part) for each in self.captures() for part in outside(each, since, until)
        )
        view._stretches = [Stretch(part.window, part.until, [part]) for part in parts]
        return view

    def captures(self) -> list[Capture]:
        """One for each unbroken stretch that was kept."""
        unbroken: list[Stretch] = []
        for stretch in self._stretches:
            if not unbroken or unbroken[-1].until != stretch.since:
                unbroken.append(Stretch(stretch.since, stretch.until))
            unbroken[-1].until = stretch.until
            unbroken[-1].parts += stretch.parts
        return [replace(joined(each.parts), window=each.since) for each in unbroken]
