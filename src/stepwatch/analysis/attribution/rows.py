"""What attribution gives. Times are nanoseconds per step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stepwatch.analysis.attribution.places import NOWHERE, Place
from stepwatch.recording.timeline import Column, Floats

CauseName = Literal[
    "input",
    "sync",
    "host",
    "launch",
    "copy",
    "kernel",
    "communication",
    "stall",
    "memory",
    "device",
]

SlowCause = Literal[
    "gc", "compile", "input", "host", "copy", "kernel", "communication", "memory", "device"
]


class Finding(NamedTuple):
    cause: CauseName
    place: Place
    ns: float  # what it costs now
    gain_ns: float
    error_ns: float
    message: str
    callers: Sequence[Place] = ()  # the user's lines that led there, innermost first
    inside: Place = NOWHERE  # where it was in a library that the place called
    remedy: str = ""  # for the verdict, where its cause's usual one does not fit


class Line(NamedTuple):
    place: Place
    host_ns: float
    wait_ns: float
    gpu_ns: float
    gpu_idle_ns: float
    launches: float


class Operator(NamedTuple):
    """Or a module, with all that is inside it."""

    name: str
    gpu_ns: float
    calls: float
    backward_ns: float = 0
    optimizer_ns: float = 0
    flops: float | None = None
    bytes: float | None = None
    roofline: float | None = None  # the least time that its known work could take, as a share
    known_ns: float = 0  # the time of the calls whose flops or bytes are known


class SlowStepRow(NamedTuple):
    number: int  # from 1
    ns: float  # its own time
    lost_ns: float  # beyond a usual step's
    cause: SlowCause
    kind: str  # the same in words, or more exactly: "checkpoint"
    place: Place
    inside: Place = NOWHERE


class Drift(NamedTuple):
    first_ns: float  # a step in the run's first quarter
    last_ns: float
    kind: str  # of what grew
    place: Place
    kernel: str | None = None


class OwnWork(NamedTuple):
    """The host's time outside waits, in stretches of steps that are the same in every rank."""

    edges: Column  # steps
    ns: Floats  # per step
    places: Sequence[Place] = ()  # where each single step spent most beyond a quick one


@dataclass
class Flame:
    name: str
    is_own: bool = False  # the user's code
    ns: float = 0
    children: dict[str, Flame] = field(default_factory=dict)


@dataclass(frozen=True)
class Attribution:
    findings: Sequence[Finding] = ()
    lines: Sequence[Line] = ()
    operators: Sequence[Operator] = ()
    modules: Sequence[Operator] = ()
    mfu: float | None = None
    precision: str = ""  # whose peak that is a share of
    is_priced: bool = False  # causes were looked for, so having none means something
    method: str = ""
    flames: Sequence[Flame] = ()
    sources: dict[str, str] = field(default_factory=dict)
    slow_steps: Sequence[SlowStepRow] = ()
    drift: Drift | None = None
    own_work: OwnWork | None = None  # over the whole run
    recent_own_work: OwnWork | None = None  # step by step
    collective_ns: float = 0  # for which collectives on the host may have held the loop
