"""All use of wgpu-py's private interface.

Its public waits poll the device in blocking mode, which holds up other threads' submits, and no
public call gives the timestamp period.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

BACKEND_MODULE = "wgpu.backends.wgpu_native"
OLDEST = (0, 33)  # the `webgpu` extra also names the newest version that the tests have passed on
_MAP_READ = 1

_outcomes: dict[int, Signal] = {}
_tokens = itertools.count(1)


class Signal:
    """Set from whichever thread next polls the device."""

    def __init__(self) -> None:
        self.done = self.succeeded = False
        self.token = next(_tokens)
        _outcomes[self.token] = self


def check_version() -> None:
    import wgpu

    if tuple(wgpu.version_info[:2]) < OLDEST:
        raise RuntimeError(f"wgpu {wgpu.__version__} is too old: pip install 'wgpu>=0.33'")


@cache
def _library() -> tuple[Any, Any]:
    from wgpu.backends.wgpu_native._ffi import ffi, lib

    return ffi, lib


@cache
def _callback(status_type: str) -> Any:
    ffi, lib = _library()
    success = getattr(lib, f"{status_type}_Success")

    def set_signal(status: int, _message: Any, token: Any, _unused: Any) -> None:
        signal = _outcomes.pop(int(ffi.cast("uintptr_t", token)))
        signal.succeeded, signal.done = status == success, True

    return ffi.callback(f"void({status_type}, WGPUStringView, void *, void *)", set_signal)


def _callback_info(status_type: str, signal: Signal) -> dict[str, Any]:
    ffi, lib = _library()
    return {
        "nextInChain": ffi.NULL,
        "mode": lib.WGPUCallbackMode_AllowProcessEvents,
        "callback": _callback(status_type),
        "userdata1": ffi.cast("void *", signal.token),
        "userdata2": ffi.NULL,
    }


def prepare() -> None:
    """cffi takes some 20 ms over each type the first time it sees it. Keep that out of the loop."""
    for name in ("QuerySetDescriptor", "PassTimestampWrites", "BufferDescriptor"):
        _library()[0].typeof(f"WGPU{name} *")
    for name in ("void *", "uintptr_t"):
        _library()[0].typeof(name)
    _callback("WGPUQueueWorkDoneStatus")
    _callback("WGPUMapAsyncStatus")


def device_of(item: Any) -> Any:
    """The device of an encoder or a queue."""
    return item._device


def timestamp_period(device: Any) -> float | None:
    read = getattr(_library()[1], "wgpuQueueGetTimestampPeriod", None)
    period = float(read(device.queue._internal)) if read else 0
    return period if period > 0 else None


def submit(device: Any, commands: Any) -> None:
    """Submits one of our own command buffers, out of sight of our hooks."""
    _library()[1].wgpuQueueSubmit(device.queue._internal, 1, [commands._internal])


def empty_pass_that_timestamps(query_set: Any, index: int) -> Callable[[Any], None]:
    """Gives a function that records it into an encoder, out of sight of our hooks."""
    ffi, lib = _library()
    writes = ffi.new("WGPUPassTimestampWrites *")
    writes.querySet = query_set._internal
    writes.beginningOfPassWriteIndex = lib.WGPU_QUERY_SET_INDEX_UNDEFINED
    writes.endOfPassWriteIndex = index
    descriptor = ffi.new("WGPUComputePassDescriptor *")

    def record(encoder: Any) -> None:
        descriptor.timestampWrites = writes  # named here, so that it lives as long as this does
        opened = lib.wgpuCommandEncoderBeginComputePass(encoder._internal, descriptor)
        lib.wgpuComputePassEncoderEnd(opened)
        lib.wgpuComputePassEncoderRelease(opened)

    return record


def poll(device: Any) -> None:
    """Runs the callbacks of finished work, and waits for none."""
    device._poll()


def when_work_is_done(device: Any) -> Signal:
    signal = Signal()
    info = _callback_info("WGPUQueueWorkDoneStatus", signal)
    _library()[1].wgpuQueueOnSubmittedWorkDone(device.queue._internal, info)
    return signal


def when_mapped(buffer: Any) -> Signal:
    signal = Signal()
    info = _callback_info("WGPUMapAsyncStatus", signal)
    _library()[1].wgpuBufferMapAsync(buffer._internal, _MAP_READ, 0, buffer.size, info)
    return signal


def read_and_unmap(buffer: Any) -> bytes:
    ffi, lib = _library()
    address = lib.wgpuBufferGetConstMappedRange(buffer._internal, 0, buffer.size)
    data = bytes(ffi.buffer(address, buffer.size))
    lib.wgpuBufferUnmap(buffer._internal)
    return data
