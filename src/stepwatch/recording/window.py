"""What a source of device work delivers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column, Timeline, concatenate

# Older recordings lack these, which are then 0.
ORIGIN_COLUMNS = ("stack", "operator", "backward", "begins", "size")
SPAN_COLUMNS = (
    *("launched", "device", "thread", "timed", "shared", "transfer", "pageable"),
    *("grid", "site", "ordinal", "context", *ORIGIN_COLUMNS),
)
CALL_COLUMNS = ("kind", "stream", "event", "context", "stack")


class CallKind(IntEnum):
    DRIVER = 0
    RANGE = 1
    SUBMIT = 2  # it hands the device all that was encoded before it


def no_marks() -> Column:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True)
class Capture:
    """All that the host launched and called between two times, in that order.

    A span's track is its stream's number. Its extra columns are `launched` (the start of the call
    that launched it), `device`, `thread`, `timed` (the timestamps are sound), `shared` (one pair of
    them served several), `transfer` (a copy or fill), `pageable`, `grid` (an index into `grids`, 0
    if they were too many), and `site` and `ordinal`: this was the launch with that number at that
    site, a kernel or graph. `site` is 0 unless it is counted between windows.

    A call's track is its thread. Its extra columns are `kind`, and the `stream` (or -1) and `event`
    (or 0) that it was about. The `context` of either is an index into the names, or 0. Its
    `stack` is one of the host's. In a labelled step, a span's `operator` is the index of a name,
    a tab and its inputs' sizes, and `begins` marks each call's first span. A `backward` span has
    its forward operator's stack. `size` is a copy's bytes.
    """

    window: int  # when its window opened; the captures of a window follow on without a gap
    until: int
    spans: Timeline
    calls: Timeline
    grids: Sequence[tuple[int, ...]]
    marks: Column = field(default_factory=no_marks)  # rows of a time and the steps done by then

    def between(self, since: int, until: int) -> Capture:
        """`window` stays, since it tells which window this is a part of."""
        spans = slice(*self.spans.extra["launched"].searchsorted([since, until]))
        calls = (self.calls.start >= since) & (self.calls.start < until)
        marks = self.marks[(self.marks[:, 0] >= since) & (self.marks[:, 0] <= until)]
        return replace(
            self, spans=self.spans.select(spans), calls=self.calls.select(calls), marks=marks
        )


def joined(parts: Sequence[Capture]) -> Capture:
    """Captures that follow on from each other."""
    return replace(
        parts[-1],
        window=parts[0].window,
        spans=concatenate([part.spans for part in parts]),
        calls=concatenate([part.calls for part in parts]),
        marks=np.concatenate([part.marks for part in parts]),
    )


class Tick(NamedTuple):
    """Running totals that are known whether or not a window is open. Later ones may be longer."""

    time: int
    waited: int
    launches: Column  # by site
    phases: Column  # by the source's `ranges`

    def launches_of(self, site: int) -> int:
        return int(self.launches[site]) if site < len(self.launches) else 0


class Range(NamedTuple):
    """One thread's NVTX ranges of one name."""

    thread: int
    name: str


@dataclass
class SourceFacts:
    """What a source has said about itself."""

    backend: str
    method: str
    lower_bound: bool = False  # its spans show only when the device was certainly busy
    devices: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    used: bool = False  # the program has given this backend work, recorded or not
    launches: dict[str, int] = field(default_factory=dict)  # by name, where all are counted
    dropped: int = 0
    stall_ns: int = 0  # how long opening and closing windows held the program up
    recording_ns: int = 0  # what recording inside windows cost it
    cannot_detach: bool = False
    rank: str | None = None
    ended: bool = False
    failed: bool = False  # a fault stopped it, so there may be work that it never saw
    uncounted_before: list[int] = field(default_factory=list)  # when counting began late
    uuids: dict[int, str] = field(default_factory=dict)  # of the devices that NVML may know


def last_launch(captures: Sequence[Capture]) -> str:
    """The name of the last activity in them, if they hold any."""
    return next((c.spans.names[c.spans.name[-1]] for c in reversed(captures) if len(c.spans)), "")
