"""Captures one call of a step as a CUDA graph, and joins such graphs into longer ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p
from types import SimpleNamespace
from typing import Any

from stepwatch.collect.devices.cuda import driver
from stepwatch.collect.devices.cuda.fences import Event
from stepwatch.collect.devices.cuda.source import SOURCE
from stepwatch.collect.devices.cuda.streams import cupy_in_use, is_torch_stream, torch_in_use
from stepwatch.collect.devices.protocol import StepFunction

_NON_BLOCKING, _RELAXED, _ACTIVE = 1, 2, 1


class CaptureError(Exception):
    """The step failed only because it was being captured. None of its launches will run."""


class Graph:
    def __init__(self, handle: int) -> None:
        self.handle, self._executable = handle, 0

    def launch(self, stream: int) -> None:
        if not self._executable:
            self._executable = driver.handle_from(
                "cuGraphInstantiateWithFlags", c_void_p(self.handle), c_ulonglong(0)
            )
        driver.call("cuGraphLaunch", c_void_p(self._executable), c_void_p(stream))

    def __del__(self) -> None:
        driver.release("cuGraphExecDestroy", self._executable)
        driver.release("cuGraphDestroy", self.handle)


def chain(graphs: Sequence[Graph]) -> Graph:
    """One after another. It runs as fast as a capture of them all would."""
    whole, last = Graph(driver.handle_from("cuGraphCreate", 0)), 0
    for graph in graphs:
        after = (byref(c_void_p(last)), c_size_t(1)) if last else (None, c_size_t(0))
        last = driver.handle_from(
            "cuGraphAddChildGraphNode", c_void_p(whole.handle), *after, c_void_p(graph.handle)
        )
    return whole


class Captured:
    """`graph` is None for one that only its library can run."""

    def __init__(self, graph: Graph | None, replay: Callable[[int], object]) -> None:
        self.graph, self.replay = graph, replay


class Capturer:
    """Captures on a stream of its own, or another thread's frames would end up in the graph.

    What a step allocates comes from private pools, so nothing else is ever given that memory.
    """

    def __init__(self, like: Any) -> None:
        self._torch, self._cupy = torch_in_use(), cupy_in_use()
        # Not from PyTorch's pool of streams, which hands each one out again and again.
        self._stream = driver.handle_from("cuStreamCreate", _NON_BLOCKING)
        self.launches = 0  # that the last step was seen to make, into any stream
        self._discarded: list[Captured] = []  # PyTorch ends a pool with its last graph
        self._native: Any = SimpleNamespace(ptr=self._stream)
        if self._cupy:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                self._native = self._cupy_stream = self._cupy.cuda.ExternalStream(self._stream)
            self._cupy_pool = self._cupy.cuda.MemoryPool()
        if self._torch:
            self._torch_stream = self._torch.cuda.ExternalStream(self._stream)
            self._torch_pool = self._torch.cuda.graph_pool_handle()
            if is_torch_stream(like):
                self._native = self._torch_stream

    def capture(self, step: StepFunction, queue: int) -> Captured:
        failure = None
        with self._current(queue):
            torch_graph, before = self._begin(), SOURCE.calls_seen()[1]
            try:
                step(self._native)
                self.launches = SOURCE.calls_seen()[1] - before
            except BaseException as error:
                failure = error
            is_valid, in_progress = self._state()
            if is_valid and failure is None:
                return self._end(torch_graph, in_progress)
            self._discard(torch_graph)
        if failure and is_valid and "captur" not in str(failure).lower():
            raise failure
        raise CaptureError(str(failure or "the driver gave the capture up").splitlines()[0])

    @contextmanager
    def _current(self, queue: int) -> Iterator[None]:
        with ExitStack() as stack:
            # PyTorch begins a capture by resetting a seed that earlier graphs on `queue` read.
            _put_behind(self._stream, queue)
            stack.callback(_put_behind, queue, self._stream)
            if self._cupy:
                stack.enter_context(self._cupy_stream)
                stack.enter_context(self._cupy.cuda.using_allocator(self._cupy_pool.malloc))
            if self._torch:
                stack.enter_context(self._torch.cuda.stream(self._torch_stream))
            yield

    def _begin(self) -> Any:
        if not self._torch:
            driver.call("cuStreamBeginCapture_v2", c_void_p(self._stream), _RELAXED)
            return None
        graph = self._torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._torch_pool, capture_error_mode="relaxed")
        return graph

    def _state(self) -> tuple[bool, c_void_p]:
        status, graph = c_int(), c_void_p()
        arguments = (c_void_p(self._stream), byref(status), None, byref(graph), None, None)
        failed = driver.status_of("cuStreamGetCaptureInfo_v2", *arguments)
        return not failed and status.value == _ACTIVE, graph

    def _end(self, torch_graph: Any, in_progress: c_void_p) -> Captured:
        copy = None
        with suppress(driver.CudaError):  # a graph that allocates memory cannot be copied
            copy = Graph(driver.handle_from("cuGraphClone", in_progress))
        try:
            if not torch_graph:
                handle = c_void_p()
                driver.call("cuStreamEndCapture", c_void_p(self._stream), byref(handle))
                return Captured(copy, Graph(handle.value or 0).launch)
            _end_quietly(torch_graph)
            return Captured(copy, lambda stream: torch_graph.replay())
        except (RuntimeError, driver.CudaError) as error:
            self._mend_torch()
            raise CaptureError(str(error).splitlines()[0]) from error

    def _discard(self, torch_graph: Any) -> None:
        with suppress(CaptureError):
            self._discarded.append(self._end(torch_graph, self._state()[1]))

    def _mend_torch(self) -> None:
        """After a failed capture, its random numbers stay broken until another one succeeds."""
        if not self._torch:
            return
        with suppress(RuntimeError, AttributeError):
            device = self._torch.cuda.current_device()
            self._torch._C._cuda_endAllocateToPool(device, self._torch_pool)
        self._torch_pool = self._torch.cuda.graph_pool_handle()
        with suppress(RuntimeError):
            _end_quietly(self._begin())

    def close(self) -> None:
        # PyTorch may still name the stream in blocks that it has handed out.
        if not self._torch:
            driver.release("cuStreamDestroy_v2", self._stream)


def _put_behind(stream: int, other: int) -> None:
    event = Event().record(other)
    driver.call("cuStreamWaitEvent", c_void_p(stream), c_void_p(event.handle), 0)


def _end_quietly(torch_graph: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        torch_graph.capture_end()
