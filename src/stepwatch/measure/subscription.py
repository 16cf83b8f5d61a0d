"""One reader's share of a source: its work from the moment that the reader joined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepwatch.devices.protocol import Clock, Mode, Source
from stepwatch.measure import feed
from stepwatch.measure.decode import Delivery
from stepwatch.timeline.capture import Capture, SourceFacts
from stepwatch.timeline.work import WorkLog

_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 50_000, 1_000_000
_LOOK_AHEAD_AFTER_NS = 5_000_000


class Subscription:
    """Logs one source's work since `since`. `add` puts a capture into the log."""

    def __init__(
        self, source: Source, mode: Mode, marked: bool, add: Callable[[WorkLog, Capture], None]
    ) -> None:
        self.source, self._add = source, add
        self.since: int | None = None
        self._listener = feed.Listener(mode, marked, on_delivery=self._on_delivery)
        self.feed = feed.join(source, self._listener)

    def begin(self, since: int) -> None:
        """Starts the log afresh."""
        with feed.lock:
            self.since = since
            self._before = replace(self.feed.decoder.facts)
            self._log = WorkLog(self._before)

    def _on_delivery(self, delivery: Delivery) -> None:
        if self.since is None:
            return
        for capture in delivery.captures:
            first = int(capture.spans.extra["launched"].searchsorted(self.since))
            self._add(self._log, replace(capture, spans=capture.spans.select(slice(first, None))))

    def covers(self, time: int) -> bool:
        return self._log.until >= time

    def log(self) -> WorkLog:
        now, before = self.feed.decoder.facts, self._before
        self._log.facts = SourceFacts(
            now.backend,
            now.method,
            now.lower_bound,
            now.devices,
            [*now.notes, *filter(None, [self.feed.failure])],
            now.dropped - before.dropped,
            now.stall_ns - before.stall_ns,
            now.recording_ns - before.recording_ns,
        )
        return self._log

    def leave(self) -> None:
        self.feed.leave(self._listener)


def drain(
    subscriptions: Sequence[Subscription],
    now: Clock,
    pause: Callable[[int], None],
    patience_ns: int,
) -> tuple[int, bool]:
    """Waits for the work launched so far. Returns how long the device took, and if it finished.

    It gives up after `patience_ns`, which is long enough only for work that will end.
    """
    began = last_busy = now()
    waiting = list(subscriptions)
    while True:
        waiting = [each for each in waiting if not each.feed.drain()]
        if waiting and now() - began > _LOOK_AHEAD_AFTER_NS:
            # Another thread may go on launching, so the device need not ever be idle.
            for each in waiting:
                each.feed.pump()
            waiting = [each for each in waiting if not each.covers(began)]
        if not waiting or now() - began > patience_ns:
            break
        pause(min(_SHORTEST_PAUSE_NS + (now() - began) // 200, _LONGEST_PAUSE_NS))
        last_busy = now()
    for each in subscriptions:
        each.feed.pump()
    return last_busy - began, not waiting
