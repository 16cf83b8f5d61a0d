"""What every device offers, and what every source of device times offers."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from stepwatch.errors import BadArgumentError

Clock = Callable[[], int]
StepFunction = Callable[[Any], object]


class Mode(IntEnum):
    OFF = 0
    SAMPLED = 1
    EXACT = 2

    @classmethod
    def parse(cls, name: str) -> Mode:
        if name not in ("sampled", "exact", "off"):
            raise BadArgumentError(f"kernels must be 'sampled', 'exact' or 'off', not {name!r}")
        return cls[name.upper()]


# A new window asks for this many boundaries close together, so that it holds whole steps.
CLOSE_MARKS = 8


def overhead_budget() -> float:
    """The share of the run's time that sampling may cost."""
    text = os.environ.get("STEPWATCH_BUDGET") or "1"
    try:
        if 0 < float(text) <= 100:
            return float(text) / 100
    except ValueError:
        pass
    raise BadArgumentError(f"STEPWATCH_BUDGET must be a percentage above 0, like 0.5, not {text!r}")


@dataclass
class Submission:
    native: Any  # what the user records work into
    state: Any = None  # the device's own bookkeeping
    fence: Any = None
    passes: int = 0  # so far, on a device that `counts_passes`
    jumped: bool = False  # something was put on the queue directly, ahead of what is recorded here


class Timing(NamedTuple):
    """A submission by the device's clock."""

    held_ns: int  # how long it occupied the queue, or at most did
    busy_ns: int | None  # how long it executed, if the timestamps can tell that from waiting


class Replayer(Protocol):
    """Runs a step from a recording of it, where it can."""

    steps_run: int
    replaying: bool
    refusal: str | None  # why it gave up, and calls the step instead

    def run(self, native: Any, steps: int) -> None: ...

    def close(self) -> None:
        """Frees the recording, once the queue is empty."""


class Ranges(Protocol):
    """One thread's NVTX ranges. Their times leave out waits, and whatever is nested in them."""

    def nest(self, change: int) -> int:
        """A phase of ours begins (1) or ends (-1). Returns the time in all ranges so far."""

    def times(self) -> dict[str, int]: ...


class Source(Protocol):
    """Sees the launches that a program makes by itself, and reports them as `wire` chunks."""

    backend: str
    method: str
    lower_bound: bool = False
    attaches: bool = False  # starting and stopping hold the program up

    def configure(self, mode: Mode, marked: int) -> None:
        """Starts, or changes mode. `marked` loops will call `mark`."""

    def take(self) -> bytes:
        """What is new. Any thread may call it, and it never waits for the device."""

    def drain(self) -> bool:
        """Gathers finished work for `take`. True once the device has no other."""

    def stop(self) -> None:
        """Leaves the program as it was found."""

    def mark(self, now: int, steps: int) -> bool:
        """A step boundary, on the loop's thread. True asks for the next within milliseconds."""
        return False

    def wait_cell(self) -> Sequence[int] | None:
        """Holds the calling thread's wait time, for a source that keeps it outside `waits`."""
        return None

    def ranges(self) -> Ranges | None:
        """The calling thread's."""
        return None

    def is_polled(self) -> bool:
        """Whether it needs `take` to be called several times a second."""
        return False

    def after_fork(self) -> None:
        """In a new child, before `stop`: locks may be held by threads that are gone."""
        return

    def is_attached(self) -> bool:
        """Whether a profiler is in the process, slowing its launches."""
        return False

    def set_paced(self, paced: bool) -> None:
        """A paced loop begins or ends. Meanwhile, hold the queue up only in `use_empty_queue`."""
        return

    def set_seeking(self, seeking: bool) -> None:
        """A loop has no marks, so its steps will be found from ticks and launches."""
        return

    def wants_empty_queue(self) -> bool:
        return False

    def use_empty_queue(self) -> None:
        return


class Device(Protocol):
    backend: str
    name: str
    clock: str | None  # where device times come from, if anywhere
    is_gpu: bool = False
    defers: bool = False  # nothing reaches the queue before `commit`
    counts_passes: bool = False
    has_checkpoints: bool = False
    waits_asleep: bool = False  # `wait` neither spins nor holds up other threads' submits
    index: int | None = None  # its number in its sources' records
    host_clock: Clock = staticmethod(time.perf_counter_ns)

    @property
    def native(self) -> Any:
        """The library's own object: a stream, a queue or a wgpu device."""

    def open(self, timed: bool = True) -> Submission:
        """Begins a submission. Only a `timed` one can be asked about once it is committed."""

    def commit(self, submission: Submission) -> None:
        """Hands it to the device, without waiting."""

    def abandon(self, submission: Submission) -> None:
        """Ends it without committing. What has already reached a queue still runs."""
        return

    def wait(self, submission: Submission | None = None) -> None:
        """Returns when it has run. With none, when all the work on this queue has."""

    def is_done(self, submission: Submission) -> bool:
        """Whether the queue has passed it. It never blocks, and may raise if the device is lost."""

    def has_run(self, submission: Submission) -> bool:
        """Whether the value that it writes on the device has come back. It never raises."""

    def timing(self, submission: Submission) -> Timing | None:
        """Asked once, when it has run. None if the device's clock cannot say."""

    def checkpoint(self, submission: Submission) -> None:
        """Ends a submission with its own fence, and begins the next inside the same timestamps."""
        return

    def checkpoints_passed(self, submission: Submission) -> int:
        """It never raises."""
        return 0

    def pinned(self) -> Device:
        """This device, fixed to the queue that the calling thread would use."""
        return self

    def serving(self) -> AbstractContextManager[object]:
        """Sets the calling thread up for many submissions."""
        return nullcontext()

    def replayer(self, step: StepFunction, period: int, checked: bool) -> Replayer | None:
        """None if this device has no graphs."""
        return None

    def sources(self) -> Sequence[Source]:
        """What sees this device's launches, the best first."""
        return ()

    def close(self) -> None:
        """Undoes whatever `open` set up."""
        return

    def pause(self, ns: int) -> None:
        """Lets time pass on `host_clock`."""
        time.sleep(ns / 1e9)
