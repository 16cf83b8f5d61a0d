"""A clock from which some stretches of time are left out."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from stepwatch.recording.busy import covered_before
from stepwatch.recording.timeline import Column, Mask, Timeline
from stepwatch.recording.window import Capture, Tick


def is_within(since: Column, until: Column, times: Column) -> Mask:
    """The stretches are in order and apart."""
    return np.asarray(since.searchsorted(times, "right") > until.searchsorted(times, "right"))


class Cuts:
    """The stretches are in order and apart."""

    def __init__(self, since: Column, until: Column) -> None:
        self.since, self.until = since, until

    def __call__(self, times: Column) -> Column:
        return times - covered_before(self.since, self.until, times)

    def at(self, time: int) -> int:
        return int(self(np.array([time]))[0])

    def capture(self, capture: Capture) -> Capture:
        """Without what was launched during a cut. Work moves with its launch."""

        def moved(rows: Timeline, times: Column) -> Timeline:
            shift = times - self(times)
            extra = rows.extra | ({"launched": times - shift} if "launched" in rows.extra else {})
            rows = replace(rows, start=rows.start - shift, end=rows.end - shift, extra=extra)
            return rows.select(~is_within(self.since, self.until, times))

        spans = moved(capture.spans, capture.spans.extra["launched"])
        calls = moved(capture.calls, capture.calls.start)
        return Capture(self.at(capture.window), self.at(capture.until), spans, calls, capture.grids)

    def ticks(self, ticks: list[Tick], were_quiet: bool) -> list[Tick]:
        """Unless the cuts `were_quiet`, their share of each total goes. Launches are one sum."""
        if not ticks:
            return []
        times, width = np.array([tick.time for tick in ticks]), len(ticks[-1].phases)
        totals = np.zeros((len(ticks), 2 + width))
        for row, tick in zip(totals, ticks, strict=True):
            row[: 2 + len(tick.phases)] = tick.waited, tick.launches.sum(), *tick.phases
        for column in () if were_quiet else totals.T:
            first, last = (
                np.interp(t, times, column).astype(int) for t in (self.since, self.until)
            )
            column -= covered_before(first, last, column.astype(np.int64))
        rows = totals.astype(np.int64)
        return [
            Tick(t, int(row[0]), row[1:2], row[2:])
            for t, row in zip(self(times).tolist(), rows, strict=True)
        ]


def outside(capture: Capture, since: Column, until: Column) -> list[Capture]:
    """Its parts that lie between these stretches, each as a window of its own."""
    near = (until > capture.window) & (since < capture.until)
    edges = [capture.window, *np.c_[since[near], until[near]].ravel().tolist(), capture.until]
    return [
        replace(capture.between(first, last), window=first, until=last)
        for first, last in list(pairwise(edges))[::2]
        if last > first
    ]
