"""What a page's timeline says about its slices, beyond their times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stepwatch.recording.timeline import Column
from stepwatch.report.page.model import Tone


class Label(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    tone: Tone | int
    full_name: str = ""  # if it says more
    grid: str = ""
    remark: str = ""
    is_estimated: bool = False  # its time
    is_instant: bool = False  # only its start was recorded


class SourceLine(msgspec.Struct, frozen=True, omit_defaults=True):
    place: str  # as the tables name it
    file: str = ""
    text: str = ""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """What launched a kernel. Several operators or lines mean that it is one of them."""

    call: str = ""
    operators: tuple[str, ...] = ()
    inputs: str = ""
    module: str = ""
    label: str = ""  # the innermost range round its launch
    lines: tuple[SourceLine, ...] = ()
    callers: tuple[str, ...] = ()
    operator_note: str = ""  # how far to trust it, or why there is none
    line_note: str = ""


class Band(NamedTuple):
    """A lane that is worked out, not recorded. Its spans are in order, and do not overlap."""

    start: Column
    end: Column
    label: Column  # into `labels`
    labels: Sequence[Label]
    row: Column  # the trace's slice that each stands for, or UNKNOWN
