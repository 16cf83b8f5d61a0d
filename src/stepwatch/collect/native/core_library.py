"""The native step mark and window policy, where they can be had."""

from __future__ import annotations

import ctypes
from functools import cache

from stepwatch.collect.native.build import compiled
from stepwatch.log import debug

RING, BUCKETS, SLOWEST = 1 << 14, 8800, 8


class MarkState(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("count", "limit", "due")),
        ("owner", ctypes.c_void_p),
    )


class Sums(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * RING),
        ("steps", ctypes.c_int64 * RING),
        ("buckets", ctypes.c_int64 * (2 * BUCKETS)),
        ("slowest", ctypes.c_int64 * (2 * SLOWEST)),
    )


@cache
def core() -> ctypes.PyDLL | None:
    """Its calls keep the GIL: handing that over and back costs more than any of them."""
    try:
        library = ctypes.PyDLL(str(compiled("core")))
    except OSError as error:
        debug("no native step mark or window policy: %s", error)
        return None
    library.sw_mark_definition.restype = library.sw_mark_state.restype = ctypes.c_void_p
    library.sw_sum_marks.argtypes = [ctypes.c_int64] * 8
    library.sw_iterator.argtypes, library.sw_iterator.restype = [ctypes.py_object], ctypes.py_object
    library.sw_ticks.restype = ctypes.c_int64
    library.policy_should_open.restype = library.policy_should_close.restype = ctypes.c_bool
    return library


@cache
def mark_state() -> MarkState | None:
    library = core()
    return MarkState.from_address(library.sw_mark_state()) if library else None


def fast_marks() -> int:
    """How many steps the native mark has counted by itself, in every loop so far."""
    state = mark_state()
    return int(state.count) if state else 0
