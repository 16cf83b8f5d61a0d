"""For a `watch` with no marks: keeps what `run` would, until a first mark makes that needless."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stepwatch.collect.decode import Delivery
from stepwatch.collect.finding import Host, by_framework, unmarked_measurement
from stepwatch.collect.host import frameworks
from stepwatch.collect.subscription import Subscription
from stepwatch.recording.history import History
from stepwatch.recording.measurement import BY_THE_CLOCK, Measurement
from stepwatch.recording.timeline import Column
from stepwatch.recording.window import Tick


class _Follower:
    """One source's history. Its counts begin with the loop, though `run`'s may be older."""

    def __init__(self, subscription: Subscription, shapes: bool) -> None:
        self.subscription, self.history = subscription, History(subscription.log().facts, shapes)
        self._before: Column = np.zeros(1, np.int64)
        self._waited = 0
        subscription.feed.guarded(partial(subscription.source.set_seeking, True), None)
        subscription.also_to = self._begin
        subscription.feed.pump()
        subscription.also_to = self._add
        self.history.ticks = [
            Tick(subscription.since or 0, self._waited, 0 * self._before, self._before[:0])
        ]

    def _begin(self, delivery: Delivery) -> None:
        for tick in delivery.ticks[-1:]:
            self._before, self._waited = tick.launches, tick.waited

    def _earlier(self, sites: Column) -> Column:
        return np.append(self._before, 0)[np.minimum(sites, len(self._before))]

    def _add(self, delivery: Delivery) -> None:
        captures, timed = [], delivery.launch_times.copy()
        for capture in delivery.captures:
            extra = capture.spans.extra
            extra = extra | {"ordinal": extra["ordinal"] - self._earlier(extra["site"])}
            window = max(capture.window, self.subscription.since or 0)
            captures.append(
                replace(capture, window=window, spans=replace(capture.spans, extra=extra))
            )
        ticks = [
            tick._replace(launches=tick.launches - self._earlier(np.arange(len(tick.launches))))
            for tick in delivery.ticks
        ]
        timed[:, 1] -= self._earlier(timed[:, 0])
        self.history.add(captures, ticks, timed)

    def leave(self) -> None:
        self.subscription.also_to = None
        self.subscription.feed.guarded(partial(self.subscription.source.set_seeking, False), None)


class Seeker:
    """The caller holds `feed.lock`."""

    def __init__(self, subscriptions: Sequence[Subscription], shapes: bool) -> None:
        self._followers = [_Follower(s, shapes) for s in subscriptions if not s.source.lower_bound]
        frameworks.follow_steps(self)

    def leave(self) -> None:
        frameworks.stop_following_steps(self)
        for each in self._followers:
            each.leave()

    def measurement(self, host: Host | None, has_ended: bool) -> Measurement | None:
        """That of the busiest source. None if no steps were found."""
        histories = [each.history for each in self._followers]
        for each in self._followers:
            each.history.totals.facts = replace(each.subscription.log().facts, ended=has_ended)
        histories.sort(key=lambda each: -sum(each.totals.observed.busy.values()))
        found = next(filter(None, (unmarked_measurement(each, host) for each in histories)), None)
        found = found or by_framework(None, host)
        return found if found and found.step_source != BY_THE_CLOCK else None
