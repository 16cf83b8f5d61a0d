"""The steps of a program whose step is an NVTX range."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.analysis.steps.unmarked import end_of_work, marked_measurement, work_by_step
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
        self._history, self._log = history, StepLog(int(first.steps[0, 0]))
        self._name = first.step_range
        self._rows = TickRows(history, self._log)
        self._waiting: Column = np.empty(0, np.int64)
        self._add_steps(first)
        self._work = work_by_step(history, self._log)

    def _add_steps(self, delivery: Delivery) -> None:
        """A step waits for the tick after it, which has its waits and phases."""
        ends, ticks = np.sort(np.r_[self._waiting, delivery.steps[:, 1]]), self._history.ticks
        self._rows.threads.update(np.unique(delivery.steps[:, 2]).tolist())
        ready = int(ends.searchsorted(ticks[-1].time, "right")) if ticks else 0
        done = self._log.ends.steps[-1] + 1 + np.arange(ready)
        self._log.extend(ends[:ready], done, self._rows.at)
        self._waiting = ends[ready:]

    def add(self, delivery: Delivery) -> None:
        self._add_steps(delivery)
        for capture in delivery.captures:
            self._work.add(capture, self._log)

    def measurement(self) -> Measurement:
        end = end_of_work(self._history, self._log, self._work)
        found = marked_measurement(self._history, self._log, self._work, end)
        return replace(found, step_source=f"the NVTX range {self._name!r}")
