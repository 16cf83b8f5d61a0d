"""Opens, fills and commits one part of a batch, and loses no step when that goes wrong."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple, NoReturn

from stepwatch.collect.devices.ceiling import Filler
from stepwatch.collect.devices.protocol import Device, Submission
from stepwatch.errors import LostWorkError
from stepwatch.pace.controller import LONGEST_ENCODE_NS
from stepwatch.pace.flight import Batch, Flight

_CHECKPOINTS_PER_PART = 31


class Order(NamedTuple):
    steps: int
    stretched: int  # the batch may go on to this many, for as long as the device keeps up
    halted: Callable[[], bool]


class _OpenPart(NamedTuple):
    submission: Submission
    batch: Batch
    first: int
    opened: int
    checkpoints: list[int]


class Submitter:
    def __init__(self, device: Device, filler: Filler, flight: Flight) -> None:
        self._device, self._filler, self._flight = device, filler, flight
        self._now = device.host_clock

    def submit(self, batch: Batch, order: Order, wait_for_room: Callable[[], None] | None) -> None:
        """Adds one part to `batch`. `wait_for_room` is called between encoding and committing."""
        device, flight = self._device, self._flight
        opened = self._now()
        try:
            part = _OpenPart(device.open(), batch, self._filler.steps, opened, [])
        except Exception as error:
            self._give_up(error)
        try:
            self._filler.fill(part.submission, order.steps - batch.steps)
            if device.has_checkpoints:
                self._fill_past_checkpoints(part, order)
        except BaseException as error:
            self._save_earlier_steps(part, error)
            raise
        batch.host_ns += self._now() - opened
        try:
            if wait_for_room:
                wait_for_room()
            self._commit(part)
        except LostWorkError:
            device.abandon(part.submission)
            raise
        except Exception as error:
            self._give_up(error)
        flight.poll()

    def _fill_past_checkpoints(self, part: _OpenPart, order: Order) -> None:
        """On a stream, timestamps cost a launch-bound loop more than fences, so they are rarer."""
        device, filler = self._device, self._filler
        while len(part.checkpoints) < _CHECKPOINTS_PER_PART and not order.halted():
            done = filler.steps - part.batch.first
            more = order.steps - done
            if more <= 0 and done < order.stretched and self._keeps_up(part):
                more = min(order.steps, order.stretched - done)
            if more <= 0:
                return
            device.checkpoint(part.submission)
            part.checkpoints.append(filler.steps - part.first)
            filler.fill(part.submission, more)

    def _keeps_up(self, part: _OpenPart) -> bool:
        """Whether the stream holds nothing of ours but the submission just made."""
        if self._now() - part.opened > LONGEST_ENCODE_NS / 2:
            return False
        if part.checkpoints:
            return self._device.checkpoints_passed(part.submission) == len(part.checkpoints)
        return self._flight.has_all_run()

    def _commit(self, part: _OpenPart) -> None:
        submission, batch, first, opened, checkpoints = part
        try:
            self._device.commit(submission)
        except Exception:
            self._flight.uncommitted = (submission, checkpoints)
            raise
        self._flight.add(submission, batch, self._filler.steps - first, opened, checkpoints)
        batch.submissions += 1 + len(checkpoints)

    def _save_earlier_steps(self, part: _OpenPart, failure: BaseException) -> None:
        """A step has raised. Those before it have been called, so they must run."""
        if self._device.defers and self._filler.steps == part.first:
            self._device.abandon(part.submission)
            self._check_device(part, failure)
            return
        try:
            self._commit(part)
        except Exception as error:
            try:
                self._give_up(error)
            except LostWorkError as lost:
                if not self._device.defers:
                    raise lost from failure
                # The step left its encoder unfit to submit, so its own error is the news.
                failure.add_note(f"stepwatch: {lost}")
                return
        failure.add_note(f"stepwatch: what step {self._filler.steps + 1} had recorded still runs")

    def _check_device(self, part: _OpenPart, failure: BaseException) -> None:
        """The step may have failed because the device is lost. An empty submission tells."""
        try:
            self._commit(part._replace(submission=self._device.open()))
        except Exception as error:
            error.__cause__ = failure
            self._give_up(error)

    def _give_up(self, error: Exception) -> NoReturn:
        if len(self._flight):
            self._flight.wait(len(self._flight), 0, inf, lambda: False)
        self._flight.fail(f"a submission failed ({str(error).strip()})", error)
