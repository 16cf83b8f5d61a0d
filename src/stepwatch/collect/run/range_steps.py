"""The steps of a program whose step is an NVTX range."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from stepwatch.analysis.boundaries import end_of_wait
from stepwatch.analysis.unmarked import measurement_with, work_by_step
from stepwatch.collect.decode import Delivery
from stepwatch.recording.history import History
from stepwatch.recording.measurement import Measurement
from stepwatch.recording.steps import StepLog
from stepwatch.recording.tick_rows import TickRows
from stepwatch.recording.timeline import Column


class RangeSteps:
    """A step runs from the end of one range to the end of the next, so nothing falls between."""

    def __init__(self, history: History, first: Delivery) -> None:
        """`history` has been given `first`, in which the first range ended."""
        began, _, thread = first.steps[0].tolist()
        self._history, self._log = history, StepLog(began)
        self._rows = TickRows(history, self._log, thread)
        self._waiting: Column = np.empty(0, np.int64)
        self._add_steps(first)
        self._work = work_by_step(history, self._log)

    def _add_steps(self, delivery: Delivery) -> None:
        """A step waits for the tick after it, which has its waits and phases."""
        ends, ticks = np.sort(np.r_[self._waiting, delivery.steps[:, 1]]), self._history.ticks
        ready = int(ends.searchsorted(ticks[-1].time, "right")) if ticks else 0
        done = self._log.ends.steps[-1] + 1 + np.arange(ready)
        self._log.extend(ends[:ready], done, self._rows.at)
        self._waiting = ends[ready:]

    def add(self, delivery: Delivery) -> None:
        self._add_steps(delivery)
        for capture in delivery.captures:
            self._work.add(capture, self._log)

    def measurement(self, name: str) -> Measurement:
        """It ends when the device has run the last step's work."""
        last, segments = self._log.rows[-1], [each for each in self._work.segments if each.steps]
        is_recorded = bool(segments) and segments[-1].last == last.steps
        drained = (
            segments[-1].totals.ended
            if is_recorded
            else end_of_wait(last.time, self._history.ticks)
        )
        tail = max(0, drained - last.time)
        end = last._replace(time=last.time + tail, waited=last.waited + tail)
        found = measurement_with(self._history, self._log, copy(self._work), end)
        return replace(found, step_source=f"the NVTX range {name!r}")
