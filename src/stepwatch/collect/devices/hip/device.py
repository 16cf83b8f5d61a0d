"""A HIP stream as a device."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter_ns
from typing import Any

from stepwatch.collect.devices import waits
from stepwatch.collect.devices.events import timing_between_events
from stepwatch.collect.devices.hip import runtime
from stepwatch.collect.devices.hip.runtime import (
    HipError,
    checked,
    elapsed_ms,
    hip_python,
    is_reached,
    on_device,
    torch_in_use,
)
from stepwatch.collect.devices.hip.source import HipSource
from stepwatch.collect.devices.hip.streams import NO_SYSTEM_FENCE, HipStream, Stream, TorchStream
from stepwatch.collect.devices.protocol import Device, Source, Submission, Timing
from stepwatch.errors import DeviceUnavailableError

_NON_BLOCKING = 1


class _Events:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._began = stream, perf_counter_ns()
        self._start = stream.record(NO_SYSTEM_FENCE)

    def close(self) -> None:
        self.end = self._stream.record()  # with a fence: the host may read results after it
        self._most_idle_ns = perf_counter_ns() - self._began if is_reached(self._start) else 0

    def timing(self) -> Timing:
        return timing_between_events(elapsed_ms(self._start, self.end), self._most_idle_ns)


class HipDevice(Device):
    backend = "hip"
    clock = "HIP events"
    is_gpu = True

    def __init__(self, stream: Stream) -> None:
        self._stream, self.index, self.name = stream, stream.index, stream.device_name()

    @property
    def native(self) -> Any:
        return self._stream.native

    def open(self, timed: bool = True) -> Submission:
        with ExitStack() as scope:
            scope.enter_context(self._stream.made_current())
            timestamps = _Events(self._stream) if timed else None
            return Submission(self.native, timestamps, scope.pop_all())

    def abandon(self, submission: Submission) -> None:
        submission.fence.close()

    def commit(self, submission: Submission) -> None:
        with submission.fence:
            if submission.state:
                submission.state.close()

    def wait(self, submission: Submission | None = None) -> None:
        if submission and submission.state:
            waits.poll_until(lambda: self.is_done(submission))
        else:
            self._stream.synchronize()

    def is_done(self, submission: Submission) -> bool:
        return is_reached(submission.state.end)

    def has_run(self, submission: Submission) -> bool:
        """A stream runs in order, and an event behind a fault reports that fault."""
        try:
            return self.is_done(submission)
        except (HipError, RuntimeError):
            return False

    def timing(self, submission: Submission) -> Timing | None:
        timestamps: _Events = submission.state
        return timestamps.timing()

    def sources(self) -> Sequence[Source]:
        return [HipSource(self._stream)]


@functools.cache
def _own_stream(index: int) -> HipStream:
    """Not the null stream, where an event waits for every other stream."""
    with on_device(index):
        return HipStream(checked(hip_python().hipStreamCreateWithFlags(_NON_BLOCKING)))


def discover() -> Sequence[Device]:
    if (torch := runtime.torch_on_rocm()) and torch.cuda.is_available():
        count, current = torch.cuda.device_count(), torch.cuda.current_device()
        order = sorted(range(count), key=lambda index: index != current)
        return [HipDevice(TorchStream(torch.cuda.current_stream(index))) for index in order]
    try:
        from hip import hip
    except ImportError as error:
        raise DeviceUnavailableError(
            f"hip-python cannot be imported ({error}): pip install hip-python"
        ) from error
    try:
        count, current = checked(hip.hipGetDeviceCount()), checked(hip.hipGetDevice())
        order = sorted(range(count), key=lambda index: index != current)
        return [HipDevice(_own_stream(index)) for index in order]
    except (HipError, RuntimeError) as error:
        raise DeviceUnavailableError(f"there is no AMD GPU with ROCm ({error})") from error


def in_use() -> bool:
    return torch_in_use() is not None


def adopt(candidate: object) -> Device | None:
    hip, torch = hip_python(), runtime.torch_on_rocm()
    if torch and isinstance(candidate, torch.cuda.Stream):
        return HipDevice(TorchStream(candidate))
    if hip and isinstance(candidate, hip.ihipStream_t):
        return HipDevice(HipStream(candidate))
    return None


def sources() -> Sequence[Source]:
    may_be_used = hip_python() or runtime.torch_on_rocm() or os.path.exists("/dev/kfd")
    return [HipSource()] if may_be_used else []
