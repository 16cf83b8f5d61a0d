"""Looks for a hang in the processes under `run`."""

from __future__ import annotations

import os
import time
from collections import defaultdict

import numpy as np

from stepwatch.collect.hangs import Process, report_hang
from stepwatch.collect.run.spool import Spool, Stream
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.liveness import Progress

_LOOK_EVERY_NS, _WAS_STOPPED_NS = 250_000_000, 5 * 10**9


class _Launches:
    """They stand for steps where nothing marks any."""

    def __init__(self) -> None:
        self.progress, self._count = Progress(), 0

    def follow(self, streams: list[Stream]) -> None:
        ticks = [each.history.ticks[-1] for each in streams if each.history.ticks]
        if (count := sum(int(tick.launches.sum()) for tick in ticks)) != self._count:
            self._count = count
            self.progress.add(np.array([max(tick.time for tick in ticks)]))


class Watchdog:
    def __init__(self, spool: Spool, given_ns: int | None) -> None:
        self._spool, self._given_ns = spool, given_ns
        self._launches = defaultdict[int, _Launches](_Launches)
        self._looked = time.perf_counter_ns()
        self._told = self._resumed = 0

    def _process(self, pid: int) -> Process | None:
        streams = [each for each in self._spool.streams.values() if each.pid == pid]
        host, launches = self._spool.host_of(pid), self._launches[pid]
        if not os.path.exists(f"/proc/{pid}") or (host and host[0].ended):
            del self._launches[pid]
            return None
        launches.follow(streams)
        progress = host[0].progress if host and host[0].progress.count else launches.progress
        rank = host[0].rank if host else next((each.facts.rank for each in streams), None)
        name = next((each.last_launch for each in streams), "")
        label = f"rank {rank}" if rank else f"process {pid}"
        share = self._spool.monitor.logs[pid].latest(Gauge.OWN_SHARE)
        return Process(label, bool(rank), progress, host, launches.progress.last, name, share)

    def take_turn(self) -> None:
        now, spool = time.perf_counter_ns(), self._spool
        if now - self._looked < _LOOK_EVERY_NS:
            return
        self._resumed = now if now - self._looked > _WAS_STOPPED_NS else self._resumed
        self._looked = now
        pids = {each.pid for each in spool.streams.values()} | {h.pid for h in spool.hosts.values()}
        processes = [p for pid in sorted(pids) if (p := self._process(pid)) and p.progress.last]
        if now - self._resumed < _WAS_STOPPED_NS:
            return
        hung = [
            p for p in processes if p.progress.last > self._told and p.is_hung(now, self._given_ns)
        ]
        if hung:
            is_a_job = any(each.is_a_rank for each in hung)
            report_hang([p for p in processes if p.is_a_rank] if is_a_job else hung, now)
            self._told = now  # once, until it has stepped again
