"""Everything that is known about one trace: imported, or a view of a measured or simulated run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column, Timeline

UNKNOWN = -1
# On Ascend, an operator puts its work in a queue, and another thread hands that to the runtime.
ASCEND_ENQUEUE = re.compile("^Enqueue")


class Kind(IntEnum):
    HOST = 0  # an operator, or any other slice of a host thread
    KERNEL = 1
    TRANSFER = 2
    REMARK = 3  # on a device's track, but only a label or a wait
    CALL = 4  # to the device's runtime or driver
    LABEL = 5  # a name for a stretch of a host thread
    STEP = 6
    FRAME = 7  # a Python function


class Track(NamedTuple):
    thread: str
    device: str | None
    process: str = ""


class Wait(NamedTuple):
    """What a call that waits was about. Each field may be UNKNOWN.

    Streams are tracks, or numbers beyond the tracks for streams that ran nothing.
    """

    stream: int  # the one that waits, or that the host waits for
    recorded_on: int  # the stream of the awaited event
    record: int  # the row of the call that recorded it


@dataclass(frozen=True)
class Trace:
    """The timeline has the extra column `kind`, and `grid` if there are `grids`.

    It may have `stack`, autograd's `sequence`, and `size`: a kernel's blocks, a copy's bytes, or an
    operator's index into `sizes`.

    A dependency from a host slice to device work is its launch.
    """

    file: str
    timeline: Timeline
    tracks: Sequence[Track]
    skipped: dict[str, int] = field(default_factory=dict)  # events, by why
    warnings: list[str] = field(default_factory=list)
    origin: Literal["profiler", "measured", "simulated"] = "profiler"
    sees_waits: bool = False  # whenever the host waited for a device, a call shows it
    waits: dict[int, Wait] = field(default_factory=dict)  # by the row of the call
    rank: int | None = None
    epoch_ns: int = 0  # when the timeline's zero was, to line ranks up
    grids: Sequence[tuple[int, ...]] = ()
    sizes: Sequence[str] = ()  # of operators' inputs, as JSON
    gpu: str = ""  # its name, if the file gives one

    def rows(self, *kinds: Kind) -> Column:
        is_wanted = np.zeros(len(Kind), bool)
        is_wanted[list(kinds)] = True
        return np.flatnonzero(is_wanted[self.timeline.extra["kind"]])

    @property
    def work(self) -> Column:
        """The rows of device activities."""
        return self.rows(Kind.KERNEL, Kind.TRANSFER)
