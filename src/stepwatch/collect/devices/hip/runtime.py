"""The HIP bindings that the program has loaded, and calls that are safe during a capture."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stepwatch.errors import StepwatchError

MODULES = ("rocm.bindings.hip", "hip.hip")  # since hip-python 10, and before
_CAPTURE_MODE_RELAXED = 2


class HipError(StepwatchError):
    """A runtime call failed."""


def checked(result: Sequence[Any]) -> Any:
    """hip-python returns a status, and then any output."""
    status, *outputs = result
    if int(status):
        raise HipError(f"HIP reported {getattr(status, 'name', status)}")
    return outputs[0] if outputs else None


def hip_python() -> Any:
    return next(filter(None, map(sys.modules.get, MODULES)), None)


@contextmanager
def on_device(index: int) -> Iterator[None]:
    hip = hip_python()
    before = checked(hip.hipGetDevice())
    checked(hip.hipSetDevice(index))
    try:
        yield
    finally:
        hip.hipSetDevice(before)


def torch_on_rocm() -> Any:
    torch = sys.modules.get("torch")
    return torch if getattr(getattr(torch, "version", None), "hip", None) else None


def torch_in_use() -> Any:
    torch = torch_on_rocm()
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


def is_reached(event: Any) -> bool:
    with _relaxed():
        return bool(event.query())


def elapsed_ms(earlier: Any, later: Any) -> float:
    with _relaxed():
        return float(earlier.elapsed_time(later))
