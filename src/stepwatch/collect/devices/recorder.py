"""The part that sources written in Python share: windows, launch counts and output."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from stepwatch.collect.devices import waits, wire
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.devices.protocol import (
    CLOSE_MARKS,
    Clock,
    Mode,
    Source,
    overhead_budget,
)
from stepwatch.collect.devices.windows import ONE_WINDOW, WindowPolicy
from stepwatch.collect.devices.wire import Type
from stepwatch.collect.host.stack_sampler import stack_sampler
from stepwatch.locks import unless_stuck

P = ParamSpec("P")
R = TypeVar("R", bound="Recorder")
T = TypeVar("T")
_COST_PER_TURN_NS = 2_500_000
_MOST_SITES = 4096
_FEW_SITES, _TICK_NS_PER_SITE = 16, 10_000
_TIMED_SITES, _MOST_TIMED_A_SECOND = 2, 2_000
_LARGEST_GRID = 0xFFFF_FFFF


class Site:
    """One kernel's name and launch count."""

    __slots__ = ("at_open", "id", "is_timed", "kind", "launches", "name", "recorded", "reported")

    def __init__(self, id: int, name: str, kind: int) -> None:
        self.id, self.name, self.kind = id, name, kind
        self.launches = self.reported = self.at_open = 0
        self.recorded = self.is_timed = False


class Launch(NamedTuple):
    site: Site
    ordinal: int
    time: int
    grid: Sequence[int]
    thread: int
    stack: int = 0


def harmless(method: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T | None]:
    """For a source's bookkeeping inside a hook, whose faults the program must not see."""

    def guarded(source: R, /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return method(source, *args, **kwargs)
        except Exception as error:
            source.fail(error)
            return None

    return guarded


class Recorder(Source):
    """Hooks count every launch, and time it while `recording`. Subclasses read the times."""

    patches: Patches | None = None  # its hooks
    _policy: WindowPolicy  # from `configure` on

    def __init__(self, now: Clock = time.perf_counter_ns) -> None:
        self.now = now
        self.recording = False
        self.cost_ns = 0  # hooks add the time they take
        self.lock = threading.RLock()
        self.on_first_use: Callable[[], object] | None = None
        self._mode: Mode | None = None
        self.paced_loops = 0
        self._sites: dict[str, Site] = {}
        self._devices: dict[object, tuple[int, str]] = {}
        self._threads: dict[int, int] = {}
        self._stack_here: Callable[[], int] = int
        self._is_seeking = False
        self._reset()

    def _reset(self) -> None:
        self._writer = wire.Writer()
        self._notes: set[str] = set()
        self._fault: Exception | None = None
        self._marked = self._used = False
        self._opened = self._closed = self._covered = self._turn = self.now()
        self._next_tick = 0
        self._reported_cost = self._busy_ns = self._waited = self.cost_ns = 0
        self._waits = waits.by_thread()
        self._waited_at_turn = sum(self._waits.values())
        self.queued_behind = self._spans_in_turn = 0  # `collect` counts the first, if it can tell
        for site in self._sites.values():
            site.launches, site.reported, site.recorded, site.is_timed = 0, 0, False, False

    def collect(self, draining: bool) -> int | None:
        """Emits finished work. Returns the launch time of the oldest that is unfinished."""
        raise NotImplementedError

    def after_fork(self) -> None:
        self.lock = threading.RLock()

    def site(self, name: str, kind: int = wire.KERNEL) -> Site:
        if name not in self._sites:
            with self.lock:
                counted = kind == wire.KERNEL and len(self._sites) < _MOST_SITES
                self._sites.setdefault(
                    name, Site(len(self._sites) + 1 if counted else 0, name, kind)
                )
        return self._sites[name]

    def launch(self, site: Site, began: int, grid: Sequence[int] = ()) -> Launch:
        """One that the calling thread has just made, and counted."""
        return Launch(site, site.launches, began, grid, threading.get_ident(), self._stack_here())

    def counted(self, site: Site) -> None:
        """Hooks call this last, after adding one to `site.launches` and keeping the launch."""
        launches = site.launches
        if site.is_timed:
            with self.lock:
                self._writer.add(Type.LAUNCH_TIME, site=site.id, value=launches, time=self.now())
        # Ticks lie close together where a loop begins.
        if not launches & (launches - 1) and self.now() >= self._next_tick:
            self.mark_used()
            with self.lock:
                self._tick()
        if self.cost_ns > _COST_PER_TURN_NS and self.recording and self._mode is Mode.SAMPLED:
            # A fast loop would overspend before the collector's next turn.
            with self.lock:
                self._take_turn(in_the_loop=True)

    def mark_used(self) -> None:
        with self.lock:
            first, self._used = not self._used, True
        if first and self.on_first_use:
            self.on_first_use()

    def device_index(self, key: object, name: str, index: int | None = None) -> int:
        with self.lock:
            if key not in self._devices:
                self._devices[key] = ((index or len(self._devices)) % 256, name)
                self._writer.add(Type.DEVICE, device=self._devices[key][0], text=name)
            return self._devices[key][0]

    def fail(self, fault: Exception) -> None:
        """Stops recording. The next `take` raises the fault, which ends this source's feed."""
        self._fault, self.recording = self._fault or fault, False

    def note(self, text: str) -> None:
        with self.lock:
            if text not in self._notes:
                self._notes.add(text)
                self.say(Type.NOTE, text)

    def say(self, type: Type, text: str = "") -> None:
        with self.lock:
            self._writer.add(type, text=text)

    def emit(
        self, launch: Launch, span: tuple[int, int], device: int, lane: int = 0, flags: int = 0
    ) -> None:
        site, ordinal, launched, grid, thread, stack = launch
        self._policy.spans += 1
        self._spans_in_turn += 1
        site.recorded = True
        self._busy_ns += span[1] - span[0]
        x, y, z = (*grid, 0, 0, 0)[:3]
        if max(x, y, z) > _LARGEST_GRID:
            x = y = z = 0
        thread = self._thread_number(thread)
        flags |= wire.COUNTED if site.id else 0
        head = (
            Type.SPAN,
            site.kind,
            flags,
            device,
            thread,
            site.id,
            self._writer.intern(site.name),
        )
        self._writer.add_fields(*head, lane, x, y, z, 0, stack, 0, launched, *span, ordinal, 0)

    def _thread_number(self, ident: int) -> int:
        return self._threads.setdefault(ident, len(self._threads) % 65536)

    @harmless
    def emit_call(
        self, name: str, began: int, lane: int | None = None, kind: int = wire.DRIVER_CALL
    ) -> None:
        """One that has just returned. If it launched work, `began` is that work's launch time."""
        if not self.recording:
            return
        ended, flags = self.now(), 0 if lane is None else wire.HAS_STREAM
        with self.lock:
            thread = self._thread_number(threading.get_ident())
            head = (Type.CALL, kind, flags, 0, thread, 0, self._writer.intern(name), lane or 0)
            self._writer.add_fields(
                *head, 0, 0, 0, 0, self._stack_here(), 0, began, began, ended, 0, 0
            )
        self.cost_ns += self.now() - ended

    def as_sync(
        self,
        name: str,
        function: Callable[..., T],
        lane_of: Callable[[Any], int | None] | None = None,
    ) -> Callable[..., T]:
        """`function` as a wait and, inside a window, a call. `lane_of` gets its first argument."""
        waiting = waits.counted_as_wait(function)

        @wraps(function)
        def synchronise(*args: Any, **kwargs: Any) -> T:
            began = self.now()
            result: T = waiting(*args, **kwargs)
            if self.recording:
                self.emit_call(name, began, lane_of(args[0]) if lane_of and args else None)
            return result

        return synchronise

    def emit_shared(
        self, launches: Sequence[Launch | None], span: tuple[int, int], device: int
    ) -> None:
        """One pair of timestamps served them all. None is a launch that no window saw."""
        (start, end), count = span, len(launches)
        for i, launch in enumerate(launches):
            share = (start + (end - start) * i // count, start + (end - start) * (i + 1) // count)
            if launch:
                self.emit(launch, share, device, flags=wire.SHARED if count > 1 else 0)

    def count_dropped(self, spans: int) -> None:
        with self.lock:
            self._writer.add(Type.DROPPED, value=spans)

    def open_window(self) -> None:
        """Also restarts an open one, after a launch that could not be recorded."""
        with self.lock:
            self.recording = True
            self._opened = self._covered = self.now()
            self._policy.opened(self._opened, self._launches())
            for site in list(self._sites.values()):
                site.at_open = site.launches

    def configure(self, mode: Mode, marked: int) -> None:
        if self.patches:
            self.patches.acquire(self)
        with self.lock:
            if self._mode is None:
                self._reset()
                self._policy = WindowPolicy(self.now(), overhead_budget())
                if self.now is time.perf_counter_ns and (stacks := stack_sampler()):
                    self._stack_here = stacks.stack_here
            self._mode, self._marked = mode, marked > 0
            self._policy.count_marks_afresh()
            for index, name in self._devices.values():
                self._writer.add(Type.DEVICE, device=index, text=name)
            if mode is Mode.OFF:
                self._close_window()
            elif not self.recording:
                self.open_window()

    def stop(self) -> None:
        with self.lock:
            self._close_window()
            self._mode = None
        if self.patches:
            self.patches.release(self)

    def set_paced(self, paced: bool) -> None:
        """Behind a short queue, or on a device that shares the host's cores, no time is free."""
        self.paced_loops += 1 if paced else -1

    def set_seeking(self, seeking: bool) -> None:
        self._is_seeking = seeking

    def mark(self, now: int, steps: int) -> bool:
        self._policy.marks += 1
        return self._used and self.recording and self._policy.marks < CLOSE_MARKS

    def is_polled(self) -> bool:
        return self._used

    def _launches(self) -> int:
        return sum(site.launches for site in list(self._sites.values()))

    def drain(self) -> bool:
        with self.lock:
            return self._gather(draining=True)

    def take(self) -> bytes:
        with unless_stuck(self.lock) as held:
            if not held:
                return b""
            if self._fault:
                raise self._fault
            if self.patches and self.patches.failure:
                self.note(self.patches.failure)
            elif not self._used:
                self._turn = self.now()
                return self._writer.take() if self._notes else b""
            self._take_turn(in_the_loop=False)
            self._tick()
            return self._writer.take()

    def _take_turn(self, in_the_loop: bool) -> None:
        began = self.now()
        self._gather(draining=False)
        if self.paced_loops:
            self._busy_ns = self.queued_behind = 0
        # From another thread, this holds the device up only if it falls while the device is idle.
        idle = 1 if in_the_loop else max(0, 1 - self._busy_ns / max(1, began - self._turn))
        self.cost_ns += round(idle * (self.now() - began))
        self._keep_to_budget()

    def _gather(self, draining: bool) -> bool:
        limit = self.now() if self.recording else self._closed
        oldest = self.collect(draining)
        covered = limit if oldest is None else min(limit, oldest)
        if covered > self._covered:
            self._covered = covered
            self._writer.add(Type.COVERED, start=self._opened, time=covered)
        return oldest is None

    def _close_window(self) -> None:
        if self.recording:
            self.recording, self._closed = False, self.now()
            self._policy.closed(self._closed, self._launches())
            self._choose_timed_sites()

    def _choose_timed_sites(self) -> None:
        """Where steps are found afterwards, their times come from the rarest kernels in use."""
        sites = list(self._sites.values())
        counts = {s: s.launches - s.at_open for s in sites if s.id and s.launches > s.reported}
        most = _MOST_TIMED_A_SECOND * (self._closed - self._opened) / 1e9
        rarest = sorted((s for s in counts if 2 < counts[s] < most), key=counts.__getitem__)
        for site in sites:
            site.is_timed = site in rarest[:_TIMED_SITES] and (self._is_seeking or not self._marked)

    def _absorbed_ns(self) -> int:
        """A launch behind other work only shortens the host's next wait, as far as there is one."""
        waited, before = sum(waits.by_thread().values()), self._waited_at_turn
        share = self.queued_behind / max(1, self._spans_in_turn)
        self._waited_at_turn, self.queued_behind, self._spans_in_turn = waited, 0, 0
        return max(0, min(round(share * self.cost_ns), waited - before))

    def _keep_to_budget(self) -> None:
        now = self.now()
        elapsed, self._turn = now - self._turn, now
        # Host time spent while the device had work to do anyway slows nothing.
        cost = min(self.cost_ns - self._absorbed_ns(), max(0, elapsed - self._busy_ns))
        self._busy_ns = max(0, self._busy_ns - elapsed)
        self.cost_ns = 0
        is_open = self.recording or self._covered < self._closed
        self._policy.charge(now, cost if is_open else 0)
        if is_open:
            self._reported_cost += cost
            self._writer.add(Type.COST, end=self._reported_cost)
        if self._mode is not Mode.SAMPLED:
            return
        if self.recording and self._policy.should_close(self._marked and not self._is_seeking):
            self._close_window()
            if not self._policy.reopens:
                self.note(ONE_WINDOW)
        if not is_open:
            sites = list(self._sites.values())
            unseen = sum(site.launches for site in sites if not site.recorded)
            if self._policy.should_open(now, self._launches(), unseen):
                self.open_window()

    def _tick(self) -> None:
        if len(self._sites) > _FEW_SITES:  # a tick looks at every site
            self._next_tick = self.now() + _TICK_NS_PER_SITE * len(self._sites)
        for site in list(self._sites.values()):
            if site.id and site.launches != site.reported:
                site.reported = site.launches
                self._writer.add(Type.COUNT, text=site.name, site=site.id, value=site.reported)
        before, self._waits = self._waits, waits.by_thread()
        self._waited += max((ns - before.get(t, 0) for t, ns in self._waits.items()), default=0)
        self._writer.add(Type.TICK, time=self.now(), value=self._waited)
