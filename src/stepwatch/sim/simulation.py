"""Everything that is known about one simulated launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from stepwatch.recording.timeline import Column, Timeline


class Problem(NamedTuple):
    kind: Literal[
        "deadlock", "race", "overflow", "flag", "unwritten", "invalid"
    ]  # the last: a sweep's
    message: str
    sources: tuple[str, ...] = ()  # each is `file:line`


class _Outcome(NamedTuple):
    params: dict[str, Any]
    time_us: float | None
    total_cycles: int | None
    limiting_pipe: str | None
    problems: list[Problem]


class Trial(_Outcome):
    """`time_us` is None for a configuration that cannot run. `error` is no part of the tuple."""

    error: float | None = None


class Role(IntEnum):
    WORK = 0
    SET = 1
    WAIT = 2
    BARRIER = 3


class Lane(NamedTuple):
    """One pipe of one unit. Every core has the same lanes."""

    unit: str
    unit_kind: str
    pipe: str
    computes: bool
    dispatches: bool
    label: str  # its row in the report, which units of one kind share


class Traffic(NamedTuple):
    """Global memory, over all cores."""

    moved_bytes: int
    distinct_bytes: int
    hbm_bytes: int
    hbm_cycles: float  # for which HBM was busy
    least_hbm_cycles: float  # for which it would be if no byte crossed it twice
    l2_cycles: float
    has_cache: bool
    misaligned_share: float  # of the bytes moved


class GpuLaunch(NamedTuple):
    """How a Triton launch sits on a GPU. Registers and spills are one thread's."""

    name: str
    blocks: int
    warps: int
    stages: int
    registers: int
    spills: int
    shared_bytes: int
    blocks_an_sm: int  # that fit at once. 0 if it cannot run
    limited_by: str
    waves: float
    sms: int  # that get a block
    time_us: float | None
    tail_share: float  # of its cycles, in which the busiest SM is not full
    busy: dict[str, float]  # the share of its cycles, for each pipe of the busiest SM, and HBM
    compiled: bool  # otherwise registers, spills and shared memory are estimates
    error: float | None = None  # of its time, as for Simulation.error


@dataclass(frozen=True)
class Simulation:
    """The timeline's track is `core * len(lanes) + lane`, and its dependencies are set to wait.

    After a deadlock it holds what ran. Its extra columns are:

    - `role`, and `held_by`: the span that kept this one from starting sooner, or -1;
    - `instruction`, for `source_of`, and `line`, which spans from one source line share;
    - parts of a span's length: `peak` (its work at full rate), `startup` and `contention`.
    """

    name: str
    machine: str
    clock_ghz: float
    launch_us: float
    cores: int
    lanes: Sequence[Lane]
    timeline: Timeline
    instructions: int
    sync_events: int
    traffic: Traffic
    problems: Sequence[Problem]
    source_of: Callable[[int], str]
    launches: Sequence[GpuLaunch] = ()  # on a GPU, whose one core here is its busiest SM
    issue_cycles: Column | None = None  # for each track, what its unit's dispatch adds to its work
    notes: Sequence[str] = ()  # what had to be assumed

    @property
    def total_cycles(self) -> int | None:
        if any(problem.kind == "deadlock" or self.launches for problem in self.problems):
            return None
        return int(self.timeline.end.max(initial=0))

    @property
    def error(self) -> float | None:
        """On a GPU, the truth is within a factor of 1 + error of the time, nine times in ten."""
        times = [(each.time_us or 0, each.error or 0) for each in self.launches]
        if not times or self.time_us is None:
            return None
        return sum(us * error for us, error in times) / sum(us for us, _ in times)

    @property
    def time_us(self) -> float | None:
        cycles = self.total_cycles
        return None if cycles is None else self.launch_us + cycles / self.clock_ghz / 1e3
