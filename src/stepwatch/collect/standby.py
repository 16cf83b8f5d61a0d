"""Keeps a profiler attached for a moment before and after a paced run."""

from __future__ import annotations

import time
from collections.abc import Sequence

from stepwatch.collect import feed
from stepwatch.collect.devices.protocol import Mode, Source

_SECONDS = 1


class Standby:
    """Attaching and detaching each hold up every thread's launches. Runs in a row share both."""

    def __init__(self, sources: Sequence[Source], mode: Mode) -> None:
        self._sources = [each for each in sources if each.attaches and mode > Mode.OFF]
        self._listener = feed.Listener(Mode.SAMPLED, on_delivery=lambda delivery: None)
        self._feeds: list[feed.Feed] = []
        self._until = 0.0

    def begin(self, only_if_attached: bool) -> None:
        with feed.lock:
            self._until = time.monotonic() + _SECONDS
            wanted = [s for s in self._sources if s.is_attached() or not only_if_attached]
            if wanted and not self._feeds:
                self._feeds = [feed.join(source, self._listener) for source in wanted]
                self._until = time.monotonic() + _SECONDS
                feed.collector.add(self._take_turn)

    def end(self) -> None:
        with feed.lock:
            feed.collector.remove(self._take_turn)
            while self._feeds:
                self._feeds.pop().leave(self._listener)

    def _take_turn(self) -> None:
        for each in self._feeds:
            each.pump(may_hold=True)
        if time.monotonic() > self._until or not any(s.is_attached() for s in self._sources):
            self.end()
