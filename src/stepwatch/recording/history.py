"""A bounded record of a program with no step marks, from which steps are found afterwards."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepwatch.recording.timeline import Timeline, concatenate
from stepwatch.recording.window import Capture, SourceFacts, Tick
from stepwatch.recording.work import WorkLog

_SPANS_PER_STRETCH = 50_000
_MOST_SPANS = 250_000
_MOST_TICKS = 4096
_LOOSE_PARTS = 64


@dataclass
class Stretch:
    """Spans of every launch between two host times."""

    since: int
    until: int
    parts: list[Timeline] = field(default_factory=list)
    size: int = 0


class History:
    """Keeps exact totals, and as many spans and ticks as fit, spread over the run."""

    def __init__(self, facts: SourceFacts) -> None:
        self.totals = WorkLog(facts)
        self.ticks: list[Tick] = []
        self._stretches: list[Stretch] = []
        self._grids: list[tuple[int, ...]] = []

    def add_capture(self, capture: Capture) -> None:
        follows_on = capture.window == self.totals.window
        if not follows_on or self._stretches[-1].size >= _SPANS_PER_STRETCH:
            since = self.totals.until if follows_on else capture.window
            self._stretches.append(Stretch(since, since))
        self.totals.add(capture)
        self._grids = capture.grids
        stretch = self._stretches[-1]
        stretch.until = capture.until
        stretch.size += len(capture.spans)
        stretch.parts.append(capture.spans)
        if len(stretch.parts) > _LOOSE_PARTS:
            stretch.parts = [concatenate(stretch.parts)]
        kept = self._stretches
        while len(kept) > 3 and sum(each.size for each in kept) > _MOST_SPANS:
            del kept[
                min(range(1, len(kept) - 1), key=lambda i: kept[i + 1].since - kept[i - 1].until)
            ]

    def add_tick(self, tick: Tick) -> None:
        ticks = self.ticks
        if len(ticks) >= 2 and ticks[-2][1:] == ticks[-1][1:] == tick[1:]:
            ticks.pop()  # the two ends of a quiet time say it all
        ticks.append(tick)
        if len(ticks) > _MOST_TICKS:
            self._thin_ticks()

    def _thin_ticks(self) -> None:
        ticks = self.ticks
        spacing = 2 * (ticks[-1].time - ticks[0].time) // _MOST_TICKS
        kept = ticks[:1]
        for tick in ticks[1:-1]:
            if tick.time - kept[-1].time > spacing:
                kept.append(tick)
        self.ticks = [*kept, ticks[-1]]

    def captures(self) -> list[Capture]:
        """One for each unbroken stretch that was kept."""
        joined: list[Stretch] = []
        for stretch in self._stretches:
            if not joined or joined[-1].until != stretch.since:
                joined.append(Stretch(stretch.since, stretch.until))
            joined[-1].until = stretch.until
            joined[-1].parts += stretch.parts
        return [Capture(s.since, s.until, concatenate(s.parts), self._grids) for s in joined]
