"""Step marks and phases: the only code of ours that runs in every step."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from operator import index
from threading import get_ident

from stepwatch.collect.counter import NativeCounter, new_counter
from stepwatch.collect.devices import waits
from stepwatch.collect.devices.protocol import Clock, Ranges
from stepwatch.collect.native.core_library import RING
from stepwatch.errors import BadArgumentError
from stepwatch.locks import unless_stuck
from stepwatch.recording.steps import Row, StepLog

_FIRST_FEW, _ALWAYS_A_ROW, _QUICK_ROUND_NS = 3, 32, 40_000_000
# A native mark between a framework's calls, over a call of the clock in a warm loop.
_COLD_CALL, _COLD_ITERATION = 1.5, 0.4
_NATIVE_ROUND_NS, _ROUND_NS, _SHORT_ROUND_NS = 500_000_000, 60_000_000, 4_000_000


class Marks:
    """Times every step. Steps go in rounds, and only the last of each adds up a row of totals."""

    def __init__(
        self,
        now: Clock,
        wait_cell: Callable[[], Sequence[int] | None],
        ranges: Callable[[], Ranges | None],
        on_row: Callable[[int, int, bool], bool],
    ) -> None:
        """`wait_cell` and `ranges` are the calling thread's, in a source that keeps them.

        `on_row` gets the time, the steps and whether the native mark counts them, and says whether
        the next row is wanted soon.
        """
        self.now, self._wait_cell, self._ranges_here, self._on_row = now, wait_cell, ranges, on_row
        self.fault: Exception | None = None
        self.lock = threading.RLock()
        self.thread = 0  # the loop's: the first to mark a step or enter a phase
        self.phases_on_other_threads = False
        self.rounds = self.rounds_ns = self.switches = 0
        self.is_called = True  # and not reached from the native iterator
        self._phases: dict[str, Phase] = {}
        self._phase_ns = [0]  # the first is for time in no phase
        self._open_phases = [0]
        self._marks = self._steps = self._due_marks = self._due_time = 0
        self._creator = get_ident()
        self.counter = new_counter(self._slow_path, now)  # before the clock starts: it may compile
        self.step = self.counter.step
        self._follow_thread()
        self.log = StepLog(now())
        self._last_row = self.log.rows[0]
        self._switched = self._last_row.time

    def catch_up(self) -> None:
        """Gives the log every mark so far. The caller holds the lock."""
        if self.counter.waiting() and not self.fault:
            moved = self.counter.move_to(self.log)
            self._marks, self._steps = self._marks + moved, self._steps + moved

    def _slow_path(self, steps: int = 1) -> None:
        now = self.now()
        if steps != 1 and not (steps := _whole(steps)):
            return
        try:
            with self.lock:
                try:
                    self.catch_up()
                finally:  # steps are counted whatever happens
                    self._marks, self._steps = self._marks + 1, self._steps + int(steps)
                if self.fault:
                    return
                self.log.add_mark(now, self._steps)
                if self._marks < self._due_marks and now < self._due_time:
                    return
            self._end_round(now, in_batches=steps != 1)
        except Exception as error:
            self.fault = error

    def _follow_thread(self) -> None:
        self._waits, self._more_waits = waits.cell(), self._wait_cell() or (0,)
        self._wait_base = self._waits[0] + self._more_waits[0]
        self._ranges = self._ranges_here()
        self._ranges_before = self._ranges.times() if self._ranges else {}
        self._ranges_base = sum(self._ranges_before.values())

    def waited(self) -> int:
        return self._waits[0] + self._more_waits[0] - self._wait_base

    def steps(self) -> int:
        with unless_stuck(self.lock):
            return self._steps + self.counter.waiting()

    def is_loop_thread(self) -> bool:
        if not self.thread:
            self.thread = get_ident()
            if self.thread != self._creator:
                self._follow_thread()
        return self.thread == get_ident()

    def count_as_wait(self, action: Callable[[], None]) -> None:
        before, began = self.waited(), self.now()
        try:
            action()
        finally:
            if get_ident() == (self.thread or self._creator):
                self._wait_base -= self.now() - began - (self.waited() - before)

    def row(self, now: int) -> Row:
        """The totals now, with the steps that the log has been given."""
        in_ranges = {}
        for name, ns in self._ranges.times().items() if self._ranges else ():
            if ns := ns - self._ranges_before.get(name, 0):
                in_ranges[1 + self.log.add_range(name)] = ns
        self._phase_ns += [0] * (1 + len(self.log.phase_names) - len(self._phase_ns))
        phases, waited = self._phase_ns.copy(), self.waited()
        phases[self._open_phases[-1]] += now - waited - sum(in_ranges.values()) - self._switched
        for place, ns in in_ranges.items():
            phases[place] += ns
        return Row(now, self._steps, self._marks, waited, tuple(phases[1:]))

    def _end_round(self, began: int, in_batches: bool) -> None:
        with self.lock:
            self.is_loop_thread()
            now = self.log.ends.times[-1]
            before, row = self._last_row, self.row(now)
            if row.steps == before.steps:
                return  # another thread's round took this mark in
            self.log.add(row)
            self._last_row = row
        is_native = isinstance(self.counter, NativeCounter) and not in_batches
        wanted_soon = self._on_row(now, row.steps, is_native)
        round_ns = _SHORT_ROUND_NS if wanted_soon else _NATIVE_ROUND_NS if is_native else _ROUND_NS
        length = _round_length(before, row, is_native)
        with self.lock:
            self._due_marks, self._due_time = row.batches + length, now + round_ns
            self.counter.allow(length - 1, self._due_time)
            self.rounds += 1
            self.rounds_ns += self.now() - began

    def settled(self, with_tail: bool = False) -> StepLog:
        """A copy of the log, with a row for the unfinished round. The caller holds the lock."""
        self.catch_up()
        now = self.now()
        row, log = self.row(now), self.log.copy()
        last = log.rows[-1]
        if row.steps == last.steps:
            return log
        ended = log.ends.times[-1] if log.ends.steps[-1] == row.steps else now
        if with_tail:
            # Waits and phases beyond those that these steps usually have came after the last.
            before = log.rows[max(0, len(log.rows) - 3)]
            usual = last.accounted_since(before) / max(1, last.steps - before.steps)
            inside = min(ended - last.time, round(usual * (row.steps - last.steps)))
            ended += max(0, row.accounted_since(last) - inside)
        log.add(row._replace(time=min(now, ended)))
        return log

    def own_ns(self) -> int:
        """What marks and phases have cost the loop."""
        native_ns, python_ns, phase_ns = _unit_costs()
        native_ns *= _COLD_CALL if self.is_called else _COLD_ITERATION
        mark_ns = native_ns if isinstance(self.counter, NativeCounter) else python_ns
        return round(self.rounds_ns + self._marks * mark_ns + self.switches * phase_ns)

    def phase(self, name: str) -> Phase | None:
        return self._phases.get(name)

    def add_phase(self, name: str) -> Phase:
        with self.lock:
            if name not in self._phases:
                if name not in self.log.phase_names:
                    self.log.phase_names.append(name)
                    self._phase_ns.append(0)
                self._phases[name] = Phase(self, 1 + self.log.phase_names.index(name))
            return self._phases[name]


def _round_length(before: Row, row: Row, is_native: bool) -> int:
    """Rounds are short at first, to show where warm-up ends. Quick ones double instead."""
    length = row.batches // 8 if row.batches >= _ALWAYS_A_ROW else 1
    if is_native and row.batches >= _FIRST_FEW:
        fit = _QUICK_ROUND_NS * (row.batches - before.batches) // max(1, row.time - before.time)
        length = max(length, min(row.batches, fit))
    return min(RING, length)


def _whole(steps: int) -> int:
    try:
        steps = index(steps)
    except TypeError:
        steps = -1
    if steps < 0:
        raise BadArgumentError("the number of steps must be a whole number, 0 or more")
    return steps


class Phase:
    """Time in a phase leaves out waits for the device, and phases inside it."""

    __slots__ = ("_index", "_marks")

    def __init__(self, marks: Marks, index: int) -> None:
        self._marks, self._index = marks, index

    def __enter__(self) -> None:
        marks = self._marks
        if marks.thread == get_ident() or marks.is_loop_thread():
            self._switch(1)
            marks._open_phases.append(self._index)
            marks.switches += 1
        else:
            marks.phases_on_other_threads = True

    def __exit__(self, *exception: object) -> None:
        marks = self._marks
        if marks.thread == get_ident():
            self._switch(-1)
            marks._open_phases.pop()

    def _switch(self, change: int) -> None:
        marks = self._marks
        active = marks.now() - marks._waits[0] - marks._more_waits[0] + marks._wait_base
        if marks._ranges:
            active -= marks._ranges.nest(change) - marks._ranges_base
        marks._phase_ns[marks._open_phases[-1]] += active - marks._switched
        marks._switched = active


@cache
def _unit_costs() -> tuple[float, float, float]:
    """What a native mark, a Python mark and a phase cost on this machine, in nanoseconds."""
    marks = Marks(time.monotonic_ns, lambda: None, lambda: None, lambda *row: False)
    marks.counter.allow(RING, 1 << 62)
    phase = marks.add_phase("calibration")

    def enter_and_exit() -> None:
        with phase:
            pass

    def cost(action: Callable[[], object]) -> float:
        timings = []
        for _ in range(3):
            began = time.perf_counter_ns()
            for _ in range(20):
                action()
            timings.append((time.perf_counter_ns() - began) / 20)
        return min(timings)

    # The native mark may be in use. Like the clock, it is one call that reads a counter.
    return cost(time.perf_counter_ns), cost(marks.step), cost(enter_and_exit)
