"""Sums of device work, by kernel, and the stretches of steps that they belong to."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Floats

_MOST_SEGMENTS, _KEPT_AT_EACH_END = 48, 8


class Kernel(NamedTuple):
    device: int
    name: str
    grid: tuple[int, ...]
    transfer: bool


class Tally(NamedTuple):
    """`total_ns` is the time of the `timed` dispatches. Estimates make these fractional."""

    dispatches: float = 0
    timed: float = 0
    shared: float = 0
    total_ns: float = 0

    def plus(self, other: Tally, times: float = 1) -> Tally:
        return Tally(*(mine + theirs * times for mine, theirs in zip(self, other, strict=True)))


def _no_sums() -> Floats:
    return np.zeros((0, len(Tally._fields)))


@dataclass
class Totals:
    """A row of `sums` is the tally of the kernel with that number in the log."""

    sums: Floats = field(default_factory=_no_sums)
    busy: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # by device
    ended: int = 0  # when the last of this work did

    def add(self, other: Totals, times: float = 1) -> None:
        self.ended = max(self.ended, other.ended)
        if (missing := len(other.sums) - len(self.sums)) > 0:
            self.sums = np.concatenate([self.sums, np.zeros((missing, self.sums.shape[1]))])
        self.sums[: len(other.sums)] += other.sums * times
        for device, busy in other.busy.items():
            self.busy[device] += busy * times


@dataclass
class Segment:
    """Whole steps and their work: all of it recorded or, once folded, estimated from a part."""

    first: int
    last: int
    since: int
    until: int
    totals: Totals = field(default_factory=Totals)
    unrecorded_steps: int = 0
    unrecorded_ns: int = 0

    @property
    def steps(self) -> int:
        return self.last - self.first

    @property
    def recorded_steps(self) -> int:
        return self.steps - self.unrecorded_steps

    @property
    def recorded_ns(self) -> int:
        return self.until - self.since - self.unrecorded_ns

    @property
    def pace(self) -> float:
        """While it was being recorded."""
        return max(1, self.recorded_ns) / self.recorded_steps


def fold_old(segments: list[Segment]) -> None:
    """Keeps their number bounded, by joining the neighbours that are closest and most alike."""

    def loss(at: int) -> float:
        a, b = segments[at : at + 2]
        busy = [1 + sum(each.totals.busy.values()) / each.steps for each in (a, b)]
        unlike = abs(log(a.pace / b.pace)) + abs(log(busy[0] / busy[1]))
        return (b.until - a.since) * (0.1 + unlike)

    while len(segments) > _MOST_SEGMENTS:
        at = min(range(_KEPT_AT_EACH_END, len(segments) - _KEPT_AT_EACH_END), key=loss)
        segments[at : at + 2] = [_folded(*segments[at : at + 2])]


def _folded(a: Segment, b: Segment) -> Segment:
    """The steps between the two are shared out by their pace, or evenly if that cannot tell."""
    steps, ns, share = b.first - a.last, b.since - a.until, 0.5
    if steps and max(a.pace, b.pace) > 2 * min(a.pace, b.pace):
        share = min(1, max(0, (ns / steps - a.pace) / (b.pace - a.pace)))
    totals = Totals()
    totals.add(a.totals, 1 + (1 - share) * steps / a.steps)
    totals.add(b.totals, 1 + share * steps / b.steps)
    return Segment(
        a.first,
        b.last,
        a.since,
        b.until,
        totals,
        a.unrecorded_steps + steps + b.unrecorded_steps,
        a.unrecorded_ns + ns + b.unrecorded_ns,
    )
