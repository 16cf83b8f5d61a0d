"""The few CUDA driver calls that stepwatch makes from Python."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_void_p
from functools import cache
from typing import Any

from stepwatch.errors import StepwatchError

_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NOT_READY = 600
_CAPTURE_MODE_RELAXED = 2
_library: ctypes.CDLL | None = None


class CudaError(StepwatchError):
    """A driver call failed."""


def load(only_if_present: bool = False) -> bool:
    """Loads the driver library, which starts no device. `only_if_present`: if the program has."""
    global _library
    if _library is None:
        try:
            mode = getattr(os, "RTLD_NOLOAD", 0) if only_if_present else 0
            _library = ctypes.CDLL(_NAME, mode)
        except OSError:
            return False
    return True


def may_be_used() -> bool:
    """Whether this machine seems to have an NVIDIA driver."""
    return load(only_if_present=True) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def status_of(function: str, *args: Any) -> int:
    return int(getattr(_library, function)(*args))


def has(function: str) -> bool:
    return hasattr(_library, function)


def call(function: str, *args: Any) -> None:
    if status := status_of(function, *args):
        raise CudaError(f"{function} failed with CUDA error {status}")


def handle_from(function: str, *args: Any) -> int:
    handle = c_void_p()
    call(function, byref(handle), *args)
    return handle.value or 0


def integer_from(function: str, *args: Any) -> int:
    value = c_int()
    call(function, byref(value), *args)
    return value.value


def is_initialised() -> bool:
    return load(only_if_present=True) and not status_of("cuDeviceGetCount", byref(c_int()))


def version() -> int:
    return integer_from("cuDriverGetVersion")


def device_count() -> int:
    call("cuInit", 0)
    return integer_from("cuDeviceGetCount")


def device_name(index: int) -> str:
    name = ctypes.create_string_buffer(128)
    call("cuDeviceGetName", name, len(name), index)
    return name.value.decode(errors="replace")


def current_context() -> int:
    return handle_from("cuCtxGetCurrent") if is_initialised() else 0


def current_device() -> int:
    return integer_from("cuCtxGetDevice")


@cache
def primary_context(index: int) -> int:
    return handle_from("cuDevicePrimaryCtxRetain", index)


@contextmanager
def inside(context: int) -> Iterator[None]:
    """Makes a context current, with calls that cannot invalidate another stream's capture."""
    mode = c_int(_CAPTURE_MODE_RELAXED)
    call("cuCtxPushCurrent_v2", c_void_p(context))
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", byref(mode))
        handle_from("cuCtxPopCurrent_v2")


def is_capturing(stream: int) -> bool:
    """Also true for the default stream while a stream that it would wait for is capturing."""
    state = c_int()
    return bool(status_of("cuStreamIsCapturing", c_void_p(stream), byref(state)) or state.value)


def new_event() -> int:
    return handle_from("cuEventCreate", 0)


def record(event: int, stream: int) -> int:
    call("cuEventRecord", c_void_p(event), c_void_p(stream))
    return event


def is_done(event: int) -> bool:
    status = status_of("cuEventQuery", c_void_p(event))
    if status not in (0, _NOT_READY):
        raise CudaError(f"cuEventQuery failed with CUDA error {status}")
    return not status


def elapsed_ms(earlier: int, later: int) -> float:
    elapsed = c_float()
    call("cuEventElapsedTime", byref(elapsed), c_void_p(earlier), c_void_p(later))
    return elapsed.value


def release(function: str, handle: int) -> None:
    """Ignores failure: the context may have gone first."""
    if handle and not sys.is_finalizing():
        status_of(function, c_void_p(handle))
