"""A CUDA stream as a device: PyTorch's, CuPy's, or the default one."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_void_p
from threading import get_ident
from typing import Any

from stepwatch.collect.devices import waits
from stepwatch.collect.devices.cuda import driver
from stepwatch.collect.devices.cuda.fences import Event, Fences
from stepwatch.collect.devices.cuda.source import SOURCE
from stepwatch.collect.devices.cuda.streams import current_stream, made_current, stream_handle
from stepwatch.collect.devices.events import EventSource
from stepwatch.collect.devices.protocol import (
    Device,
    Replayer,
    Source,
    StepFunction,
    Submission,
    Timing,
)
from stepwatch.errors import DeviceUnavailableError


def context_of(index: int) -> int:
    context = driver.current_context()
    return (
        context if context and driver.current_device() == index else driver.primary_context(index)
    )


class _StreamEvents:
    """Events on the loop's stream. They wait for a context, and never create one."""

    def __init__(self, stream: Any = None, index: int | None = None) -> None:
        self._stream, self._index = stream, index
        self._context = 0

    def record(self) -> Event | None:
        if not self._context:
            self._context = (
                driver.current_context() if self._index is None else context_of(self._index)
            )
        if not self._context:
            return None
        stream = stream_handle(self._stream if self._stream is not None else current_stream())
        with driver.inside(self._context):
            return None if driver.is_capturing(stream) else Event().record(stream)

    def device(self) -> tuple[int, str]:
        with driver.inside(self._context):
            index = driver.current_device()
        return index, driver.device_name(index)

    def is_done(self, event: Event) -> bool:
        with driver.inside(self._context):
            return driver.is_done(event.handle)

    def elapsed_ms(self, earlier: Event, later: Event) -> float:
        return driver.elapsed_ms(earlier.handle, later.handle)

    def long_waits_ns(self) -> int:
        cell = SOURCE.wait_cell()
        return cell[1] if cell else 0


def _with_events(events: _StreamEvents) -> Sequence[Source]:
    return [SOURCE, EventSource("cuda", events, time.perf_counter_ns, SOURCE.gives_no_records)]


class CudaDevice(Device):
    backend = "cuda"
    clock = "CUDA events"
    is_gpu = has_checkpoints = True

    def __init__(self, index: int, stream: Any = None) -> None:
        """With no stream, it follows the one that is current in the program's library."""
        self.index: int = index
        self.name = driver.device_name(index)
        self._stream = stream
        self._fences = Fences()
        self._served: tuple[int, Any] = (0, None)  # a thread, and the stream that is current there

    @property
    def native(self) -> Any:
        return self._stream if self._stream is not None else current_stream()

    def pinned(self) -> Device:
        stream = self.native
        return CudaDevice(self.index, stream) if stream_handle(stream) else self

    @contextmanager
    def serving(self) -> Iterator[None]:
        with driver.inside(context_of(self.index)), made_current(self._stream):
            self._served = (get_ident(), self.native)
            try:
                yield
            finally:
                self._served = (0, None)

    def open(self, timed: bool = True) -> Submission:
        thread, stream = self._served
        scope = None
        if thread != get_ident():
            # Libraries launch into their current stream, so ours is current until the commit.
            scope = ExitStack()
            if timed:
                scope.enter_context(driver.inside(context_of(self.index)))
            scope.enter_context(made_current(self._stream))
            stream = self.native
        fence = self._fences.begin(stream_handle(stream)) if timed else None
        return Submission(stream, fence, scope)

    def abandon(self, submission: Submission) -> None:
        if submission.fence:
            submission.fence.close()

    def commit(self, submission: Submission) -> None:
        try:
            if submission.state:
                submission.state.end()
        finally:
            self.abandon(submission)

    def wait(self, submission: Submission | None = None) -> None:
        with driver.inside(context_of(self.index)):
            if submission and submission.state:
                waits.poll_until(submission.state.is_done)
            else:
                driver.call("cuStreamSynchronize", c_void_p(stream_handle(self.native)))

    def checkpoint(self, submission: Submission) -> None:
        submission.state.write()

    def checkpoints_passed(self, submission: Submission) -> int:
        return int(submission.state.writes_seen())

    def is_done(self, submission: Submission) -> bool:
        return bool(submission.state.is_done())

    def has_run(self, submission: Submission) -> bool:
        return bool(submission.state.has_run())

    def timing(self, submission: Submission) -> Timing | None:
        return self._fences.timing(submission.state)

    def replayer(self, step: StepFunction, period: int, checked: bool) -> Replayer:
        from stepwatch.collect.devices.cuda.replay import GraphReplayer

        return GraphReplayer(step, period, checked)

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
    if torch and isinstance(candidate, torch.cuda.Stream) and not torch.version.hip:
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
