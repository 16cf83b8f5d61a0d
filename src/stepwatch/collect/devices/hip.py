"""A HIP stream as a device: hip-python's, or PyTorch's on ROCm. It has not run on hardware.

Each binding is asked for its own events, since the two may have loaded different runtimes.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Protocol

from stepwatch.collect.devices import waits
from stepwatch.collect.devices.events import LATENCY_NS, EventSource, timing_between_events
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.devices.protocol import Device, Mode, Source, Submission, Timing
from stepwatch.errors import DeviceUnavailableError, StepwatchError

_MODULES = ("rocm.bindings.hip", "hip.hip")  # since hip-python 10, and before
_NOT_READY = 600
_NON_BLOCKING, _CAPTURE_MODE_RELAXED = 1, 2
_NO_SYSTEM_FENCE = 0x2000_0000  # an event that only tells the time need not flush caches
_STREAM_ARGUMENT = {
    "hipModuleLaunchKernel": 8,
    "hipLaunchKernel": 5,
    "hipGraphLaunch": 1,
    "hipStreamBeginCapture": 0,
    "hipStreamSynchronize": 0,
}


class HipError(StepwatchError):
    """A runtime call failed."""


def checked(result: Sequence[Any]) -> Any:
    """hip-python returns a status, and then any output."""
    status, *outputs = result
    if int(status):
        raise HipError(f"HIP reported {getattr(status, 'name', status)}")
    return outputs[0] if outputs else None


def _hip() -> Any:
    return next(filter(None, map(sys.modules.get, _MODULES)), None)


def _torch_on_rocm() -> Any:
    torch = sys.modules.get("torch")
    return torch if getattr(getattr(torch, "version", None), "hip", None) else None


def _torch_in_use() -> Any:
    torch = _torch_on_rocm()
    return torch if torch and torch.cuda.is_initialized() else None


@functools.cache
def _capture_mode_switches() -> list[Any]:
    """Those of each runtime that is loaded. Neither binding can pass a mode in."""
    with suppress(OSError, AttributeError):
        paths = re.findall(r"/.*libamdhip64.*", Path("/proc/self/maps").read_text(errors="replace"))
        return [ctypes.CDLL(path).hipThreadExchangeStreamCaptureMode for path in set(paths)]
    return []


@contextmanager
def _relaxed() -> Iterator[None]:
    """In any other mode, asking about an event ends a capture on another thread."""
    modes = [(switch, ctypes.c_int(_CAPTURE_MODE_RELAXED)) for switch in _capture_mode_switches()]
    for switch, mode in modes:
        switch(ctypes.byref(mode))
    try:
        yield
    finally:
        for switch, mode in modes:
            switch(ctypes.byref(mode))


def _is_reached(event: Any) -> bool:
    with _relaxed():
        return bool(event.query())


def _elapsed_ms(earlier: Any, later: Any) -> float:
    with _relaxed():
        return float(earlier.elapsed_time(later))


class _Event:
    """hip-python's, with the two methods of PyTorch's."""

    def __init__(self, flags: int) -> None:
        self._hip, self._pid, self.handle = _hip(), os.getpid(), None
        self.handle = checked(self._hip.hipEventCreateWithFlags(flags))

    def query(self) -> bool:
        result = self._hip.hipEventQuery(self.handle)
        return int(result[0]) != _NOT_READY and checked(result) is None

    def elapsed_time(self, later: _Event) -> float:
        return float(checked(self._hip.hipEventElapsedTime(self.handle, later.handle)))

    def __del__(self) -> None:
        if self.handle is not None and not sys.is_finalizing() and self._pid == os.getpid():
            self._hip.hipEventDestroy(self.handle)


class _Stream(Protocol):
    native: Any
    index: int

    def device_name(self) -> str: ...

    def made_current(self) -> AbstractContextManager[object]: ...

    def is_capturing(self) -> bool: ...

    def record(self, flags: int = 0) -> Any: ...

    def synchronize(self) -> None: ...


class _HipStream:
    def __init__(self, native: Any) -> None:
        self._hip, self.native = _hip(), native
        self.index: int = checked(self._hip.hipGetStreamDeviceId(native))

    def device_name(self) -> str:
        return str(checked(self._hip.hipDeviceGetName(256, self.index)))

    @contextmanager
    def made_current(self) -> Iterator[None]:
        before = checked(self._hip.hipGetDevice())
        checked(self._hip.hipSetDevice(self.index))
        try:
            yield
        finally:
            self._hip.hipSetDevice(before)

    def is_capturing(self) -> bool:
        """Also true for the null stream while a stream that it would wait for is capturing."""
        return any(map(int, self._hip.hipStreamIsCapturing(self.native)))

    def record(self, flags: int = 0) -> _Event:
        with self.made_current():
            event = _Event(flags)
            checked(self._hip.hipEventRecord(event.handle, self.native))
        return event

    def synchronize(self) -> None:
        checked(self._hip.hipStreamSynchronize(self.native))


class _TorchStream:
    def __init__(self, native: Any) -> None:
        self._cuda, self.native = sys.modules["torch"].cuda, native
        self.index: int = native.device.index

    def device_name(self) -> str:
        return str(self._cuda.get_device_name(self.index))

    def made_current(self) -> Any:
        return self._cuda.stream(self.native)

    def is_capturing(self) -> bool:
        return bool(self._cuda.is_current_stream_capturing())

    def record(self, flags: int = 0) -> Any:
        return self.native.record_event(self._cuda.Event(enable_timing=True))

    def synchronize(self) -> None:
        self.native.synchronize()


class _Seen(threading.local):
    """What the hooks know of a thread. hip-python has no current stream: this is its latest."""

    streams: tuple[Any, ...] = ()  # None, the null stream, is a stream too
    long_waits_ns = 0


_seen = _Seen()


def _as_sync(function: Callable[..., Any]) -> Callable[..., Any]:
    counted = waits.counted_as_wait(function)

    @functools.wraps(function)
    def synchronize(*args: Any, **kwargs: Any) -> Any:
        before = waits.cell()[0]
        try:
            return counted(*args, **kwargs)
        finally:
            _seen.long_waits_ns += max(0, waits.cell()[0] - before - LATENCY_NS)

    return synchronize


def _as_use_of_a_stream(position: int, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def use(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        _seen.streams = (args[position] if len(args) > position else kwargs.get("stream"),)
        return result

    return use


def _as_end_of_a_stream(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def destroy(*args: Any, **kwargs: Any) -> Any:
        _seen.streams = ()
        return function(*args, **kwargs)

    return destroy


def _hook_hip(patches: Patches, hip: Any) -> None:
    for name in ("hipDeviceSynchronize", "hipStreamSynchronize", "hipEventSynchronize"):
        patches.wrap(hip, name, _as_sync)
    patches.wrap(hip, "hipMemcpy", waits.counted_as_wait)
    patches.wrap(hip, "hipStreamDestroy", _as_end_of_a_stream)
    for name, position in _STREAM_ARGUMENT.items():
        if hasattr(hip, name):
            patches.wrap(hip, name, functools.partial(_as_use_of_a_stream, position))


def _hook_torch(patches: Patches, torch: Any) -> None:
    if _torch_on_rocm():
        for owner in (torch.cuda, torch.cuda.Stream, torch.cuda.Event):
            patches.wrap(owner, "synchronize", _as_sync)


_HOOKS = [*(Patches(name, _hook_hip) for name in _MODULES), Patches("torch", _hook_torch)]


def _stream_in_use() -> _Stream | None:
    if torch := _torch_in_use():
        return _TorchStream(torch.cuda.current_stream())
    return _HipStream(_seen.streams[0]) if _seen.streams else None


class _StreamEvents:
    """Events on one stream, or else on whichever the program is using."""

    def __init__(self, stream: _Stream | None) -> None:
        self._named = self._latest = stream

    def _is_capturing(self) -> bool:
        """Recording an event would join a capture, and asking about one would end it."""
        return any(each and each.is_capturing() for each in (self._named, _stream_in_use()))

    def record(self) -> Any:
        stream = self._named or _stream_in_use()
        if stream is None or self._is_capturing():
            return None
        self._latest = stream
        return stream.record(_NO_SYSTEM_FENCE)

    def device(self) -> tuple[int, str]:
        assert self._latest
        return self._latest.index, self._latest.device_name()

    def is_done(self, event: Any) -> bool:
        return not self._is_capturing() and _is_reached(event)

    def elapsed_ms(self, earlier: Any, later: Any) -> float:
        return _elapsed_ms(earlier, later)

    def long_waits_ns(self) -> int:
        return _seen.long_waits_ns


class _HipSource(EventSource):
    def __init__(self, stream: _Stream | None = None) -> None:
        super().__init__("hip", _StreamEvents(stream), perf_counter_ns, lambda: True)

    def configure(self, mode: Mode, marked: int) -> None:
        for each in _HOOKS:
            each.acquire(self)

    def stop(self) -> None:
        super().stop()
        for each in _HOOKS:
            each.release(self)
        if not any(each.is_held for each in _HOOKS):
            _seen.streams = ()  # unseen, it may now be destroyed


class _Events:
    def __init__(self, stream: _Stream) -> None:
        self._stream, self._began = stream, perf_counter_ns()
        self._start = stream.record(_NO_SYSTEM_FENCE)

    def close(self) -> None:
        self.end = self._stream.record()  # with a fence: the host may read results after it
        self._most_idle_ns = perf_counter_ns() - self._began if _is_reached(self._start) else 0

    def timing(self) -> Timing:
        return timing_between_events(_elapsed_ms(self._start, self.end), self._most_idle_ns)


class HipDevice(Device):
    backend = "hip"
    clock = "HIP events"
    is_gpu = True

    def __init__(self, stream: _Stream) -> None:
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
        return _is_reached(submission.state.end)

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
        return [_HipSource(self._stream)]


@functools.cache
def _own_stream(index: int) -> _HipStream:
    """Not the null stream, where an event waits for every other stream."""
    hip = _hip()
    before = checked(hip.hipGetDevice())
    checked(hip.hipSetDevice(index))
    try:
        return _HipStream(checked(hip.hipStreamCreateWithFlags(_NON_BLOCKING)))
    finally:
        hip.hipSetDevice(before)


def discover() -> Sequence[Device]:
    if (torch := _torch_on_rocm()) and torch.cuda.is_available():
        count, current = torch.cuda.device_count(), torch.cuda.current_device()
        order = sorted(range(count), key=lambda index: index != current)
        return [HipDevice(_TorchStream(torch.cuda.current_stream(index))) for index in order]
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
    return _torch_in_use() is not None


def adopt(candidate: object) -> Device | None:
    hip, torch = _hip(), _torch_on_rocm()
    if torch and isinstance(candidate, torch.cuda.Stream):
        return HipDevice(_TorchStream(candidate))
    if hip and isinstance(candidate, hip.ihipStream_t):
        return HipDevice(_HipStream(candidate))
    return None


def sources() -> Sequence[Source]:
    may_be_used = _hip() or _torch_on_rocm() or os.path.exists("/dev/kfd")
    return [_HipSource()] if may_be_used else []
