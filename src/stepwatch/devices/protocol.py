"""What every device offers, and what every source of device times offers."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

from stepwatch.errors import BadArgumentError

Clock = Callable[[], int]


class Mode(IntEnum):
    OFF = 0
    SAMPLED = 1
    EXACT = 2

    @classmethod
    def parse(cls, name: str) -> Mode:
        if name not in ("sampled", "exact", "off"):
            raise BadArgumentError(f"kernels must be 'sampled', 'exact' or 'off', not {name!r}")
        return cls[name.upper()]


# Windows get this share of the budget. The rest is for marking steps and adding records up.
WINDOWS_SHARE = 0.4
# A new window asks for this many boundaries close together, so that it holds whole steps.
CLOSE_MARKS = 24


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
    stamps: Any = None  # the device's own bookkeeping
    fence: Any = None


class Source(Protocol):
    """Sees the launches that a program makes by itself, and reports them as `wire` chunks."""

    backend: str
    method: str
    lower_bound: bool = False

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

    def after_fork(self) -> None:
        """In a new child, before `stop`: locks may be held by threads that are gone."""
        return

    def is_attached(self) -> bool:
        """Whether a profiler is in the process, slowing its launches."""
        return False


class Device(Protocol):
    backend: str
    name: str
    clock: str | None  # where device times come from, if anywhere
    is_gpu: bool = False
    index: int | None = None  # its number in its sources' records
    host_clock: Clock = staticmethod(time.perf_counter_ns)

    @property
    def native(self) -> Any:
        """The library's own object: a stream, a queue or a wgpu device."""

    def open(self, timed: bool = True) -> Submission:
        """Begins a submission. Only a `timed` one has a device time."""

    def commit(self, submission: Submission) -> None:
        """Hands it to the device, without waiting."""

    def abandon(self, submission: Submission) -> None:
        """Ends it without committing. What has already reached a queue still runs."""
        return

    def wait(self, submission: Submission | None = None) -> None:
        """Returns when it has run. With none, when all the work on this queue has."""

    def device_ns(self, submission: Submission) -> int | None:
        """The device's time for a submission that was waited for, or None if it is unknown."""

    def sources(self) -> Sequence[Source]:
        """What sees this device's launches, the best first."""

    def close(self) -> None:
        """Undoes whatever `open` set up."""
        return

    def pause(self, ns: int) -> None:
        """Lets time pass on `host_clock`."""
        time.sleep(ns / 1e9)
