"""A submission's fence and timing on a wgpu device."""

from __future__ import annotations

import struct
from array import array
from functools import cached_property
from typing import Any

from stepwatch.collect.devices.protocol import Timing
from stepwatch.collect.devices.webgpu import native
from stepwatch.collect.devices.webgpu.queries import COPY_DST, COPY_SRC, MAP_READ, QUERY_RESOLVE

_NUMBERS = 256
_ANSWER = struct.Struct("QQQ")  # two timestamps, and the number
_TIMESTAMP_BYTES, _NUMBER_BYTES = 16, 8


class Fence:
    """Its commands travel in the submission's own command buffer, and share its fate."""

    def __init__(self, device: Any, numbers: Any, has_clock: bool) -> None:
        self._numbers, self._number = numbers, 0
        self._readable = device.create_buffer(size=_ANSWER.size, usage=MAP_READ | COPY_DST)
        self._answer: tuple[int, ...] | None = None
        self._queries = None
        if has_clock:
            self._queries = device.create_query_set(type="timestamp", count=2)
            self._resolved = device.create_buffer(
                size=_TIMESTAMP_BYTES, usage=QUERY_RESOLVE | COPY_SRC
            )
            self._timestamp = [native.empty_pass_that_timestamps(self._queries, i) for i in (0, 1)]

    def begin(self, encoder: Any) -> None:
        self._number = self._number % (_NUMBERS - 1) + 1  # never what the buffer holds already
        self._answer = None
        if self._queries:
            self._timestamp[0](encoder)

    def end(self, encoder: Any) -> None:
        copy = encoder.copy_buffer_to_buffer
        if self._queries:
            self._timestamp[1](encoder)
            encoder.resolve_query_set(self._queries, 0, 2, self._resolved, 0)
            copy(self._resolved, 0, self._readable, 0, _TIMESTAMP_BYTES)
        at = self._number * _NUMBER_BYTES
        copy(self._numbers, at, self._readable, _TIMESTAMP_BYTES, _NUMBER_BYTES)

    def fetch(self) -> native.Signal:
        return native.when_mapped(self._readable)

    def answer(self) -> tuple[int, ...]:
        self._answer = self._answer or _ANSWER.unpack(native.read_and_unmap(self._readable))
        return self._answer

    def has_run(self) -> bool:
        return self.answer()[2] == self._number


class Fences:
    """Timestamps a submission at both ends, which costs the same however many passes it has."""

    def __init__(self, device: Any, period_ns: float | None) -> None:
        self._device = device
        # Metal gives an empty pass no timestamps, and may run one that depends on nothing early.
        self._period_ns = None if device.adapter.info["backend_type"] == "Metal" else period_ns
        self._spare: list[Fence] = []

    @cached_property
    def _numbers(self) -> Any:
        numbers = array("Q", range(_NUMBERS))
        return self._device.create_buffer_with_data(data=numbers, usage=COPY_SRC)

    def begin(self, encoder: Any) -> Fence:
        try:
            fence = self._spare.pop()
        except IndexError:
            fence = Fence(self._device, self._numbers, bool(self._period_ns))
        fence.begin(encoder)
        return fence

    def timing(self, fence: Fence) -> Timing | None:
        start, end, _ = fence.answer()
        self._spare.append(fence)
        if not self._period_ns or not 0 < start <= end:
            return None
        busy_ns = round((end - start) * self._period_ns)
        return Timing(busy_ns, busy_ns)
