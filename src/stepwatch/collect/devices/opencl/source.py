"""Sees pyopencl's launches, and reads the timestamps of their own events."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from stepwatch.collect.devices import waits, wire
from stepwatch.collect.devices.clock import UNTIMED, DeviceClock
from stepwatch.collect.devices.patching import Patches, stand_in_class
from stepwatch.collect.devices.recorder import Launch, Recorder, Site

PROFILING_ENABLE = 2
STATUS, QUEUED, START, END = 0x11D3, 0x1280, 0x1282, 0x1283
_CLOCK_CHECK_NS = 2_000_000
_MAP_ARGUMENTS = 9  # before `is_blocking`

_TO_HOST, _TO_DEVICE, _ON_DEVICE = (
    "[copy device to host]",
    "[copy host to device]",
    "[copy on device]",
)
_TRANSFERS = {
    **dict.fromkeys(("read_buffer", "read_buffer_rect", "read_image"), _TO_HOST),
    **dict.fromkeys(("write_buffer", "write_buffer_rect", "write_image"), _TO_DEVICE),
    **dict.fromkeys(("copy_buffer", "copy_buffer_rect", "copy_image", "svm_memcpy"), _ON_DEVICE),
    **dict.fromkeys(("copy_buffer_to_image", "copy_image_to_buffer"), _ON_DEVICE),
    **dict.fromkeys(("fill_buffer", "svm_memfill"), "[fill]"),
}
NO_PROFILING = (
    "an OpenCL queue has no clock: create it with "
    "properties=pyopencl.command_queue_properties.PROFILING_ENABLE"
)


class CheckedClock(DeviceClock):
    """Timestamps should be nanoseconds, but some drivers give ticks. One check tells which."""

    def __init__(self) -> None:
        super().__init__(1.0)
        self.checked = False
        self._first: tuple[int, int, int] | None = None

    def compare(self, before: int, queued: int, after: int) -> None:
        """Takes a launch's `queued` timestamp, with the host times that enclose it."""
        first = self._first = self._first or (before, queued, after)
        least, most, ticks = before - first[2], after - first[0], queued - first[1]
        if least >= _CLOCK_CHECK_NS and most < 1.5 * least:
            self.checked = True
            if ticks > 0 and not least / 2 < ticks < most * 2:
                self.period_ns = (least + most) / 2 / ticks


class Lane:
    """What is known about one queue. It does not keep the queue alive."""

    def __init__(self, number: int, device: int, clock: CheckedClock | None) -> None:
        self.number, self.device, self.clock = number, device, clock
        self.pending: deque[tuple[Launch, int, Any]] = deque()
        self.last_end = 0

    def span(self, event: Any, launched: int) -> tuple[int, int]:
        if self.clock is None or event.get_info(STATUS) < 0:
            return UNTIMED
        timestamp = event.get_profiling_info
        if not self.last_end and 0 < (queued := timestamp(QUEUED)) <= timestamp(START):
            self.clock.anchor(queued, launched)  # the first launch may wait for a compiler
        return self.clock.convert(timestamp(START), timestamp(END), launched)


def _lane_of(queue: Any) -> int | None:
    lane: Lane | None = getattr(queue, "_stepwatch_lane", None)
    return lane.number if lane else None


class OpenClSource(Recorder):
    backend = "opencl"
    method = "OpenCL profiling events"

    def __init__(self) -> None:
        super().__init__()
        self.patches: Patches = Patches("pyopencl", self._install)
        self._clocks: dict[int, CheckedClock] = {}
        self._busy_lanes: set[Lane] = set()
        self._last_event: Any = None
        self._lanes = 0
        # By thread, so that another thread's launches on the same queue are not counted in.
        self.open_submissions: dict[int, tuple[Lane, list[Any]]] = {}

    def lane(self, queue: Any) -> Lane:
        lane: Lane | None = vars(queue).get("_stepwatch_lane")
        if lane is None:
            device = self.device_index(queue.device.int_ptr, queue.device.name.strip())
            clock = self._clocks.setdefault(device, CheckedClock())
            self._lanes += 1
            profiled = queue.properties & PROFILING_ENABLE
            lane = queue._stepwatch_lane = Lane(self._lanes, device, clock if profiled else None)
        return lane

    def stop(self) -> None:
        super().stop()
        self._last_event = None
        while self._busy_lanes:
            self._busy_lanes.pop().pending.clear()

    def drain(self) -> bool:
        last = self._last_event  # between windows, the only sign of queued work
        if last is not None and last.get_info(STATUS) > 0:
            last.command_queue.flush()
            return False
        return super().drain()

    def collect(self, draining: bool) -> int | None:
        for lane in list(self._busy_lanes):
            self._busy_lanes.discard(lane)
            self._collect_lane(lane, draining)
            if lane.pending:
                self._busy_lanes.add(lane)
        return min((lane.pending[0][0].time for lane in list(self._busy_lanes)), default=None)

    def _collect_lane(self, lane: Lane, draining: bool) -> None:
        pending, clock = lane.pending, lane.clock
        done = []
        while pending and pending[0][2].get_info(STATUS) <= 0:
            done.append(pending.popleft())
        if pending and draining:
            pending[0][2].command_queue.flush()
        if clock is None:
            self.note(NO_PROFILING)
        elif not clock.checked:
            for launch, after, event in done:
                if (
                    not clock.checked
                    and launch.site.kind == wire.KERNEL
                    and event.get_info(STATUS) == 0
                ):
                    clock.compare(launch.time, event.get_profiling_info(QUEUED), after)
        if clock and clock.period_ns != 1:
            self.note(
                f"this OpenCL clock ticks every {clock.period_ns:.3g} ns, so times were scaled"
            )
        for launch, _, event in done:
            span = lane.span(event, launch.time)
            self.queued_behind += launch.time < lane.last_end
            lane.last_end = span[1]
            self.emit(launch, span, lane.device, lane.number)

    def _keep(self, queue: Any, site: Site, began: int, grid: tuple[int, ...], event: Any) -> None:
        after, lane = perf_counter_ns(), self.lane(queue)
        if (submission := self.open_submissions.get(get_ident())) and submission[0] is lane:
            submission[1].append(event)
        if self.recording:
            launch = self.launch(site, began, grid)
            lane.pending.append((launch, after, event))
            self._busy_lanes.add(lane)
            self.cost_ns += perf_counter_ns() - after

    def _install(self, patches: Patches, cl: Any) -> None:
        native = cl._cl
        patches.wrap(native, "enqueue_nd_range_kernel", self._wrap_kernel)
        for function, name in _TRANSFERS.items():
            if hasattr(native, f"_enqueue_{function}"):
                patches.wrap(native, f"_enqueue_{function}", partial(self._wrap_transfer, cl, name))
        patches.wrap(cl.CommandQueue, "finish", partial(self.as_sync, "clFinish", lane_of=_lane_of))
        for owner, name, call in (
            (cl.Event, "wait", "clWaitForEvents"),
            (native, "wait_for_events", "clWaitForEvents"),
            (native, "enqueue_map_buffer", "clEnqueueMapBuffer"),
        ):
            patches.wrap(owner, name, partial(self.as_sync, call))
        patches.wrap(cl.CommandQueue, "finish", partial(self._wrap_finish, cl))
        patches.wrap(native, "enqueue_map_buffer", self._wrap_map)
        patches.wrap(cl, "CommandQueue", self._wrap_queue_class)

    # PoCL ends a blocking call only when the queue is empty, and a paced loop never lets it be.
    # So beside one, each such call waits for an event of its own.

    def _wrap_finish(self, cl: Any, finish: Callable[[Any], None]) -> Callable[[Any], None]:
        def finish_what_is_queued(queue: Any) -> None:
            if self.paced_loops:
                cl.enqueue_marker(queue).wait()
            else:
                finish(queue)

        return finish_what_is_queued

    def _wrap_map(self, enqueue: Callable[..., Any]) -> Callable[..., Any]:
        def enqueue_map_buffer(*args: Any, **kwargs: Any) -> Any:
            blocks = len(args) <= _MAP_ARGUMENTS and kwargs.get("is_blocking", True)
            if not (blocks and self.paced_loops):
                return enqueue(*args, **kwargs)
            array, event = enqueue(*args, **kwargs | {"is_blocking": False})
            event.wait()
            return array, event

        return enqueue_map_buffer

    def _wrap_kernel(self, enqueue: Callable[..., Any]) -> Callable[..., Any]:
        def enqueue_kernel(
            queue: Any, kernel: Any, global_work_size: Any, *args: Any, **kw: Any
        ) -> Any:
            began = perf_counter_ns()
            event = enqueue(queue, kernel, global_work_size, *args, **kw)
            try:
                site = getattr(kernel, "_stepwatch_site", None)
                if site is None:
                    site = kernel._stepwatch_site = self.site(kernel.function_name)
                if not site.launches:
                    self.lane(queue)  # names the device, even if nothing is recorded
                site.launches += 1
                self._last_event = event
                if self.recording or self.open_submissions:
                    self._keep(queue, site, began, tuple(global_work_size), event)
                self.counted(site)
            except Exception as error:
                self.fail(error)
            return event

        return enqueue_kernel

    def _wrap_transfer(self, cl: Any, name: str, enqueue: Callable[..., Any]) -> Callable[..., Any]:
        site = self.site(name, wire.FILL if name == "[fill]" else wire.COPY)
        blocking = waits.counted_as_wait(enqueue)

        def enqueue_transfer(queue: Any, *args: Any, **kwargs: Any) -> Any:
            began = perf_counter_ns()
            blocks = kwargs.get(
                "is_blocking", name in (_TO_HOST, _TO_DEVICE) or (args and args[0] is True)
            )
            if blocks and self.paced_loops and name != _ON_DEVICE:
                event = enqueue(queue, *args, **kwargs | {"is_blocking": False})
                event.wait()
            else:
                event = (blocking if blocks else enqueue)(queue, *args, **kwargs)
            try:
                if self.recording or self.open_submissions:
                    # Dropping pyopencl's own event waits for the copy. Ours must not put that off.
                    self._keep(queue, site, began, (), cl.Event.from_int_ptr(event.int_ptr))
                if blocks:
                    self.emit_call("clEnqueueCopy (blocking)", began)
                self.mark_used()
            except Exception as error:
                self.fail(error)
            return event

        return enqueue_transfer

    def _wrap_queue_class(self, real: type) -> type:
        def with_a_clock(context: Any, device: Any = None, properties: Any = 0) -> Any:
            if self._mode and not isinstance(properties, list | tuple):
                properties = (properties or 0) | PROFILING_ENABLE
            return real(context, device, properties)

        return stand_in_class(real, with_a_clock)


SOURCE = OpenClSource()
