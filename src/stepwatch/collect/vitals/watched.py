"""The gauges of a process that watches itself."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from stepwatch.collect import feed
from stepwatch.collect.subscription import Subscription
from stepwatch.collect.vitals import nvml
from stepwatch.collect.vitals.allocator import ALLOCATOR
from stepwatch.collect.vitals.monitor import Monitor, gpus_at_work
from stepwatch.log import debug

_RAREST_SECONDS = 2
_SPACING = 1 / 3  # of the run so far, since each reading takes the GIL from the loop


class OwnVitals:
    """Every call holds `feed.lock`."""

    def __init__(self, may_use_cuda: bool) -> None:
        if may_use_cuda:
            nvml.library()  # its import would hold the loop up
        self._monitor, self._pid = Monitor(), os.getpid()
        self.log = self._monitor.logs[self._pid]
        self._began = self._due = time.monotonic()

    def take_turn(self, subscriptions: Sequence[Subscription]) -> float:
        """Returns the seconds between readings."""
        now = time.monotonic()
        seconds = min(_RAREST_SECONDS, max(feed.TURN_SECONDS, _SPACING * (now - self._began)))
        if now >= self._due:
            self._due = now + 0.9 * seconds
            self.read(subscriptions)
            ALLOCATOR.take_turn()
        return seconds

    def close(self, subscriptions: Sequence[Subscription]) -> None:
        self.read(subscriptions)
        ALLOCATOR.close()

    def read(self, subscriptions: Sequence[Subscription]) -> None:
        try:
            gpus = {n: uuid for s in subscriptions for n, uuid in gpus_at_work(s.log()).items()}
            self._monitor.read({self._pid: gpus})
        except Exception:
            debug("the gauges could not be read", exc_info=True)
