"""What finished batches add up to: live figures, and totals for the report."""

from __future__ import annotations

from collections import Counter

from stepwatch.pace.flight import Batch
from stepwatch.recording.histogram import bucket_of

_RATE_PERIOD_NS = 250_000_000
_SMOOTHING = 0.25


class BatchStats:
    def __init__(self, now: int) -> None:
        self.last: Batch | None = None
        self.steps_per_second = 0.0
        self.busy_ns_per_step: float | None = None
        self.restart_rate(now)
        self.restart_totals()

    def restart_rate(self, now: int) -> None:
        self._period_began, self._period_steps, self._rate_is_young = now, 0, True

    def restart_totals(self) -> None:
        self.submissions = self.steps = self.clocked_steps = self.timed_steps = 0
        self.busy_ns = self.worst_delay_ns = 0
        self.delays: Counter[int] = Counter()

    def add(self, batch: Batch, now: int) -> None:
        self.last = batch
        self.steps += batch.steps
        self.submissions += batch.submissions
        self.clocked_steps += batch.steps * batch.by_device_clock
        self.delays[bucket_of(batch.delay_ns)] += 1
        self.worst_delay_ns = max(self.worst_delay_ns, batch.delay_ns)
        self._add_busy_time(batch)
        self._period_steps += batch.steps
        elapsed = max(1, now - self._period_began)
        if self._rate_is_young or elapsed >= _RATE_PERIOD_NS:
            self.steps_per_second = 1e9 * self._period_steps / elapsed
        if elapsed >= _RATE_PERIOD_NS:
            self._period_began, self._period_steps, self._rate_is_young = now, 0, False

    def _add_busy_time(self, batch: Batch) -> None:
        if batch.busy_ns is None:
            self.busy_ns_per_step = None
            return
        self.busy_ns += batch.busy_ns
        self.timed_steps += batch.steps
        latest = batch.busy_ns / batch.steps
        smoothed = self.busy_ns_per_step or latest
        is_alike = smoothed / 2 < latest < smoothed * 2
        self.busy_ns_per_step = smoothed + _SMOOTHING * (latest - smoothed) if is_alike else latest
