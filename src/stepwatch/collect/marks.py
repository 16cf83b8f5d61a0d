"""Step marks and phases: the only code of ours that runs in every step."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from operator import index
from threading import get_ident

from stepwatch.collect.counter import new_counter
from stepwatch.collect.devices import waits
from stepwatch.collect.devices.protocol import Clock
from stepwatch.errors import BadArgumentError
from stepwatch.locks import unless_stuck
from stepwatch.recording.steps import Row, StepLog

_ALWAYS_TIMESTAMPED = 32
_ROUND_NS, _SHORT_ROUND_NS = 60_000_000, 4_000_000
_SHORTEST_ROUND, _LONGEST_ROUND, _TIMED_PER_ROUND = 4, 1 << 18, 8
_OVERDUE_NS, _RECENT_NS = 100_000_000, 250_000_000


class Marks:
    """Counts every step, and timestamps a boundary about twenty times a second.

    Slow steps are all timestamped. Fast ones go in rounds: most are only counted, the last few are
    timed one by one for the percentiles, and the very last is timestamped. Batches are all timed.
    """

    def __init__(
        self,
        now: Clock,
        wait_cell: Callable[[], Sequence[int] | None],
        on_timestamp: Callable[[int, int], bool],
    ) -> None:
        """`wait_cell` is the calling thread's in a source that keeps its own.

        `on_timestamp` gets the time and the steps, and says whether the next is wanted soon.
        """
        self.now, self._wait_cell, self._on_timestamp = now, wait_cell, on_timestamp
        self.fault: Exception | None = None
        self.lock = threading.RLock()
        self.thread = 0  # the loop's: the first to mark a step or enter a phase
        self.phases_on_other_threads = False
        self.timestamps = self.switches = 0
        self._phases: dict[str, Phase] = {}
        self._phase_ns = [0]  # the first is for time in no phase
        self._open_phases = [0]
        self._extra_steps = 0
        self._creator = get_ident()
        self.counter = new_counter(self._slow_path)  # before the clock starts: it may compile
        self.step = self.counter.step
        self._follow_waits()
        self.log = StepLog(now())
        self._switched = self.log.rows[0].time
        self._last_timed = (0, self._switched)  # a mark's number, and its time
        self._durations: deque[float] = deque(maxlen=_TIMED_PER_ROUND)
        self._batch_due = (0, 0)  # batches are timestamped from this mark or this time on
        self._marks = self._timed_left = 0  # `_marks` includes the free ones still to be used

    def _plan(self, free: int, timed: int) -> None:
        with self.lock:
            self._marks += free - self.counter.refill(free)
            self._timed_left = timed

    def _count(self) -> int:
        return self._marks - self.counter.left()

    def _slow_path(self, steps: int = 1) -> None:
        now = self.now()
        with self.lock:
            if steps != 1 and not self._add_batch(steps):
                return
            self._marks += 1
            mark, (before, since) = self._count(), self._last_timed
            self._last_timed = (mark, now)
            if mark == before + 1:
                self._durations.append((now - since) / steps)
            self._timed_left -= 1
            if steps == 1:
                if self._timed_left > 0:
                    return
            elif mark < self._batch_due[0] and now < self._batch_due[1]:
                return
        try:
            if not self.fault:
                self._timestamp(in_batches=steps != 1)
        except Exception as error:
            self.fault = error  # steps are still counted

    def _follow_waits(self) -> None:
        self._waits, self._more_waits = waits.cell(), self._wait_cell() or (0,)
        self._wait_base = self._waits[0] + self._more_waits[0]

    def waited(self) -> int:
        return self._waits[0] + self._more_waits[0] - self._wait_base

    def steps(self) -> int:
        with unless_stuck(self.lock):
            return self._count() + self._extra_steps

    def is_loop_thread(self) -> bool:
        if not self.thread:
            self.thread = get_ident()
            if self.thread != self._creator:
                self._follow_waits()
        return self.thread == get_ident()

    def count_as_wait(self, action: Callable[[], None]) -> None:
        before, began = self.waited(), self.now()
        try:
            action()
        finally:
            if get_ident() == (self.thread or self._creator):
                self._wait_base -= self.now() - began - (self.waited() - before)

    def timestamp_next(self) -> None:
        """Ends a round that is overdue: the steps may have become slow."""
        if self.now() - self.log.rows[-1].time > _OVERDUE_NS:
            with unless_stuck(self.lock) as held:
                if held:
                    self._plan(0, 0)

    def _add_batch(self, steps: int) -> bool:
        try:
            steps = index(steps)
        except TypeError:
            steps = -1
        if steps < 0:
            raise BadArgumentError("the number of steps must be a whole number, 0 or more")
        self._extra_steps += max(0, steps - 1)
        return steps > 0

    def row(self, now: int) -> Row:
        phases = self._phase_ns.copy()
        phases[self._open_phases[-1]] += now - self.waited() - self._switched
        marks = self._count()
        return Row(now, marks + self._extra_steps, marks, self.waited(), tuple(phases[1:]))

    def _timestamp(self, in_batches: bool) -> None:
        with self.lock:
            now = self.now()
            self.is_loop_thread()
            before, row = self.log.rows[-1], self.row(now)
            marks = row.batches - before.batches
            if not marks:
                return  # another thread's timestamp took this mark in
            self.log.add(row, self._durations)
            self._durations.clear()
            self.timestamps += 1
        round_ns = _SHORT_ROUND_NS if self._on_timestamp(now, row.steps) else _ROUND_NS
        length = self._round_length(row.batches, round_ns * marks / max(1, now - before.time))
        skipped = 0 if in_batches else max(0, length - _TIMED_PER_ROUND)
        self._plan(skipped, length - skipped)
        self._batch_due = (row.batches + length, now + round_ns)
        self._last_timed = (row.batches, self.now())

    def _round_length(self, marks: int, fit: float) -> int:
        length = min(fit, _LONGEST_ROUND, marks / 8)  # short at first, to show where warm-up ends
        if marks < _ALWAYS_TIMESTAMPED or length < _SHORTEST_ROUND:
            return 1
        # An uneven round cannot fall in time with something that happens every nth step.
        return int(length * (0.5 + self.timestamps * 0.6180339887 % 1))

    def settle(self, log: StepLog, with_tail: bool = False) -> None:
        """Adds the marks of an unfinished round to `log`: this one's, or a copy of it."""
        now, last = self.now(), log.rows[-1]
        row = self.row(now)
        if row.steps == last.steps:
            return
        ended, (mark, timed_at) = now, self._last_timed
        if mark == row.batches:
            ended = timed_at
        elif now - last.time > _RECENT_NS and last.steps:
            # They came soon after the last timestamp, or `timestamp_next` would have caught one.
            pace = (last.time - log.mark_times[-2]) / (last.steps - log.mark_steps[-2])
            ended = min(now, last.time + round(pace * (row.steps - last.steps)))
        if with_tail:
            # Any of the waits and phases since the last timestamp may have come after that mark.
            ended += row.accounted_since(last)
        log.add(row._replace(time=min(now, ended)), self._durations.copy())

    def phase(self, name: str) -> Phase | None:
        return self._phases.get(name)

    def add_phase(self, name: str) -> Phase:
        with self.lock:
            if name not in self._phases:
                self._phase_ns.append(0)
                self.log.phase_names.append(name)
                self._phases[name] = Phase(self, len(self._phase_ns) - 1)
            return self._phases[name]


class Phase:
    """Time in a phase leaves out waits for the device, and phases inside it."""

    __slots__ = ("_index", "_marks")

    def __init__(self, marks: Marks, index: int) -> None:
        self._marks, self._index = marks, index

    def __enter__(self) -> None:
        marks = self._marks
        if marks.thread == get_ident() or marks.is_loop_thread():
            self._switch()
            marks._open_phases.append(self._index)
            marks.switches += 1
        else:
            marks.phases_on_other_threads = True

    def __exit__(self, *exception: object) -> None:
        marks = self._marks
        if marks.thread == get_ident():
            self._switch()
            marks._open_phases.pop()

    def _switch(self) -> None:
        marks = self._marks
        active = marks.now() - marks._waits[0] - marks._more_waits[0] + marks._wait_base
        marks._phase_ns[marks._open_phases[-1]] += active - marks._switched
        marks._switched = active


@cache
def unit_costs() -> tuple[float, float, float]:
    """What a mark, a timestamp and a phase cost on this machine, in nanoseconds."""
    marks = Marks(time.perf_counter_ns, lambda: None, lambda now, steps: False)
    phase = marks.add_phase("calibration")

    def enter_and_exit() -> None:
        with phase:
            pass

    def cost(action: Callable[[], object]) -> float:
        timings = []
        for _ in range(3):
            marks._plan(100, 0)
            began = time.perf_counter_ns()
            for _ in range(20):
                action()
            timings.append((time.perf_counter_ns() - began) / 20)
        return min(timings)

    def timed_steps_and_timestamp() -> None:
        marks._plan(0, _TIMED_PER_ROUND)
        for _ in range(_TIMED_PER_ROUND):
            marks.step()

    with closing(marks.counter):
        return cost(marks.step), cost(timed_steps_and_timestamp), cost(enter_and_exit)
