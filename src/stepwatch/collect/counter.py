"""The function that a loop calls once a step: in C where there is a compiler, else in Python."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from operator import length_hint
from pathlib import Path
from typing import Protocol

from stepwatch.collect.native.build import compiled


class Step(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


class Counter(Protocol):
    """`step()` uses up a free mark if there is one. Any other call goes to the slow path."""

    step: Step

    def refill(self, free: int) -> int:
        """Returns how many were left."""

    def left(self) -> int: ...

    def close(self) -> None:
        return


class PythonCounter(Counter):
    def __init__(self, slow_path: Step) -> None:
        # Between a framework's calls every bytecode runs cold, and this has the fewest: taking
        # an item from an iterator both counts the mark and tests whether it is free.
        free = self._free = repeat(None, 0)

        def step(steps: int = 1) -> None:
            """Marks the end of a step, or of a batch of `steps`."""
            if steps == 1:
                for _ in free:
                    return
            slow_path(steps)

        def replace(marks: repeat[None]) -> None:
            nonlocal free
            free = marks

        self.step, self._replace = step, replace

    def refill(self, free: int) -> int:
        unused: Iterator[None] = self._free
        self._free = repeat(None, free)
        self._replace(self._free)
        return length_hint(unused)

    def left(self) -> int:
        return length_hint(self._free)


class _State(ctypes.Structure):
    _fields_ = (("free", ctypes.c_int64), ("owner", ctypes.c_void_p))


class NativeCounter(Counter):
    """The mark in mark/mark.c. One loop at a time can have it."""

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


@cache
def _native_mark() -> tuple[_State, int] | None:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None  # only the GIL guards its state
    try:
        library = ctypes.CDLL(str(compiled(Path(__file__).parent / "native" / "core")))
    except OSError:
        return None
    library.sw_mark_definition.restype = ctypes.c_void_p
    definition = library.sw_mark_definition(sys.version_info >= (3, 12))
    return (_State.in_dll(library, "sw_mark_state"), definition) if definition else None


def new_counter(slow_path: Step) -> Counter:
    native = _native_mark()
    return (
        NativeCounter(*native, slow_path)
        if native and not native[0].owner
        else PythonCounter(slow_path)
    )
