"""Everything that is known about one imported trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from stepwatch.timeline.model import Timeline


class Kind(IntEnum):
    HOST = 0
    KERNEL = 1
    TRANSFER = 2
    REMARK = 3  # on a device's track, but only a label or a wait


class Track(NamedTuple):
    thread: str
    device: str | None


@dataclass(frozen=True)
class Trace:
    """The timeline has the extra column `kind`, and counts from the file's own origin."""

    file: str
    timeline: Timeline
    tracks: Sequence[Track]
    skipped: dict[str, int]  # events, by why
    warnings: list[str]
