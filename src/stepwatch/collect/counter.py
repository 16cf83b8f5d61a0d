"""The function that a loop calls once a step: in C where that can be had, else in Python."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
import time
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cache
from typing import Protocol, TypeVar, cast

import numpy as np

from stepwatch.collect.devices.protocol import Clock
from stepwatch.collect.native.core_library import RING, MarkState, Sums, core, mark_state
from stepwatch.recording.steps import StepLog

_CLOSE_READINGS_NS = 3_000
T = TypeVar("T")


class Step(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


class Counter(Protocol):
    """`step()` only notes the time, while it is allowed to. Any other call takes the slow path."""

    step: Step
    between_items: Step  # what `marking` marks fastest with

    def allow(self, marks: int, until: int) -> None:
        """So many more marks may be fast, before that time."""

    def waiting(self) -> int:
        """Fast marks that have not been taken."""

    def move_to(self, log: StepLog) -> int:
        """Gives them to the log, and returns how many they were."""

    def close(self) -> None:
        return


class PythonCounter(Counter):
    def __init__(self, slow_path: Step, now: Clock) -> None:
        times = self._times = array("q")
        limits = self._limits = [0, 0]

        def step(steps: int = 1) -> None:
            """Marks the end of a step, or of a batch of `steps`."""
            if steps == 1 and len(times) < limits[0] and (ended := now()) < limits[1]:
                times.append(ended)
            else:
                slow_path(steps)

        self.step = self.between_items = step

    def allow(self, marks: int, until: int) -> None:
        self._limits[:] = marks, until

    def waiting(self) -> int:
        return len(self._times)

    def move_to(self, log: StepLog) -> int:
        taken = self._times[:]
        del self._times[: len(taken)]
        self._limits[0] -= len(taken)
        log.add_marks(np.array(taken), log.ends.steps[-1] + 1 + np.arange(len(taken)))
        return len(taken)


class NativeCounter(Counter):
    """The mark in native/core/mark.c. One loop at a time can have it."""

    def __init__(
        self, library: ctypes.PyDLL, state: MarkState, definition: int, slow_path: Step
    ) -> None:
        signature = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self.step = signature(("PyCFunction_NewEx", ctypes.pythonapi))(definition, slow_path, None)
        self._ticks, self._sum_marks, self._state = library.sw_ticks, library.sw_sum_marks, state
        sums = Sums.in_dll(library, "sw_sums")
        self._times, self._steps = (
            np.frombuffer(each, np.int64) for each in (sums.times, sums.steps)
        )
        self._buckets, self._slowest = (
            memoryview(each).cast("B").cast("q") for each in (sums.buckets, sums.slowest)
        )
        self.between_items = slow_path
        self._first = self._latest = self._both_clocks()
        self._taken = state.limit = state.count
        state.owner = id(slow_path)

    def _both_clocks(self) -> tuple[int, int]:
        for _ in range(3):  # another thread may run between the readings
            before, ticks, after = time.perf_counter_ns(), self._ticks(), time.perf_counter_ns()
            if after - before < _CLOSE_READINGS_NS:
                break
        return ticks, (before + after) // 2

    def allow(self, marks: int, until: int) -> None:
        (first_ticks, first_ns), (ticks, ns) = self._first, self._both_clocks()
        self._state.due = ticks + (until - ns) * (ticks - first_ticks) // max(1, ns - first_ns)
        self._state.limit = self._taken + min(marks, RING)

    def waiting(self) -> int:
        return int(self._state.count - self._taken)

    def move_to(self, log: StepLog) -> int:
        count, earlier = self.waiting(), self._latest
        self._latest, before = self._both_clocks(), log.ends.last
        used = 2 * self._sum_marks(self._taken, count, *earlier, *self._latest, *before)
        self._taken += count
        log.add_summed_marks(
            self._times[:count],
            self._steps[:count],
            self._buckets[:used].tobytes(),
            zip(self._slowest[::2], self._slowest[1::2], strict=True),
        )
        return count

    def close(self) -> None:
        shared, self._state = self._state, MarkState(self._taken)
        shared.owner = None


@cache
def _native_mark() -> tuple[ctypes.PyDLL, MarkState, int] | None:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None  # only the GIL guards its state
    library, state = core(), mark_state()
    definition = library.sw_mark_definition(sys.version_info >= (3, 12)) if library else None
    return (library, state, definition) if library and state and definition else None


def new_counter(slow_path: Step, now: Clock) -> Counter:
    native = _native_mark() if now is time.perf_counter_ns else None
    if native and not native[1].owner:
        return NativeCounter(*native, slow_path)
    return PythonCounter(slow_path, now)


def marking(script: Generator[tuple[Iterator[T], Step], None, None]) -> Iterator[T]:
    """Gives the items that `script` yields, with a mark after each, and then lets it go on."""
    native = _native_mark()
    return cast(Iterator[T], native[0].sw_iterator(script)) if native else _marking(script)


def _marking(script: Generator[tuple[Iterator[T], Step], None, None]) -> Iterator[T]:
    with closing(script):
        for items, step in script:
            for item in items:
                yield item
                step()
