"""A Metal command queue as a device."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

from stepwatch.collect.devices.metal.command_buffer import SPLIT, CommandBuffer
from stepwatch.collect.devices.metal.source import (
    COMPLETED,
    FAILED,
    SOURCE,
    MetalSource,
    autorelease_pool,
    failure_of,
    timestamps_ns,
)
from stepwatch.collect.devices.protocol import Device, Source, Submission, Timing
from stepwatch.errors import DeviceUnavailableError

SHARED_STORAGE = 0
_FENCE_BYTES, _FENCE_VALUES = 4, 127


class _Fence:
    """A few bytes that the command buffer fills last. Each use has a new value."""

    def __init__(self, gpu: Any) -> None:
        self._buffer = gpu.newBufferWithLength_options_(_FENCE_BYTES, SHARED_STORAGE)
        self._value = 0

    def encode(self, buffer: Any) -> None:
        self._value = self._value % _FENCE_VALUES + 1
        with autorelease_pool():
            blit = buffer.blitCommandEncoder()
            blit.fillBuffer_range_value_(self._buffer, (0, _FENCE_BYTES), self._value)
            blit.endEncoding()

    def has_arrived(self) -> bool:
        return bytes(self._buffer.contents().as_buffer(_FENCE_BYTES))[0] == self._value


class MetalDevice(Device):
    backend = "metal"
    clock = MetalSource.method
    is_gpu = counts_passes = waits_asleep = True

    def __init__(self, queue: Any) -> None:
        self._queue, gpu = queue, queue.device()
        self.name = str(gpu.name())
        self.index: int = SOURCE.device_index(gpu.registryID(), self.name)
        self.splits = os.environ.get(SPLIT, "0") not in ("", "0")
        self.defers = not self.splits
        self._spare: deque[_Fence] = deque()
        self._last: Any = None

    @property
    def native(self) -> Any:
        return self._queue

    def open(self, timed: bool = True) -> Submission:
        commands = CommandBuffer(self)
        commands._submission = Submission(commands, self._take_fence() if timed else None)
        return commands._submission

    def _take_fence(self) -> _Fence:
        try:
            return self._spare.pop()
        except IndexError:
            return _Fence(self._queue.device())

    def abandon(self, submission: Submission) -> None:
        commands: CommandBuffer = submission.native
        commands._end_encoding()
        if not commands._is_committed:
            SOURCE.forget(commands._parts.pop())
            commands._real = None  # it holds one of the queue's 64 places until it is released

    def commit(self, submission: Submission) -> None:
        commands: CommandBuffer = submission.native
        commands._end_encoding()
        if submission.state:
            submission.state.encode(commands._real)
        commands._commit()
        self._last = SOURCE.last_committed = submission.fence = commands._real

    def wait(self, submission: Submission | None = None) -> None:
        if submission is None:
            # One of our own comes behind whatever the program has committed by itself.
            last, submission = self._last, self.open(timed=False)
            self.commit(submission)
            if last is not None:
                last.waitUntilCompleted()
        submission.fence.waitUntilCompleted()

    def _buffers(self, submission: Submission) -> list[Any]:
        return [part.buffer for part in submission.native._parts]

    def is_done(self, submission: Submission) -> bool:
        is_done: bool = submission.fence.status() >= COMPLETED
        for buffer in self._buffers(submission) if is_done else ():
            if buffer.status() == FAILED:
                raise RuntimeError(failure_of(buffer))
        return is_done

    def has_run(self, submission: Submission) -> bool:
        completed = all(each.status() == COMPLETED for each in self._buffers(submission))
        return completed and bool(submission.state.has_arrived())

    def timing(self, submission: Submission) -> Timing | None:
        self._spare.append(submission.state)
        spans = [timestamps_ns(each) for each in self._buffers(submission)]
        if not all(0 < start <= end for start, end in spans):
            return None
        busy_ns = sum(end - start for start, end in spans)
        return Timing(busy_ns, busy_ns)

    def sources(self) -> Sequence[Source]:
        return [SOURCE]


def discover() -> Sequence[Device]:
    try:
        import Metal
    except ImportError as error:
        advice = "pip install pyobjc-framework-Metal" if sys.platform == "darwin" else None
        raise DeviceUnavailableError(
            f"PyObjC's Metal cannot be imported ({error}): {advice or 'it needs macOS'}"
        ) from error
    gpu = Metal.MTLCreateSystemDefaultDevice()
    if gpu is None:
        raise DeviceUnavailableError("this Mac has no Metal device")
    return [MetalDevice(gpu.newCommandQueue())]


def adopt(candidate: object) -> Device | None:
    is_queue = hasattr(candidate, "commandBuffer") and hasattr(candidate, "device")
    return MetalDevice(candidate) if is_queue else None


def sources() -> Sequence[Source]:
    return [SOURCE] if sys.platform == "darwin" or "Metal" in sys.modules else []
