"""A submission's proof that it ran, and its time, on an OpenCL queue."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from stepwatch.devices.opencl.source import END, QUEUED, SOURCE, START, STATUS
from stepwatch.devices.protocol import Timing
from stepwatch.devices.stamps import DeviceClock

_OUT_OF_ORDER = 1


class Proofs:
    """Writes a new number into a word on the device, and reads it back behind that."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self._number = np.zeros(1, np.uint32)
        self._lock = threading.Lock()

    @cached_property
    def _tools(self) -> tuple[Any, Callable[..., Any], Callable[..., Any]]:
        cl = sys.modules["pyopencl"]
        word = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, 4)
        fill, read = (
            SOURCE.patches.original(cl._cl, f"_enqueue_{verb}_buffer") for verb in ("fill", "read")
        )
        return word, fill, read

    def enqueue(self, answer: Any) -> tuple[int, Any, Any]:
        """The number, and the events of the write and the read."""
        queue, (word, fill, read) = self._queue, self._tools
        if queue.properties & _OUT_OF_ORDER:
            sys.modules["pyopencl"].enqueue_barrier(queue)
        with self._lock:
            self._number[0] = number = int(self._number[0]) % 0xFFFF_FFFF + 1
            written = fill(queue, word, self._number, 0, 4)
            return number, written, read(queue, word, answer, wait_for=[written], is_blocking=False)


class Receipt:
    def __init__(self, proofs: Proofs) -> None:
        self.launches: list[Any] = []
        self._proofs = proofs
        self._answer = np.zeros(1, np.uint32)

    def enqueue(self) -> Any:
        self._number, self._written, read = self._proofs.enqueue(self._answer)
        return read

    def has_run(self) -> bool:
        if self._answer[0] != self._number:
            return False
        return not any(event.get_info(STATUS) for event in self.launches)

    def timing(self, clock: DeviceClock | None) -> Timing | None:
        """The queue is held from a command's launch, or the end of the one before, to its end."""
        if not (self.launches and clock and clock.period_ns):
            return None
        held = busy = last_end = 0
        for event in self.launches:
            stamp = event.get_profiling_info
            start, end = stamp(START), stamp(END)
            if not 0 < start <= end:
                return None
            busy += max(0, end - max(start, last_end))
            held += max(0, end - max(min(stamp(QUEUED), start), last_end)) if last_end else busy
            last_end = max(last_end, end)
        # Up to our own write, for launches that passed no hook of ours.
        stamp = self._written.get_profiling_info
        held += max(0, stamp(START) - max(stamp(QUEUED), last_end))
        return Timing(round(held * clock.period_ns), round(busy * clock.period_ns))
