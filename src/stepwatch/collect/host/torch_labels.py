"""Has PyTorch name its operators for one step. operators.c says when, and reads them."""

from __future__ import annotations

import _thread
import ctypes
import inspect
import os
import sys
from ctypes import c_bool, c_int, c_void_p
from threading import get_ident
from typing import Any

from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.host import dynamo
from stepwatch.collect.host.stack_sampler import stack_sampler
from stepwatch.log import debug

NVTX_INJECTION = "NVTX_INJECTION64_PATH"
_PENDING_CALL = ctypes.CFUNCTYPE(c_int, c_void_p)
_ATTACHED = 1


class _State(ctypes.Structure):
    _fields_ = (
        ("switch_over", c_void_p),
        ("passes", c_int),
        *((name, c_bool) for name in ("is_wanted", "is_on", "is_asked", "is_muted")),
    )


class TorchLabels:
    """It uses the profiler's slot for that step, without the syncs of `emit_nvtx`."""

    def __init__(self) -> None:
        self._sampler: ctypes.CDLL | None = None
        self._state, self._window = _State(), c_int()
        self._thread, self._set_injection = 0, False
        self._patches = Patches("torch", self._offer)
        self._pending_call = _PENDING_CALL(self._when_asked)

    def follow(self, sampler: ctypes.CDLL, holder: object) -> None:
        """`sampler` is the CUDA sampler, which from now on reads stacks too."""
        if stacks := stack_sampler():
            sampler.sw_link(c_void_p(stacks.address))
            self._sampler, self._state = sampler, _State.in_dll(sampler, "sw_labels")
            self._window = c_int.in_dll(sampler, "sw_state")
            if not self._patches.is_held:
                self._state.passes, self._state.is_wanted = 0, True
            self._patches.acquire(holder)

    def leave(self, holder: object) -> None:
        self.end()
        self._patches.release(holder)
        if not self._patches.is_held:
            self._state.switch_over = None

    def _offer(self, patches: Patches, torch: Any) -> None:
        assert self._sampler
        if os.environ.get(NVTX_INJECTION, self._sampler._name) == self._sampler._name:
            dynamo.hide(TorchLabels._when_asked, TorchLabels.at_a_step, with_callees=True)
            self._state.switch_over = ctypes.cast(self._pending_call, c_void_p)

    def at_a_step(self, afresh: bool = False, in_a_range: bool = False) -> bool:
        """True if the step that now begins is labelled.

        The caller says if it is `in_a_range`, since we see none if NVTX began before the watch.
        """
        state = self._state
        if state.is_on or state.is_muted:
            self.end(at_once=False, in_a_range=in_a_range and state.is_on)
        elif (state.is_wanted or afresh) and state.switch_over:
            state.is_wanted = True
            self._attempt(self._begin, True)
        return bool(state.is_on)

    def end(self, at_once: bool = True, in_a_range: bool = False) -> None:
        if (self._state.is_on or self._state.is_muted) and self._thread == get_ident():
            self._attempt(self._end, at_once, in_a_range)

    def _when_asked(self, on: int | None) -> int:
        """On the main thread, between any two of its bytecodes."""
        try:
            self._state.is_asked = False
            if not on:
                self.end(at_once=False)
            elif self._state.switch_over and not self._state.is_on:
                self._attempt(self._begin, False)
        except KeyboardInterrupt:  # ctypes would swallow it
            _thread.interrupt_main()
        return 0

    def _attempt(self, action: Any, *arguments: bool) -> None:
        try:
            torch = sys.modules["torch"]
            if torch._C._current_graph_task_id() == -1:  # autograd would undo a change inside it
                action(torch, *arguments)
        except Exception:
            debug("PyTorch's operators cannot be labelled", exc_info=True)
            self._state.switch_over = None
            self._state.is_on = self._state.is_muted = False

    def _begin(self, torch: Any, at_a_step: bool) -> None:
        profiler, autograd = torch._C._profiler, torch._C._autograd
        if self._window.value != _ATTACHED or autograd._profiler_enabled() or not self._sampler:
            return
        if NVTX_INJECTION not in os.environ:  # NVTX reads it at its first range
            os.environ[NVTX_INJECTION], self._set_injection = self._sampler._name, True
        shapes_alone = (True, False, False, False, False)
        settings = profiler.ProfilerState.NVTX, *shapes_alone, profiler._ExperimentalConfig()
        # Unwrapped, since the wrapper hands CUPTI over to a profiler that starts.
        inspect.unwrap(autograd._enable_profiler)(profiler.ProfilerConfig(*settings), set())
        self._thread = get_ident()
        self._sampler.sw_switch_labels(True, at_a_step)

    def _end(self, torch: Any, at_once: bool, in_a_range: bool) -> None:
        """PyTorch complains aloud of a range that ends after the profiler, as an optimizer's would.

        So inside one, operators are only muted until it has ended.
        """
        assert self._sampler
        state, autograd = self._state, torch._C._autograd
        if state.is_on:
            self._sampler.sw_switch_labels(False, False)
            self._name_modules(torch.nn.Module)
        state.is_muted = not at_once and (in_a_range or bool(self._sampler.sw_in_an_operator() & 1))
        autograd._enable_record_function(not state.is_muted)
        if not state.is_muted:
            autograd._disable_profiler()
        if self._set_injection:
            self._set_injection = False
            os.environ.pop(NVTX_INJECTION, None)

    def _name_modules(self, base: Any) -> None:
        stacks = stack_sampler()
        assert stacks
        trees = [dict(base.named_modules(m)) for m in stacks.root_modules() if isinstance(m, base)]
        for tree in sorted(trees, key=len):  # a module that is a part of another is named by it
            for name, module in tree.items():
                stacks.name_module(id(module), name)


LABELS = TorchLabels()
