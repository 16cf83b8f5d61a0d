"""The submissions in flight: when they will end, whether they ran, and how long they took."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import NoReturn

from stepwatch.collect.devices.protocol import Device, Submission, Timing
from stepwatch.errors import LostWorkError
from stepwatch.words import counted

_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 20_000, 20_000_000
# The first look comes early, or lateness would add up from batch to batch.
_FIRST_LOOK, _FIRST_LOOK_WITHOUT_A_CLOCK = 0.92, 0.5
_LAZY_POLL, _KEEN_POLL = 0.12, 0.015  # shares of the wait, with and without work behind it


@dataclass(slots=True, eq=False)
class Batch:
    first: int  # steps before it
    steps: int = 0
    submissions: int = 0
    parts_in_flight: int = 0
    is_sealed: bool = False
    host_ns: int = 0
    held_ns: int = 0
    busy_ns: int | None = 0
    delay_ns: int = 0  # the longest that anything queued right behind one of its parts waited
    by_device_clock: bool = True


@dataclass(slots=True)
class _Part:
    submission: Submission
    batch: Batch
    steps: int
    reached: int  # when the device could have begun it
    committed: int
    held_before: int
    checkpoints: Sequence[int]  # the steps before each
    seen_running: int = 0


class Flight:
    def __init__(self, device: Device, on_finished: Callable[[Batch], None]) -> None:
        self._device, self._now, self._on_finished = device, device.host_clock, on_finished
        self._parts: deque[_Part] = deque()
        self.batches: deque[Batch] = deque()
        self.confirmed_steps = self.queued_steps = 0
        self.by_device_clock = False
        self.clock_fault: str | None = None
        self.lost: LostWorkError | None = None
        # One whose commit failed, and its checkpoints: the device may have passed some.
        self.uncommitted: tuple[Submission, Sequence[int]] | None = None
        self._free_at = 0  # when the last finished part ended
        self._held_ns = 0

    def __len__(self) -> int:
        return len(self._parts)

    def add(
        self,
        submission: Submission,
        batch: Batch,
        steps: int,
        opened: int,
        checkpoints: Sequence[int],
    ) -> None:
        """Takes a submission that has just been committed."""
        now = self._now()
        reached = now if self._device.defers else opened
        self._parts.append(
            _Part(submission, batch, steps, reached, now, self._held_ns, checkpoints)
        )
        if not self.batches or self.batches[-1] is not batch:
            self.batches.append(batch)
        batch.steps += steps
        batch.parts_in_flight += 1
        self.queued_steps += steps

    def seal(self, batch: Batch) -> None:
        """No more parts will follow."""
        batch.is_sealed = True
        if self.batches and self.batches[-1] is batch:
            self._finish_if_whole(batch)

    def has_all_run(self) -> bool:
        return not self._parts or self._device.has_run(self._parts[-1].submission)

    def poll(self) -> None:
        while self._parts:
            part, asked = self._parts[0], self._now()
            try:
                done = self._device.is_done(part.submission)
                has_run = done and self._device.has_run(part.submission)
            except Exception as error:
                self.fail(f"the device was lost ({error})", error)
            if not done:
                part.seen_running = asked
                return
            if not has_run:
                passes = part.submission.passes
                size = counted(part.steps, "step")
                size += f" and {passes:,} passes" if passes > part.steps else ""
                self.fail(f"the device dropped a submission of {size}")
            self._retire(self._parts.popleft(), self._timing(part.submission))

    def _timing(self, submission: Submission) -> Timing | None:
        """The work has run, so a fault in reading its time need not end the loop."""
        try:
            return self._device.timing(submission)
        except Exception as error:
            self.clock_fault = self.clock_fault or f"the device's clock could not be read: {error}"
            return None

    def fail(self, cause: str, error: BaseException | None = None) -> NoReturn:
        with suppress(Exception):
            while self._parts and self._device.has_run(self._parts[0].submission):
                self.confirmed_steps += self._parts.popleft().steps
        first = self._parts[0] if self._parts else None
        if unfinished := (first.submission, first.checkpoints) if first else self.uncommitted:
            passed = self._device.checkpoints_passed(unfinished[0])
            self.confirmed_steps += [0, *unfinished[1]][: passed + 1][-1]
        self._parts.clear()
        self.batches.clear()
        self.queued_steps, last = 0, self.confirmed_steps
        known = (
            f"the last step known to have run is {last}" if last else "no step is known to have run"
        )
        self.lost = LostWorkError(f"{cause}: {known}", last)
        raise self.lost from error

    def _retire(self, part: _Part, timing: Timing | None) -> None:
        batch, now = part.batch, self._now()
        began = max(self._free_at, part.reached)
        held_ns, busy_ns = timing or (now - began, None)
        self._held_ns += held_ns
        self._free_at = min(now, max(began + held_ns, part.seen_running))
        # Other work on the queue may have put this part back, but that delay is not ours.
        delay_ns = min(self._free_at - part.committed, self._held_ns - part.held_before)
        batch.delay_ns = max(batch.delay_ns, delay_ns)
        batch.held_ns += held_ns
        batch.busy_ns = (
            None if busy_ns is None or batch.busy_ns is None else batch.busy_ns + busy_ns
        )
        batch.by_device_clock &= timing is not None
        batch.parts_in_flight -= 1
        self.confirmed_steps += part.steps
        self.queued_steps -= part.steps
        self._finish_if_whole(batch)

    def _finish_if_whole(self, batch: Batch) -> None:
        if batch.is_sealed and not batch.parts_in_flight:
            self.batches.popleft()
            if batch.steps:
                self.by_device_clock = batch.by_device_clock
                self._on_finished(batch)

    def _forecast(self, parts: int, step_ns: float) -> int:
        """When the oldest `parts` parts will have ended."""
        end = self._free_at
        for part, _ in zip(self._parts, range(parts), strict=False):
            end = max(max(end, part.reached) + round(part.steps * step_ns), part.committed)
        return end

    def runs_dry_at(self, step_ns: float) -> int:
        return self._forecast(len(self._parts), step_ns)

    def _is_short(self, step_ns: float) -> bool:
        return self.queued_steps * step_ns < _LONGEST_PAUSE_NS

    def _wait_asleep(self, part: _Part) -> None:
        try:
            if not self._device.is_done(part.submission):
                self._device.wait(part.submission)
                part.seen_running = self._now()
        except Exception as error:
            self.fail(f"the device was lost ({error})", error)
        self.poll()

    def wait(
        self, parts: int, step_ns: float, deadline: float, gives_up: Callable[[], bool]
    ) -> None:
        """Sleeps until the oldest `parts` parts have run, holding up no other thread."""
        behind, began = len(self._parts) - parts, self._now()
        if self._device.waits_asleep and deadline == inf and self._is_short(step_ns):
            self._wait_asleep(self._parts[parts - 1])
            return
        expected = max(0, self._forecast(parts, step_ns) - began)
        keen = not (behind and self.by_device_clock)
        share = _FIRST_LOOK if self.by_device_clock else _FIRST_LOOK_WITHOUT_A_CLOCK
        first_look = began + share * expected
        while len(self._parts) > behind and (now := self._now()) < deadline and not gives_up():
            poll = (_KEEN_POLL if keen else _LAZY_POLL) * max(expected, now - began)
            pause = min(first_look - now if now < first_look else poll, deadline - now)
            self._device.pause(round(min(max(pause, _SHORTEST_PAUSE_NS), _LONGEST_PAUSE_NS)))
            self.poll()
