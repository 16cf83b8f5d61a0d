"""What a source of device work delivers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from stepwatch.recording.timeline import Timeline


@dataclass(frozen=True)
class Capture:
    """All the device work launched between two host times, in the order of launch.

    The spans have these extra columns: `launched` (host time), `device`, `thread`, `timed` (the
    timestamps are sound), `shared` (one pair of them served several), `transfer` (a copy or fill),
    `grid` (an index into `grids`, 0 for none), and `site` and `ordinal`: this was the launch with
    that number at that site, a kernel or graph. `site` is 0 unless it is counted between windows.
    """

    window: int  # when its window opened; the captures of a window follow on without a gap
    until: int
    spans: Timeline
    grids: list[tuple[int, ...]]


class Tick(NamedTuple):
    """Running totals that are known whether or not a window is open."""

    time: int
    waited: int
    launches: dict[int, int]  # by site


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
    rank: str | None = None
    ended: bool = False
    failed: bool = False  # a fault stopped it, so there may be work that it never saw
    uncounted_before: list[int] = field(default_factory=list)  # when counting began late
