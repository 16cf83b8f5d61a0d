"""The sampler's native step mark (sampler/mark.c), as a counter."""

from __future__ import annotations

import ctypes
import sys
import sysconfig

from stepwatch.devices.counter import Counter, Step


class _State(ctypes.Structure):
    _fields_ = (("free", ctypes.c_int64), ("owner", ctypes.c_void_p))


class NativeCounter(Counter):
    def __init__(self, state: _State, definition: int, slow_path: Step) -> None:
        signature = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self.step = signature(("PyCFunction_NewEx", ctypes.pythonapi))(definition, slow_path, None)
        self._state = state
        state.free, state.owner = 0, id(slow_path)

    def refill(self, free: int) -> int:
        left, self._state.free = self._state.free, free
        return int(left)

    def left(self) -> int:
        return int(self._state.free)

    def close(self) -> None:
        shared, self._state = self._state, _State(self._state.free)
        shared.owner = None


def native_counter(library: ctypes.CDLL, slow_path: Step) -> Counter | None:
    """None while another loop has it, and in an interpreter whose GIL would not guard it."""
    state = _State.in_dll(library, "sw_mark_state")
    if (
        state.owner
        or sys.implementation.name != "cpython"
        or sysconfig.get_config_var("Py_GIL_DISABLED")
    ):
        return None
    library.sw_mark_definition.restype = ctypes.c_void_p
    definition = library.sw_mark_definition(sys.version_info >= (3, 12))
    return NativeCounter(state, definition, slow_path) if definition else None
