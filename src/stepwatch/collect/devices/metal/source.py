"""Turns the times of Metal's command buffers into records of their launches."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from stepwatch.collect.devices import wire
from stepwatch.collect.devices.clock import UNTIMED, DeviceClock
from stepwatch.collect.devices.recorder import Launch, Recorder, harmless

COMPLETED, FAILED = 4, 5
_UNSEEN = "Metal work is seen only through w.batch or Loop, with device= set to the command queue"


def autorelease_pool() -> AbstractContextManager[object]:
    """Without one, a thread keeps every command buffer and encoder that it has ever made."""
    pool: Any = getattr(sys.modules.get("objc"), "autorelease_pool", nullcontext)
    return pool()  # type: ignore[no-any-return]


def failure_of(buffer: Any) -> str:
    error = buffer.error()
    return str(error.localizedDescription()) if error else "Metal gave no reason"


def timestamps_ns(buffer: Any) -> tuple[int, int]:
    return round(1e9 * buffer.GPUStartTime()), round(1e9 * buffer.GPUEndTime())


class Part:
    """One real command buffer. A launch outside a window is None: it still takes its share."""

    def __init__(self, buffer: Any, device: int) -> None:
        self.buffer, self.device = buffer, device
        self.launches: list[Launch | None] = []
        self.first_recorded: int | None = None


class MetalSource(Recorder):
    backend = "metal"
    method = "Metal command buffer times"

    def __init__(self) -> None:
        super().__init__()
        self._clock = DeviceClock(1.0)
        self._parts: list[Part] = []  # with recorded launches, committed or not
        self.last_committed: Any = None

    @harmless
    def add(self, part: Part, name: str, grid: Sequence[int], kind: int = wire.KERNEL) -> None:
        if self._mode is None:
            return
        site, launch = self.site(name, kind), None
        site.launches += 1
        if self.recording:
            launch = self.launch(site, self.now(), grid)
            if part.first_recorded is None:
                with self.lock:
                    part.first_recorded = launch.time
                    self._parts.append(part)
        part.launches.append(launch)
        self.counted(site)

    def forget(self, part: Part) -> None:
        with self.lock, suppress(ValueError):
            self._parts.remove(part)

    def collect(self, draining: bool) -> int | None:
        parts, self._parts = self._parts, []
        with autorelease_pool():
            for part in parts:
                if (status := part.buffer.status()) < COMPLETED:
                    self._parts.append(part)
                    continue
                span = self._clock.convert(*timestamps_ns(part.buffer), part.first_recorded or 0)
                if status == FAILED:
                    span = UNTIMED
                    self.note(f"a command buffer failed ({failure_of(part.buffer)})")
                self.emit_shared(part.launches, span, part.device)
        return min((part.first_recorded or 0 for part in self._parts), default=None)

    def drain(self) -> bool:
        if not self._used and "Metal" in sys.modules:
            self.note(_UNSEEN)
        last = self.last_committed  # between windows, the only sign of queued work
        return super().drain() and (last is None or last.status() >= COMPLETED)

    def stop(self) -> None:
        super().stop()
        self._parts, self.last_committed = [], None


SOURCE = MetalSource()
