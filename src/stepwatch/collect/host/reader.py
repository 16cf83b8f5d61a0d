"""The stack sampler's stream, shared among the loops that are watched in this process."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from stepwatch.collect import feed
from stepwatch.collect.host.decode import HostDecoder
from stepwatch.collect.host.stack_sampler import StackSampler
from stepwatch.recording.host_log import HostLog

_decoders: dict[int, HostDecoder] = {}  # by process, since a forked child has its own stream
_imported = time.time()


def _process_began() -> float:
    with suppress(OSError):
        return min(_imported, os.stat("/proc/self/task").st_mtime)
    return _imported


class HostReader:
    """The caller of `pump` holds `feed.lock`."""

    def __init__(self, sampler: StackSampler) -> None:
        self.sampler, self.log, self._pid = sampler, HostLog(), os.getpid()
        with feed.lock:
            if self._pid not in _decoders:
                _decoders[self._pid] = HostDecoder(_process_began())
                sampler.open()
            self.decoder = _decoders[self._pid]
            self.pump()
            self.decoder.logs.append(self.log)
        sampler.start()

    def pump(self) -> None:
        if _decoders.get(os.getpid()) is self.decoder:
            self.decoder.take_in(self.sampler.take())

    def leave(self) -> None:
        with feed.lock:
            self.decoder.logs = [each for each in self.decoder.logs if each is not self.log]
            if not self.decoder.logs and _decoders.get(os.getpid()) is self.decoder:
                del _decoders[self._pid]
                self.sampler.close()
