"""A CUDA stream as a device: PyTorch's, CuPy's, or the default one."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_void_p
from typing import Any

from stepwatch.devices.cuda import driver
from stepwatch.devices.cuda.source import SOURCE
from stepwatch.devices.events import EventSource
from stepwatch.devices.protocol import Device, Source, Submission
from stepwatch.errors import DeviceUnavailableError


def _current_stream() -> Any:
    """The stream object that the program's library launches into, or None."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and hasattr(torch, "cuda") and torch.cuda.is_initialized():
        return torch.cuda.current_stream()
    return cupy.cuda.get_current_stream() if cupy and hasattr(cupy, "cuda") else None


def stream_handle(stream: Any) -> int:
    return int(getattr(stream, "cuda_stream", None) or getattr(stream, "ptr", 0))


def context_of(index: int) -> int:
    context = driver.current_context()
    return (
        context if context and driver.current_device() == index else driver.primary_context(index)
    )


class _Event:
    def __init__(self, stream: int, sleeps: bool) -> None:
        self.handle = 0
        self.handle = driver.new_event(sleeps)
        driver.record(self.handle, stream)

    def __del__(self) -> None:
        if self.handle and not sys.is_finalizing():
            driver.destroy_event(self.handle)


class _StreamEvents:
    """Events on the loop's stream. They wait for a context, and never create one."""

    def __init__(self, stream: Any = None, index: int | None = None) -> None:
        self._stream, self._index = stream, index
        self._context = 0

    def record(self, sleeps: bool = False) -> _Event | None:
        if not self._context:
            self._context = (
                driver.current_context() if self._index is None else context_of(self._index)
            )
        if not self._context:
            return None
        stream = stream_handle(self._stream if self._stream is not None else _current_stream())
        with driver.inside(self._context):
            return None if driver.is_capturing(stream) else _Event(stream, sleeps)

    def device(self) -> tuple[int, str]:
        with driver.inside(self._context):
            index = driver.current_device()
        return index, driver.device_name(index)

    def is_done(self, event: _Event) -> bool:
        with driver.inside(self._context):
            return driver.is_done(event.handle)

    def elapsed_ms(self, earlier: _Event, later: _Event) -> float:
        return driver.elapsed_ms(earlier.handle, later.handle)

    def long_waits_ns(self) -> int:
        cell = SOURCE.wait_cell()
        return cell[1] if cell else 0


def _with_events(events: _StreamEvents) -> Sequence[Source]:
    return [SOURCE, EventSource("cuda", events, time.perf_counter_ns, SOURCE.gives_no_records)]


class CudaDevice(Device):
    """`device_ns` is the time between two events, so it includes any wait for the host."""

    backend = "cuda"
    clock = "CUDA events"
    is_gpu = True

    def __init__(self, index: int, stream: Any = None) -> None:
        """With no stream, it follows the one that is current in the program's library."""
        self.index: int = index
        self.name = driver.device_name(index)
        self._stream = stream
        self._events = _StreamEvents(stream, index)

    @property
    def native(self) -> Any:
        return self._stream if self._stream is not None else _current_stream()

    def open(self, timed: bool = True) -> Submission:
        # Libraries launch into their current stream, so ours is current until the commit.
        scope = ExitStack()
        if hasattr(self._stream, "cuda_stream"):
            scope.enter_context(sys.modules["torch"].cuda.stream(self._stream))
        elif self._stream is not None:
            scope.enter_context(self._stream)
        return Submission(self.native, self._events.record() if timed else None, scope)

    def abandon(self, submission: Submission) -> None:
        submission.fence.close()

    def commit(self, submission: Submission) -> None:
        self.abandon(submission)
        submission.fence = self._events.record(sleeps=True) if submission.stamps else None

    def wait(self, submission: Submission | None = None) -> None:
        with driver.inside(context_of(self.index)):
            if submission and submission.fence:
                driver.call("cuEventSynchronize", c_void_p(submission.fence.handle))
            else:
                driver.call("cuStreamSynchronize", c_void_p(stream_handle(self.native)))

    def device_ns(self, submission: Submission) -> int | None:
        if not submission.stamps or not submission.fence:
            return None
        return round(1e6 * driver.elapsed_ms(submission.stamps.handle, submission.fence.handle))

    def sources(self) -> Sequence[Source]:
        return _with_events(_StreamEvents(self._stream, self.index))


def discover() -> Sequence[Device]:
    if not driver.load():
        raise DeviceUnavailableError("there is no NVIDIA driver (libcuda was not found)")
    try:
        count = driver.device_count()
        current = driver.current_device() if driver.current_context() else 0
        return [CudaDevice(index) for index in sorted(range(count), key=lambda i: i != current)]
    except driver.CudaError as error:
        raise DeviceUnavailableError(f"the NVIDIA driver has no usable GPU ({error})") from error


def adopt(candidate: Any) -> Device | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(candidate, torch.cuda.Stream):
        index = candidate.device.index
    elif cupy and isinstance(candidate, cupy.cuda.Stream | cupy.cuda.ExternalStream):
        index = candidate.device_id if candidate.device_id >= 0 else cupy.cuda.runtime.getDevice()
    else:
        return None
    if not driver.load():
        raise DeviceUnavailableError("this stream is not an NVIDIA one (libcuda was not found)")
    return CudaDevice(index, candidate)


def sources() -> Sequence[Source]:
    return _with_events(_StreamEvents()) if driver.may_be_used() else []
