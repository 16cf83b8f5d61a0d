"""Sees wgpu-py's passes and dispatches, and timestamps each pass."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import get_ident
from time import perf_counter_ns
from typing import Any
from weakref import WeakSet

from stepwatch.collect.devices import waits, wire
from stepwatch.collect.devices.clock import UNTIMED
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.devices.protocol import Submission
from stepwatch.collect.devices.recorder import Recorder, harmless
from stepwatch.collect.devices.webgpu import naming, native
from stepwatch.collect.devices.webgpu.queries import Pass, Queries

Function = Callable[..., Any]
_SLOWEST_PASS_NS = 200_000  # beyond this, wgpu-py is parsing a type that is new to it
_READ_EVERY_NS, _PASSES_PER_READ = 50_000_000, 256
NO_TIMESTAMPS = (
    "a WebGPU device has no clock: request it with required_features=['timestamp-query']"
)
_ENCODED_BEFORE = "WebGPU commands that were encoded before measuring began are not seen"
_OWN_TIMESTAMPS = "some WebGPU passes write the program's own timestamps, so they have no time here"


class Encoded:
    """The passes of one encoder. It dies with the encoder's command buffer, submitted or not."""

    def __init__(self, queries: Queries) -> None:
        self.queries = queries
        self.passes: list[Pass] = []
        self.submitted = False

    def __del__(self) -> None:
        if not self.submitted:
            self.queries.give_back(self.passes)


class WebGpuSource(Recorder):
    backend = "webgpu"
    method = "WebGPU pass timestamps"

    def __init__(self) -> None:
        super().__init__()
        self.patches: Patches = Patches(native.BACKEND_MODULE, self._install)
        # Held across calls into wgpu, which can block. `take` never needs it.
        self._submitting = threading.RLock()
        self._unsubmitted: WeakSet[Encoded] = WeakSet()
        self._in_flight: dict[Queries, int] = {}  # when the oldest unread pass began
        self._done: deque[tuple[Pass, int]] = deque()
        self._used_queues: set[Any] = set()  # since the last drain
        self._fences: dict[Any, native.Signal] = {}
        self.open_submissions: dict[int, Submission] = {}  # by thread

    def queries(self, device: Any) -> Queries:
        queries: Queries | None = vars(device).get("_stepwatch_queries")
        if queries is None:
            info = device.adapter.info
            name = f"{info['device']} ({info['backend_type']})"
            index = self.device_index(tuple(map(str, info.values())), name)
            queries = device._stepwatch_queries = Queries(device, index, name)
        return queries

    def stop(self) -> None:
        super().stop()
        self._done.clear()
        self._in_flight.clear()
        self._used_queues.clear()
        self._fences.clear()

    def drain(self) -> bool:
        for queue in list(self._used_queues):
            device = native.device_of(queue)
            self._used_queues.discard(queue)
            self._fences[device] = native.when_work_is_done(device)
        for device, fence in list(self._fences.items()):
            native.poll(device)
            if fence.done:
                self._fences.pop(device, None)
                self.fetch(device)
            else:
                with self._submitting:
                    self._read(self.queries(device))
        return super().drain() and not self._fences

    def fetch(self, device: Any) -> None:
        """Reads the timestamps of everything submitted so far, waiting for them."""
        queries = self.queries(device)

        def all_read() -> bool:
            native.poll(device)
            with self._submitting:
                self._read(queries)
                oldest = queries.oldest()
            return oldest is None or oldest > began

        began = perf_counter_ns()
        with self._submitting:
            if queries.unread:
                commands, readback = queries.encode_readback(device)
                native.submit(device, commands)
                queries.map(readback)
        waits.poll_until(all_read)

    def collect(self, draining: bool) -> int | None:
        # Passes move from one of these to the next, so they are looked at in that order.
        unsubmitted = [] if draining else list(self._unsubmitted)
        waiting = [each.passes[0].began for each in unsubmitted if each.passes]
        waiting += list(self._in_flight.values())
        while self._done:
            done, device = self._done.popleft()
            self.emit_shared(done.launches, done.span or UNTIMED, device)
        return min(waiting, default=None)

    def _read(self, queries: Queries) -> None:
        done = queries.read()
        if self._mode is None:
            return
        self._done.extend((each, queries.index) for each in done)
        oldest = queries.oldest()
        if oldest is None:
            self._in_flight.pop(queries, None)
        else:
            self._in_flight[queries] = oldest

    def _install(self, patches: Patches, backend: Any) -> None:
        native.check_version()
        native.prepare()
        wrap = patches.wrap
        wrap(backend.GPUAdapter, "request_device_async", self._wrap_request_device)
        wrap(backend.GPUDevice, "create_shader_module", naming.wrap_new_module)
        wrap(backend.GPUDevice, "create_compute_pipeline", naming.wrap_new_pipeline)
        wrap(backend.GPUCommandEncoder, "begin_compute_pass", partial(self._wrap_pass, False))
        wrap(backend.GPUCommandEncoder, "begin_render_pass", partial(self._wrap_pass, True))
        wrap(backend.GPUCommandEncoder, "finish", self._wrap_finish)
        wrap(backend.GPUComputePassEncoder, "set_pipeline", self._wrap_set_pipeline)
        wrap(backend.GPUComputePassEncoder, "dispatch_workgroups", self._wrap_dispatch)
        wrap(backend.GPUComputePassEncoder, "dispatch_workgroups_indirect", self._wrap_indirect)
        wrap(backend.GPUQueue, "submit", self._wrap_submit)
        for name in ("submit", "write_buffer", "write_texture"):
            wrap(backend.GPUQueue, name, self._wrap_direct_use)
        wrap(backend.GPUPromise, "sync_wait", partial(self.as_sync, "wgpuWait"))
        wrap(backend.GPUPromise, "__await__", waits.counted_as_await)
        wrap(backend.GPUDevice, "destroy", self._wrap_destroy)
        wrap(backend.GPUDevice, "_poll_wait", partial(self.as_sync, "wgpuWait"))

    def _wrap_request_device(self, request: Function) -> Function:
        def with_a_clock(adapter: Any, *, required_features: Any = (), **kwargs: Any) -> Any:
            if self._mode and "timestamp-query" in adapter.features:
                required_features = [*required_features, "timestamp-query"]
            return request(adapter, required_features=required_features, **kwargs)

        return with_a_clock

    def _wrap_direct_use(self, use: Function) -> Function:
        def use_queue(*args: Any, **kwargs: Any) -> Any:
            if submission := self.open_submissions.get(get_ident()):
                submission.jumped = True
            return use(*args, **kwargs)

        return use_queue

    def _wrap_set_pipeline(self, set_pipeline: Function) -> Function:
        def remember(encoder: Any, pipeline: Any) -> None:
            set_pipeline(encoder, pipeline)
            try:
                encoder._stepwatch_site = pipeline._stepwatch_site
            except AttributeError:
                self._name(encoder, pipeline)

        return remember

    @harmless
    def _name(self, encoder: Any, pipeline: Any) -> None:
        encoder._stepwatch_site = pipeline._stepwatch_site = self.site(naming.name_of(pipeline))

    def _wrap_pass(self, renders: bool, begin: Function) -> Function:
        def begin_pass(encoder: Any, **kwargs: Any) -> Any:
            submission = self.open_submissions.get(get_ident())
            if submission and submission.native is encoder:
                submission.passes += 1
            timestamped = self._timestamp(encoder, kwargs) if self.recording else None
            opened = begin(encoder, **kwargs)
            if timestamped:
                encoder._stepwatch_encoded.passes.append(timestamped)
                opened._stepwatch_pass = timestamped
                # An untimed pass would take part of this, and its submit would be quicker.
                self.cost_ns += min(perf_counter_ns() - timestamped.began, _SLOWEST_PASS_NS)
            if renders:
                self._count(opened, (), kwargs.get("label") or "render pass")
            return opened

        return begin_pass

    @harmless
    def _timestamp(self, encoder: Any, kwargs: Any) -> Pass:
        began, device = perf_counter_ns(), native.device_of(encoder)
        with self._submitting:
            if (encoded := vars(encoder).get("_stepwatch_encoded")) is None:
                encoded = encoder._stepwatch_encoded = Encoded(self.queries(device))
            with self.lock:
                self._unsubmitted.add(encoded)
            slot = None
            if not encoded.queries.clock.period_ns:
                self.note(NO_TIMESTAMPS)
            elif kwargs.get("timestamp_writes"):
                self.note(_OWN_TIMESTAMPS)
            else:
                with suppress(Exception):  # on a lost device, the program gets its own error
                    if reserved := encoded.queries.reserve(device):
                        slot, kwargs["timestamp_writes"] = reserved
        return Pass(slot, began)

    def _count(self, encoder: Any, grid: tuple[int, ...], name: str = "unknown pipeline") -> None:
        try:  # not `harmless`, whose call every dispatch would pay for
            state = vars(encoder)
            site = state.get("_stepwatch_site") or self.site(name)
            site.launches += 1
            if timestamped := state.get("_stepwatch_pass"):
                timestamped.launches.append(self.launch(site, perf_counter_ns(), grid))
            elif self.recording:
                self.open_window()  # this pass began before the window did
            self.counted(site)
        except Exception as error:
            self.fail(error)

    def _wrap_dispatch(self, dispatch: Function) -> Function:
        def dispatch_workgroups(
            encoder: Any,
            workgroup_count_x: int,
            workgroup_count_y: int = 1,
            workgroup_count_z: int = 1,
        ) -> None:
            grid = (workgroup_count_x, workgroup_count_y, workgroup_count_z)
            dispatch(encoder, *grid)
            self._count(encoder, grid)

        return dispatch_workgroups

    def _wrap_indirect(self, dispatch: Function) -> Function:
        def dispatch_workgroups_indirect(encoder: Any, *args: Any, **kwargs: Any) -> None:
            dispatch(encoder, *args, **kwargs)
            self._count(encoder, ())

        return dispatch_workgroups_indirect

    def _wrap_destroy(self, destroy: Function) -> Function:
        def read_timestamps_first(device: Any) -> None:
            self._used_queues.discard(device.queue)
            self._fences.pop(device, None)
            with suppress(Exception):  # it may be lost already
                waits.counted_as_wait(self.fetch)(device)
            if queries := vars(device).get("_stepwatch_queries"):
                self._in_flight.pop(queries, None)
            destroy(device)

        return read_timestamps_first

    def _wrap_finish(self, finish: Function) -> Function:
        def finish_encoding(encoder: Any, **kwargs: Any) -> Any:
            commands = finish(encoder, **kwargs)
            commands._stepwatch_encoded = vars(encoder).pop("_stepwatch_encoded", None)
            return commands

        return finish_encoding

    def _wrap_submit(self, submit: Function) -> Function:
        def submit_commands(queue: Any, command_buffers: Any) -> None:
            buffers, began = list(command_buffers), perf_counter_ns()
            submit(queue, buffers)
            if self.recording:
                self.emit_call("wgpuQueueSubmit", began, kind=wire.SUBMIT)
            self._note_submit(queue, buffers, began)

        return submit_commands

    @harmless
    def _note_submit(self, queue: Any, buffers: list[Any], began: int) -> None:
        lots = [lot for each in buffers if (lot := vars(each).get("_stepwatch_encoded"))]
        for each in (each for lot in lots for each in lot.passes):
            each.submitted = began
        if self._mode is not None:
            if queue not in self._used_queues:
                self._used_queues.add(queue)
                self.queries(native.device_of(queue))  # names the device
                self.mark_used()
            if not all(hasattr(each, "_stepwatch_encoded") for each in buffers):
                self.note(_ENCODED_BEFORE)
        if lots or self._in_flight:
            self._after_submit(queue, lots)

    def _after_submit(self, queue: Any, lots: list[Encoded]) -> None:
        began, device = perf_counter_ns(), native.device_of(queue)
        with self._submitting:
            queries = self.queries(device)
            for lot in lots:
                lot.submitted = True
                queries.unread += lot.passes
                if lot.passes and self._mode is not None:
                    oldest = self._in_flight.get(queries, began)
                    self._in_flight[queries] = min(oldest, lot.passes[0].began)
                with self.lock:
                    self._unsubmitted.discard(lot)
            if (
                began - queries.last_read > _READ_EVERY_NS
                or len(queries.unread) >= _PASSES_PER_READ
            ):
                queries.last_read = began
                self._read(queries)
                if queries.unread:
                    commands, readback = queries.encode_readback(device)
                    self.cost_ns += perf_counter_ns() - began
                    native.submit(device, commands)  # this can block on the program's own work
                    began = perf_counter_ns()
                    queries.map(readback)
        self.cost_ns += perf_counter_ns() - began


SOURCE = WebGpuSource()
