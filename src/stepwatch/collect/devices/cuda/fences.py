"""A submission's fence and timing on a CUDA stream."""

from __future__ import annotations

from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from time import perf_counter_ns
from typing import Self

from stepwatch.collect.devices.cuda import driver
from stepwatch.collect.devices.events import timing_between_events
from stepwatch.collect.devices.protocol import Timing

_WORDS_PER_PAGE = 1024
_PORTABLE_AND_MAPPED = 3
_WRITE = "cuStreamWriteValue32_v2"


class Event:
    def __init__(self) -> None:
        self.handle = 0
        self.handle = driver.new_event()

    def record(self, stream: int) -> Self:
        driver.record(self.handle, stream)
        return self

    def __del__(self) -> None:
        driver.release("cuEventDestroy_v2", self.handle)


@cache
def _free_words(context: int) -> list[tuple[int, int]]:
    """Host and device addresses of pinned words. They are kept, since freeing them synchronises."""
    return []


class Fence:
    """The stream counts its submissions in pinned memory, which can be read even after a fault."""

    def __init__(self) -> None:
        self._start, self._end = Event(), Event()
        self._words = _free_words(driver.current_context())
        if not self._words:
            size = c_size_t(4 * _WORDS_PER_PAGE)
            host = driver.handle_from("cuMemHostAlloc", size, _PORTABLE_AND_MAPPED)
            device = driver.handle_from("cuMemHostGetDevicePointer_v2", c_void_p(host), 0)
            self._words += [(host + at, device + at) for at in range(0, size.value, 4)]
        self._place = self._words.pop()
        self._word, self._address = c_uint32.from_address(self._place[0]), c_uint64(self._place[1])
        self._can_write = driver.has(_WRITE)

    def __del__(self) -> None:
        if hasattr(self, "_place"):
            self._words.insert(0, self._place)  # last to be used again: a write may be under way

    def begin(self, stream: int) -> None:
        self._stream, self._began = stream, perf_counter_ns()
        self._word.value = self._number = 0
        driver.record(self._start.handle, stream)

    def write(self) -> None:
        self._number += 1
        stream, address, number = c_void_p(self._stream), self._address, self._number
        if self._can_write:
            self._can_write = not driver.status_of(_WRITE, stream, address, number, 0)
        if not self._can_write:
            driver.call("cuMemsetD32Async", address, number, c_size_t(1), stream)

    def writes_seen(self) -> int:
        return self._word.value

    def end(self) -> None:
        self.write()
        driver.record(self._end.handle, self._stream)
        started = driver.is_done(self._start.handle)
        self._most_idle_ns = perf_counter_ns() - self._began if started else 0

    def is_done(self) -> bool:
        return driver.is_done(self._end.handle)

    def has_run(self) -> bool:
        return self._word.value == self._number

    def timing(self) -> Timing:
        elapsed_ms = driver.elapsed_ms(self._start.handle, self._end.handle)
        return timing_between_events(elapsed_ms, self._most_idle_ns)


class Fences:
    def __init__(self) -> None:
        self._spare: list[Fence] = []

    def begin(self, stream: int) -> Fence:
        try:
            fence = self._spare.pop()
        except IndexError:
            fence = Fence()
        fence.begin(stream)
        return fence

    def timing(self, fence: Fence) -> Timing:
        timing = fence.timing()
        self._spare.append(fence)
        return timing
