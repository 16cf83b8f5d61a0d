"""The stack sampler's stream, shared among the loops that are watched in this process."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from stepwatch.collect import feed
from stepwatch.collect.host.decode import HostDecoder
from stepwatch.collect.host.stack_sampler import StackSampler
from stepwatch.log import debug
from stepwatch.recording.host_log import HostLog

T = TypeVar("T")
_decoders: dict[int, HostDecoder] = {}  # by process, since a forked child has its own stream
_imported = time.time()
_LONGEST_HOLD_SECONDS = 3


def _process_began() -> float:
    with suppress(OSError):
        return min(_imported, os.stat("/proc/self/task").st_mtime)
    return _imported


class HostReader:
    """The caller of `pump` holds `feed.lock`."""

    def __init__(self, sampler: StackSampler) -> None:
        self.sampler, self.log, self._pid = sampler, HostLog(), os.getpid()
        self.failure, self._held_until = "", 0.0
        with feed.lock:
            if self._pid not in _decoders:
                _decoders[self._pid] = HostDecoder(_process_began())
                sampler.open()
            self.decoder = _decoders[self._pid]
            self.pump()
            self.decoder.logs.append(self.log)
        sampler.start()

    def pump(self, may_hold: bool = False) -> None:
        """`may_hold`: the records can wait, since each decoding costs much the same."""
        if may_hold and time.monotonic() < self._held_until:
            return
        self._held_until = time.monotonic() + _LONGEST_HOLD_SECONDS
        if _decoders.get(os.getpid()) is self.decoder:
            data = self.sampler.take()
            self.guarded(lambda: self.decoder.take_in(data))

    def guarded(self, action: Callable[[], T]) -> T | None:
        """A fault here costs the lines, and not the rest of the measurement."""
        try:
            return None if self.failure else action()
        except Exception as error:
            self.failure = f"reading stacks stopped: {type(error).__name__}: {error}"
            debug("%s", self.failure, exc_info=True)
            return None

    def leave(self) -> None:
        with feed.lock:
            self.decoder.logs = [each for each in self.decoder.logs if each is not self.log]
            if not self.decoder.logs and _decoders.get(os.getpid()) is self.decoder:
                del _decoders[self._pid]
                self.sampler.close()
