"""One reader's share of a source: its work from the moment that the reader joined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepwatch.collect import feed
from stepwatch.collect.decode import Delivery
from stepwatch.collect.devices.protocol import Clock, Mode, Source
from stepwatch.recording.window import Capture, last_launch
from stepwatch.recording.work import WorkLog

_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 50_000, 1_000_000
_LOOK_AHEAD_AFTER_NS = 5_000_000


class Subscription:
    """Logs one source's work since `since`. `add` puts a capture into the log."""

    def __init__(
        self,
        source: Source,
        mode: Mode,
        marked: bool,
        shapes: bool,
        add: Callable[[WorkLog, Capture], None],
    ) -> None:
        self.source, self._shapes, self._add = source, shapes, add
        self.since: int | None = None
        self.last_launch, self.launches = "", 0
        self.also_to: Callable[[Delivery], None] | None = None
        self._listener = feed.Listener(mode, marked, on_delivery=self._on_delivery)
        self.feed = feed.join(source, self._listener)

    def begin(self, since: int) -> None:
        """Starts the log afresh."""
        with feed.lock:
            self.since = since
            facts = self.feed.decoder.facts
            self._before = replace(facts, launches=facts.launches.copy())
            self._log = WorkLog(self._before, self._shapes)

    def _on_delivery(self, delivery: Delivery) -> None:
        if self.since is None:
            return
        captures = [
            each if each.window >= self.since else each.between(self.since, each.until)
            for each in delivery.captures
        ]
        for capture in captures:
            self._add(self._log, capture)
        self.last_launch = last_launch(delivery.captures) or self.last_launch
        self.launches = int(delivery.ticks[-1].launches.sum()) if delivery.ticks else self.launches
        if self.also_to:
            self.also_to(replace(delivery, captures=captures))

    def covered_until(self) -> int:
        return self._log.until

    def log(self) -> WorkLog:
        now, before = self.feed.decoder.facts, self._before
        self._log.facts = replace(
            now,
            notes=[*now.notes, *filter(None, [self.feed.failure])],
            failed=self.feed.failure is not None,
            launches={name: n - before.launches.get(name, 0) for name, n in now.launches.items()},
            dropped=now.dropped - before.dropped,
            stall_ns=now.stall_ns - before.stall_ns,
            recording_ns=now.recording_ns - before.recording_ns,
        )
        return self._log

    def leave(self) -> None:
        self.feed.leave(self._listener)


def drain(
    subscriptions: Sequence[Subscription],
    now: Clock,
    pause: Callable[[int], None],
    timeout_ns: float,
    hurry: bool = False,
) -> bool:
    """Waits for the work launched so far, and says whether it finished.

    Work may be waiting for something that the program does later, so this gives up once none has
    finished for `timeout_ns` or, in a `hurry`, after that long in all.
    """
    began = progressed = now()
    waiting, covered = list(subscriptions), 0
    while True:
        waiting = [each for each in waiting if not each.feed.drain()]
        if waiting and now() - began > _LOOK_AHEAD_AFTER_NS:
            # Another thread may go on launching, so the device need not ever be idle.
            for each in waiting:
                each.feed.pump()
            waiting = [each for each in waiting if each.covered_until() < began]
            before, covered = covered, sum(each.covered_until() for each in waiting)
            progressed = progressed if hurry or covered == before else now()
        if not waiting or now() - progressed > timeout_ns:
            break
        pause(min(_SHORTEST_PAUSE_NS + (now() - began) // 200, _LONGEST_PAUSE_NS))
    for each in subscriptions:
        each.feed.pump()
    return not waiting
