"""Device time from events alone, for when kernel records cannot be had.

The time between two events includes the time that the stream stood empty, so it is not execution
time. What events do know is when the device was certainly busy: from the moment an event is
recorded until the stream reaches it. That lower bound is all that this source reports.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from stepwatch.collect.devices import wire
from stepwatch.collect.devices.protocol import Clock, Mode, Source, Timing
from stepwatch.collect.devices.wire import Type
from stepwatch.locks import unless_stuck

_PROBE_EVERY_NS = 2_000_000
_MOST_PENDING, _CLOSE_PROBES = 256, 64
LATENCY_NS = 50_000  # a backlog this short may be only the time that recording takes
_DRIFT = 1.0001  # the device's clock may run this much faster than the host's
_NEGLIGIBLE_IDLE = 0.1


def timing_between_events(elapsed_ms: float, most_idle_ns: int) -> Timing:
    """A stream that reached the first event before the second was recorded may have stood empty
    for all the host's time between the two, which is `most_idle_ns`."""
    span = round(1e6 * elapsed_ms)
    return Timing(span, span if most_idle_ns <= _NEGLIGIBLE_IDLE * span else None)


class Events(Protocol):
    def record(self) -> Any:
        """An event on the loop's stream. None when that is unsafe now."""

    def device(self) -> tuple[int, str]:
        """The index and name of the device that events are recorded on."""

    def is_done(self, event: Any) -> bool: ...

    def elapsed_ms(self, earlier: Any, later: Any) -> float:
        """In float32, so only neighbours are ever subtracted."""

    def long_waits_ns(self) -> int:
        """How long this thread has been blocked on the device, less each call's latency."""


class _Probe(NamedTuple):
    event: Any
    time: int
    waited: int
    stream_was_busy: bool  # the probe before had not been reached when this one was recorded


class EventSource(Source):
    method = "events, which are right only while the stream never runs dry"
    lower_bound = True

    def __init__(
        self, backend: str, events: Events, now: Clock, needed: Callable[[], bool]
    ) -> None:
        self.backend, self._events, self._now, self._needed = backend, events, now, needed
        self._lock = threading.RLock()  # a signal handler may ask for a report
        self._writer = wire.Writer()
        self._probes: deque[_Probe] = deque()
        self._due = self._opened = self._device_time = self._cost = self._device = 0
        self._backlog = self._probes_made = 0
        self._unprobed_mark = False
        self._fence: Any = None

    def configure(self, mode: Mode, marked: int) -> None:
        """Probes follow marks, whatever the mode."""

    def mark(self, now: int, steps: int) -> bool:
        self._unprobed_mark = True
        if now >= self._due:
            self._due = now + _PROBE_EVERY_NS
            if self._needed() and len(self._probes) < _MOST_PENDING:
                self._probe(now)
            elif self._probes:
                with self._lock:
                    self._collect()
        # Probes are free while the stream is behind. Otherwise a few show as much as many would.
        latest = self._probes[-1] if self._probes else None
        return latest is not None and (latest.stream_was_busy or self._probes_made < _CLOSE_PROBES)

    def _probe(self, now: int) -> None:
        with self._lock:
            began, event = self._now(), self._events.record()
            self._unprobed_mark = False
            if event is None:
                return
            if not self._opened:
                self._opened = self._device_time = now
                self._device, name = self._events.device()
                self._writer.add(Type.DEVICE, device=self._device, text=name)
            busy = bool(self._probes) and not self._events.is_done(self._probes[-1].event)
            self._probes.append(_Probe(event, now, self._events.long_waits_ns(), busy))
            self._collect()
            self._cost, self._probes_made = self._cost + self._now() - began, self._probes_made + 1
            self._writer.add(Type.COST, end=self._cost)

    def _collect(self) -> None:
        events, probes = self._events, self._probes
        while len(probes) > 1 and events.is_done(probes[1].event):
            before, probe = probes.popleft(), probes[0]
            span = round(1e6 * events.elapsed_ms(before.event, probe.event))
            # How far the stream is behind the host, given that it was never ahead.
            self._backlog = max(
                0, self._backlog + span - round((probe.time - before.time) * _DRIFT)
            )
            proven = max(self._backlog - LATENCY_NS, probe.waited - before.waited)
            certain = max(0, span if probe.stream_was_busy else min(span, proven))
            end = self._device_time = self._device_time + max(0, span)
            self._writer.add(
                Type.SPAN, time=before.time, start=end - certain, end=end, device=self._device
            )
            self._writer.add(Type.COVERED, start=self._opened, time=probe.time)

    def drain(self) -> bool:
        if self._probes and self._unprobed_mark and len(self._probes) < _MOST_PENDING:
            self._probe(self._now())
        with self._lock:
            # Between windows nothing else knows whether the stream has run dry.
            self._fence = self._fence or self._events.record()
            if self._fence and not self._events.is_done(self._fence):
                return False
            self._fence = None
            self._collect()
            return len(self._probes) <= 1

    def take(self) -> bytes:
        with unless_stuck(self._lock) as held:
            return self._writer.take() if held else b""

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def stop(self) -> None:
        with self._lock:
            self._probes.clear()
