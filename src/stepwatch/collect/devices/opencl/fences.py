"""A submission's fence and timing on an OpenCL queue."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from stepwatch.collect.devices.clock import DeviceClock
from stepwatch.collect.devices.opencl.source import END, QUEUED, SOURCE, START, STATUS
from stepwatch.collect.devices.protocol import Timing

_OUT_OF_ORDER = 1
_NUMBER = b"\x01\x02\x03\x04"


class Readback:
    """Has the device copy a number from its own memory to the host's, behind the work."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._is_out_of_order = bool(queue.properties & _OUT_OF_ORDER)

    @cached_property
    def _tools(self) -> tuple[Any, Callable[..., Any]]:
        cl = sys.modules["pyopencl"]
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        number = cl.Buffer(self._queue.context, flags, hostbuf=_NUMBER)
        return number, SOURCE.patches.original(cl._cl, "_enqueue_read_buffer")

    def enqueue(self, answer: bytearray) -> Any:
        number, read = self._tools
        if self._is_out_of_order:
            sys.modules["pyopencl"].enqueue_barrier(self._queue)
        return read(self._queue, number, answer, 0, None, False)


class Fence:
    def __init__(self, readback: Readback) -> None:
        self.launches: list[Any] = []
        self._readback = readback
        self._answer = bytearray(len(_NUMBER))

    def enqueue(self) -> Any:
        self._copied = self._readback.enqueue(self._answer)
        return self._copied

    def has_run(self) -> bool:
        if self._answer != _NUMBER:
            return False
        # A failed command has a status below 0, and need not stop those behind it.
        return not any(event.get_info(STATUS) for event in self.launches)

    def timing(self, clock: DeviceClock | None) -> Timing | None:
        """The queue is held from a command's launch, or the end of the one before, to its end."""
        if not (self.launches and clock and clock.period_ns):
            return None
        busy = gaps = last_end = 0
        for event in self.launches:
            timestamp = event.get_profiling_info
            start, end = timestamp(START), timestamp(END)
            if not 0 < start <= end:
                return None
            if start < last_end:
                start = min(end, last_end)
            elif last_end:
                queued = timestamp(QUEUED)
                gaps += start - last_end if queued < last_end else max(0, start - queued)
            busy += end - start
            if end > last_end:
                last_end = end
        # Up to our own copy, for launches that passed no hook of ours.
        timestamp = self._copied.get_profiling_info
        gaps += max(0, timestamp(START) - max(timestamp(QUEUED), last_end))
        return Timing(round((busy + gaps) * clock.period_ns), round(busy * clock.period_ns))
