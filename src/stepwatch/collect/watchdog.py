"""Looks for a hang in a watched loop, from the collector's thread."""

from __future__ import annotations

import os
import time

import numpy as np

from stepwatch.collect.hangs import Process, patience_ns, report_hang
from stepwatch.collect.run.settings import SPOOL
from stepwatch.collect.session import Session
from stepwatch.recording.liveness import Progress

_GRACE_NS = 2 * 10**9  # after which the stack sampler, which needs no GIL, reports instead


class Watchdog:
    def __init__(self, session: Session, given_ns: int | None) -> None:
        self._session, self._given_ns = session, given_ns
        self._reports = bool(given_ns) or SPOOL not in os.environ  # `run` sees every rank
        self._steps, self._turned = 0, time.perf_counter_ns()
        self._progress = Progress()
        self.seconds = min(1, max(0.1, (given_ns or 4e9) / 4e9))
        if given_ns:
            self._progressed(self._turned)

    def _progressed(self, now: int) -> None:
        self._progress.add(np.array([now]))
        if host := self._session.host:
            patience = patience_ns(self._progress, self._given_ns) + _GRACE_NS
            host.sampler.progress(patience if self._reports else 0)

    def _steps_so_far(self) -> int:
        session = self._session
        steps = session.marks.steps() + (session.host.decoder.marks if session.host else 0)
        return steps or -session.launches()

    def take_turn(self) -> None:
        host, now = self._session.host, time.perf_counter_ns()
        if host and self._steps_so_far() == self._steps:
            host.pump()
        steps = self._steps_so_far()
        was_held_up, self._turned = now - self._turned > _GRACE_NS + 1e9, now
        if steps != self._steps or (was_held_up and self._progress.last):
            self._steps = steps
            self._progressed(now)
        elif self._reports and self._progress.last:
            stacks = (host.decoder, host.log) if host else None
            process = Process("", False, self._progress, stacks, 0, self._session.last_launch())
            if host:
                host.sampler.postpone(_GRACE_NS + 10**9)
            if process.is_hung(now, self._given_ns):
                report_hang([process._replace(gpu_share=self._session.gpu_share())], now)
                self._progress.last = 0  # once, until it has stepped again
                if host:
                    host.sampler.postpone(0)

    def close(self) -> None:
        if host := self._session.host:
            host.sampler.loop_ended()
