"""What measuring knows about the whole of a loop."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from stepwatch.recording.cuts import Cuts
from stepwatch.recording.host_log import HostProfile
from stepwatch.recording.stacks import Frame
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.vitals import Vitals
from stepwatch.recording.work import WorkLog

# Where steps come from, when it is not a pattern of kernels.
BY_MARKS, BY_THE_CLOCK = "marks", "the clock"
START_UP = "start-up"


class DeviceId(NamedTuple):
    backend: str
    number: int | None
    name: str


UNKNOWN_DEVICE = DeviceId("unknown", None, "unknown")  # there may be work that was not seen


@dataclass(frozen=True)
class Pacing:
    """What a paced loop knows beyond its marks."""

    target_ns: int | None
    submissions: int
    delays: dict[int, int]  # batches, by the `bucket_of` the delay that each caused
    worst_delay_ns: int
    unreachable: bool
    by_device_clock: bool
    graph: bool
    busy_ns_per_step: float | None  # from the submissions' own timestamps
    notes: list[str]


class Apart(NamedTuple):
    """Time that is no part of the steady steps, and that the measurement's clock leaves out."""

    kind: str  # start-up, prefill, compilation, evaluation, checkpoint or idle
    ns: int
    times: int
    steps: list[int]  # the first few that it came in, from 1


class Pause(NamedTuple):
    """A step that held such time."""

    step: int
    ns: int
    lost_ns: int
    kind: str  # or several, the longest first
    stack: list[Frame]


@dataclass
class Measurement:
    steps: StepLog
    end: Row  # the last boundary, plus the waits and phases that came after it
    wall_ns: int
    work: list[WorkLog]
    device: DeviceId  # with no number, only what to report if no device did any work
    shapes: bool = False
    finished: bool = False  # the device has run all that the steps gave it
    ended: bool = False  # nothing will be added
    complete: bool = False  # every launch was recorded, though the segments may not show it
    own_ns: int = 0  # the time that marking steps and adding them up took
    notes: list[str] = field(default_factory=list)
    single_steps: bool = True  # step times are of single steps, not means over several
    step_source: str = BY_MARKS
    steps_exact: bool = True
    still_attached: bool = False
    pacing: Pacing | None = None
    apart: list[Apart] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    host: HostProfile | None = None
    host_notes: list[str] = field(default_factory=list)  # why it is missing, or lacks something
    vitals: Vitals = field(default_factory=Vitals)
    cuts: Cuts | None = None  # what its clock leaves out. A recording has no more need of them
