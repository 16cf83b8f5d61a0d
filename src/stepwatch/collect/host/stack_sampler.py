"""The native stack sampler. This runs inside other people's programs: standard library only."""

from __future__ import annotations

import atexit
import ctypes
import gc
import opcode
import os
import sys
from contextlib import suppress
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p, py_object
from functools import cache

from stepwatch.collect.devices import wire
from stepwatch.collect.host.layouts import own_layout
from stepwatch.collect.native.build import compiled

SWITCH = "STEPWATCH_STACKS"
NO_STACKS = "Python's stacks are not read, so no line is named"
_MOST_ROOTS, _MARKS_STEPS = 64, 64


class StackSampler:
    """Its calls keep the GIL."""

    def __init__(self) -> None:
        """Raises an OSError that says why stacks cannot be read here."""
        if os.environ.get(SWITCH) == "0":
            raise OSError(f"{SWITCH} is 0")
        returns = (opcode.opmap.get(name, -1) for name in ("RETURN_VALUE", "RETURN_CONST"))
        offsets = [*own_layout(), *returns]
        library = self._library = ctypes.PyDLL(str(compiled("stacks")))
        library.sw_stack_here.restype = library.sw_begin.restype = c_uint32
        library.sw_take.restype = c_void_p
        library.sw_free.argtypes, library.sw_set_ready.argtypes = [c_void_p], [c_bool]
        library.sw_mark.argtypes = c_int, c_int64, c_int
        library.sw_live_object.argtypes = c_void_p, c_void_p
        library.sw_live_object.restype = py_object
        library.sw_name_module.argtypes = c_void_p, c_char_p
        self.stack_here, self.mark = library.sw_stack_here, library.sw_mark
        self.start, self.flush = library.sw_start_sampling, library.sw_flush
        self.progress, self.postpone = library.sw_progress, library.sw_postpone
        self.progress.argtypes = self.postpone.argtypes = [c_int64]
        self.loop_ended = library.sw_loop_ended
        self.gauge, self.name_kept = library.sw_gauge, library.sw_name_kept
        self.gauge.argtypes = c_int, c_int, c_int64
        self.address = ctypes.addressof(c_int.in_dll(library, "sw_host"))
        stack, line = library.sw_begin((c_int64 * len(offsets))(*offsets)), sys._getframe().f_lineno
        if self._innermost(stack) != (line, "__init__"):
            raise OSError("process_vm_readv is refused, or this Python's frames are not as usual")
        library.sw_set_ready(True)
        atexit.register(self._end)
        method = ctypes.addressof(c_int.in_dll(library, "sw_collection_method"))
        new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)
        self._on_collection = new_function(("PyCFunction_NewEx", ctypes.pythonapi))(method, 0, None)

    def _innermost(self, stack: int) -> tuple[int, str] | None:
        self._library.sw_open(None)
        self.name_module(0, "")  # texts go out only with a record
        ((_, texts),) = wire.split(self.take())
        self._library.sw_close()
        if not stack:
            return None
        _, line, _, function, _ = map(int, texts[stack].split())
        return line, texts[function]

    def _end(self) -> None:
        self.flush()
        self._library.sw_set_ready(False)

    def open(self, spool: str | None = None) -> None:
        """To `take`, or to `run`. Nothing is sampled before `start`, a launch or a mark."""
        self._library.sw_open(spool and os.fsencode(spool))
        gc.callbacks.append(self._on_collection)

    def close(self) -> None:
        self._library.sw_close()
        with suppress(ValueError):
            gc.callbacks.remove(self._on_collection)

    def take(self) -> bytes:
        size = c_size_t()
        if not (address := self._library.sw_take(ctypes.byref(size))):
            return b""
        chunk = ctypes.string_at(address, size.value)
        self._library.sw_free(address)
        return chunk

    def follow_this_thread(self) -> None:
        """It is the one that marks steps."""
        self._library.sw_take_role(_MARKS_STEPS)

    def root_modules(self) -> list[object]:
        """Each outermost torch.nn.Module that was called, or None where it is gone."""
        roots = (c_void_p * 2 * _MOST_ROOTS).in_dll(self._library, "sw_root_modules")
        return [self._library.sw_live_object(module, kind) for module, kind in roots if module]

    def name_module(self, address: int, name: str) -> None:
        self._library.sw_name_module(address, name.encode(errors="replace"))


@cache
def _sampler_or_reason() -> StackSampler | str:
    try:
        return StackSampler()
    except OSError as error:
        return f"{NO_STACKS}: {error}"


def stack_sampler() -> StackSampler | None:
    found = _sampler_or_reason()
    return None if isinstance(found, str) else found


def why_no_stacks() -> list[str]:
    found = _sampler_or_reason()
    return [found] if isinstance(found, str) else []
