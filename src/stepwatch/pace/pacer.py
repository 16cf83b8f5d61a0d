"""One batch after another, on the calling thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from stepwatch.collect.devices.ceiling import Filler
from stepwatch.collect.devices.protocol import Device, Replayer, StepFunction
from stepwatch.collect.session import Session
from stepwatch.pace.batch_stats import BatchStats
from stepwatch.pace.controller import LONGEST_ENCODE_NS, Controller
from stepwatch.pace.flight import Batch, Flight
from stepwatch.pace.submitter import Order, Submitter

_BATCHES_IN_FLIGHT = 2
_SUBMISSIONS_IN_FLIGHT = 256  # with pacing off, the only bound


class Hook(NamedTuple):
    phase: str
    call: Callable[[range], object]


def _never() -> bool:
    return False


class Pacer:
    """`session` is set before the first batch."""

    session: Session

    def __init__(
        self,
        device: Device,
        step: StepFunction,
        controller: Controller,
        hook: Hook | None = None,
        replayer: Replayer | None = None,
    ) -> None:
        self.device, self.controller, self.replayer = device, controller, replayer
        self._hook, self._now = hook, device.host_clock
        self.filler = Filler(device, step, replayer)
        self.filler.most_steps -= self.filler.most_steps % controller.multiple
        self.flight = Flight(device, self._take_in)
        self.stats = BatchStats(self._now())
        self.submitter = Submitter(device, self.filler, self.flight)
        self.notes: list[str] = []
        self.tell: Callable[[str], None] | None = None  # hears each of the `surprises` once
        self._told = 0
        self.is_in_hook = False  # it stays set if the hook raises
        self._unhooked: deque[range] = deque()

    def surprises(self) -> list[str]:
        """Where the steps do not run as the user asked or would expect."""
        refusal = self.replayer and self.replayer.refusal
        no_graph = [f"running without a graph: {refusal}"] if refusal else []
        return self.notes + no_graph + self.filler.warnings

    def _take_in(self, batch: Batch) -> None:
        self.controller.observe(batch.steps, batch.held_ns, batch.host_ns)
        self.stats.add(batch, self._now())
        if self._hook:
            self._unhooked.append(range(batch.first, batch.first + batch.steps))

    def advance(self, most_steps: float = inf, halted: Callable[[], bool] = _never) -> None:
        """Submits one batch when the queue has room for it, or less of one if `halted`."""

        def size() -> int:
            return int(min(most_steps, self.controller.size()))

        self._make_way(halted)
        # Where nothing reaches the queue before the commit, a batch is encoded while it waits.
        encodes_first = self.device.defers and self.flight.by_device_clock
        if not encodes_first:
            self._wait_for_room(size, halted)
        if not self.flight.by_device_clock:
            self._call_hook()  # or its time would pass for the next batch's
        if self.session.wants_empty_queue():
            self.drain()
            self.session.use_empty_queue()
        if not halted():
            steps = size()
            stretched = min(most_steps, self.controller.largest) if self._may_stretch(steps) else 0
            order = Order(steps, int(stretched), self._or_overlong(halted))
            self._submit_batch(order, encodes_first)

    def _or_overlong(self, halted: Callable[[], bool]) -> Callable[[], bool]:
        """An adaptive batch also ends when its steps turn out far slower on the host."""
        if self.controller.fixed:
            return halted
        until = self._now() + 2 * max(LONGEST_ENCODE_NS, self.controller.target_ns or 0)
        return lambda: halted() or self._now() > until

    def _may_stretch(self, steps: int) -> bool:
        """The timestamps of a stream that waits for the host show the host's time."""
        last, controller = self.stats.last, self.controller
        if not self.device.has_checkpoints or controller.fixed or not last:
            return False
        return last.busy_ns is None and controller.lead_ns(steps, steps) == inf

    def drain(self) -> None:
        """Returns when every batch has run and its hook has been called."""
        self.is_in_hook = False
        self._call_hook()
        while self.flight.batches:
            self._wait_for_oldest_batch()
            self._call_hook()

    def _make_way(self, halted: Callable[[], bool]) -> None:
        controller = self.controller
        may_pile_up = not self._hook and (controller.fixed or controller.target_ns is None)
        self._call_hook()
        while not may_pile_up and len(self.flight.batches) >= _BATCHES_IN_FLIGHT and not halted():
            self._wait_for_oldest_batch(gives_up=halted)
            self._call_hook()

    def _wait_for_room(self, size: Callable[[], int], halted: Callable[[], bool]) -> None:
        flight, controller = self.flight, self.controller
        while flight.batches and not halted():
            lead = controller.lead_ns(flight.queued_steps, size())
            if lead == inf:
                return
            is_last = lead and len(flight.batches) == 1
            deadline = flight.runs_dry_at(controller.safe_ns) - lead if is_last else inf
            if self._now() >= deadline:
                return
            self._wait_for_oldest_batch(deadline, halted)

    def _wait_for_oldest_batch(
        self, deadline: float = inf, gives_up: Callable[[], bool] = _never
    ) -> None:
        self._wait(self.flight.batches[0].parts_in_flight, deadline, gives_up)

    def _wait(
        self, parts: int, deadline: float = inf, gives_up: Callable[[], bool] = _never
    ) -> None:
        wait = partial(self.flight.wait, parts, self.controller.soonest_ns, deadline, gives_up)
        self.session.marks.count_as_wait(wait)

    def _call_hook(self) -> None:
        while self._hook and self._unhooked:
            marks, name = self.session.marks, self._hook.phase
            with marks.phase(name) or marks.add_phase(name):
                self.is_in_hook = True
                self._hook.call(self._unhooked.popleft())
                self.is_in_hook = False

    def _submit_batch(self, order: Order, waits_for_room: bool) -> None:
        batch = Batch(self.filler.steps)
        room = partial(self._wait_for_room, lambda: order.steps, _never) if waits_for_room else None
        try:
            while not batch.steps or (batch.steps < order.steps and not order.halted()):
                if len(self.flight) >= _SUBMISSIONS_IN_FLIGHT:
                    self._wait(1)
                self.submitter.submit(batch, order, None if batch.steps else room)
        finally:
            self.session.marks.step(batch.steps)
            self.flight.seal(batch)
        if self.replayer or self.notes or self.filler.warnings:
            self._tell_surprises()

    def _tell_surprises(self) -> None:
        for words in self.surprises()[self._told :]:
            self._told += 1
            if self.tell:
                self.tell(words)
