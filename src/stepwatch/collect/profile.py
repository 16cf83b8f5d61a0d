"""STEPWATCH_PROFILE: every kernel of the process, from the import of stepwatch on."""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Sequence

from stepwatch.analysis import kernel_table
from stepwatch.analysis.kernel_table import KernelTable
from stepwatch.collect import feed
from stepwatch.collect.devices import registry
from stepwatch.collect.devices.protocol import Mode, Source
from stepwatch.collect.subscription import Subscription, drain
from stepwatch.recording.work import WorkLog
from stepwatch.report import terminal

_TIMEOUT_NS, _TIMEOUT_AT_EXIT_NS = 60_000_000_000, 5_000_000_000


class Profile:
    def __init__(self, sources: Sequence[Source], shapes: bool) -> None:
        self._shapes, self._pid = shapes, os.getpid()
        self._subscriptions = [
            Subscription(each, Mode.EXACT, False, shapes, WorkLog.add) for each in sources
        ]
        self._unfinished = False
        self.reset()
        feed.collector.add(self._pump)

    def _pump(self) -> None:
        for each in self._subscriptions:
            each.feed.pump()

    def reset(self) -> None:
        for each in self._subscriptions:
            each.begin(time.perf_counter_ns())

    def table(self, timeout_ns: int = _TIMEOUT_NS) -> KernelTable:
        finished = drain(
            self._subscriptions, time.perf_counter_ns, lambda ns: time.sleep(ns / 1e9), timeout_ns
        )
        self._unfinished = not finished
        with feed.lock:
            logs = [each.log() for each in self._subscriptions]
            tallies = [item for log in logs for item in log.tallies(log.observed).items()]
        return kernel_table.table_of(
            tallies,
            self._shapes,
            untimed=kernel_table.count_untimed(tallies),
            dropped=sum(log.facts.dropped for log in logs),
        )

    def print_table(self) -> None:
        if os.getpid() != self._pid:
            return
        table = self.table(_TIMEOUT_AT_EXIT_NS)
        if table.kernels or table.transfers:
            terminal.show(terminal.text("stepwatch: every kernel of this process", "bold"))
            terminal.show(terminal.kernel_table(table, most_rows=None))
        else:
            terminal.show(terminal.text("stepwatch: no kernel was recorded"))
        notes = [note for each in self._subscriptions for note in each.log().facts.notes]
        for note in notes + (
            ["work that was still queued is left out"] if self._unfinished else []
        ):
            terminal.show(terminal.warning(note))


def start_profile(setting: str) -> Profile | None:
    if setting not in ("1", "shapes"):
        problem = f"STEPWATCH_PROFILE must be 0, 1 or shapes, not {setting!r}, so it is off"
        terminal.show(terminal.warning(problem))
        return None
    profile = Profile(
        [each for each in registry.sources() if not each.lower_bound], setting == "shapes"
    )
    atexit.register(profile.print_table)
    return profile
