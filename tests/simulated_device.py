"""A device on a virtual clock, for tests of timing logic and faults."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from threading import get_ident

import numpy as np

from stepwatch.collect.devices import waits, wire
from stepwatch.collect.devices.clock import UNTIMED, DeviceClock
from stepwatch.collect.devices.events import EventSource
from stepwatch.collect.devices.protocol import Device, Source, Submission, Timing
from stepwatch.collect.devices.recorder import Launch, Recorder
from stepwatch.recording.busy import busy_time


@dataclass
class Traits:
    launch_ns: int = 4_000
    recording_ns: int = 0  # host time that recording adds to a launch
    queue_depth: int = 1024
    tick_ns: float = 1.0
    period_is_known: bool = True
    has_records: bool = True  # otherwise there are only events, in float32 milliseconds
    zero_every: int = 0  # every nth record has zero timestamps
    drop_every: int = 0  # every nth record is lost
    most_passes: int | None = None  # a submission of more launches is dropped, with no error


class SimulatedQueue:
    """What a step launches into. Time passes only through these calls."""

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.time = 1_000_000_000
        self.recorder = _SimulatedSource(self)
        self.submission: Submission | None = None
        self.is_lost = False
        self._free_at: dict[int, int] = {}
        self._ends: deque[int] = deque(maxlen=traits.queue_depth)

    def now(self) -> int:
        return self.time

    def host_work(self, ns: int) -> None:
        self.time += ns

    def launch(
        self,
        name: str,
        ns: int,
        stream: int = 0,
        grid: tuple[int, ...] = (1,),
        timestamps: tuple[int, int] | None = None,
        kind: int = wire.KERNEL,
    ) -> None:
        """Queues `ns` of device work. `timestamps` replaces the ticks that it reports."""
        recorder, traits = self.recorder, self.traits
        site = recorder.site(name, kind)
        site.launches += 1
        launch = Launch(site, site.launches, self.time, grid, get_ident())
        if len(self._ends) == traits.queue_depth:
            self.time = max(self.time, self._ends[0])
        self.time += traits.launch_ns + recorder.recording * traits.recording_ns
        start = max(self.time, self._free_at.get(stream, 0))
        end = self._free_at[stream] = start + ns
        self._ends.append(end)
        timestamps = timestamps or (round(start / traits.tick_ns), round(end / traits.tick_ns))
        if submission := self.submission:
            submission.passes += 1
            submission.state.append(recorder.clock.convert(*timestamps, launch.time))
        if recorder.recording:
            recorder.cost_ns += traits.recording_ns
            recorder.pending.append((launch, end, timestamps, stream))
        recorder.counted(site)

    def blocking_copy(self, ns: int) -> None:
        self.launch("[copy host to device]", ns, grid=(), kind=wire.COPY)
        self.finish()

    def idle_at(self) -> int:
        return max([self.time, *self._free_at.values()])

    def forget_after(self, time: int) -> None:
        self._free_at = {stream: min(end, time) for stream, end in self._free_at.items()}

    def finish(self, until: int | None = None) -> None:
        blocked = max(0, (until or self.idle_at()) - self.time)
        waits.cell()[0] += blocked
        self.time += blocked
        self.recorder.emit_call("simulatedDeviceSynchronize", self.time - blocked)


class _SimulatedSource(Recorder):
    backend = "simulated"
    method = "simulated timestamps"

    def __init__(self, queue: SimulatedQueue) -> None:
        super().__init__(queue.now)
        self._queue, self._records = queue, 0
        self.clock = DeviceClock(queue.traits.tick_ns if queue.traits.period_is_known else None)
        self.pending: deque[tuple[Launch, int, tuple[int, int], int]] = deque()
        self.device_index(None, SimulatedDevice.name)

    def collect(self, draining: bool) -> int | None:
        traits = self._queue.traits
        while self.pending and self.pending[0][1] <= self.now():
            launch, _, timestamps, stream = self.pending.popleft()
            self._records += 1
            if traits.drop_every and not self._records % traits.drop_every:
                self.count_dropped(1)
                continue
            if traits.zero_every and not self._records % traits.zero_every:
                timestamps = (0, 0)
            self.emit(launch, self.clock.convert(*timestamps, launch.time), 0, stream)
        return self.pending[0][0].time if self.pending else None


class _SimulatedEvents:
    """An event is the time at which its stream reaches it."""

    def __init__(self, queue: SimulatedQueue) -> None:
        self._queue = queue

    def record(self) -> int:
        return self._queue.idle_at()

    def device(self) -> tuple[int, str]:
        return 0, SimulatedDevice.name

    def is_done(self, event: int) -> bool:
        return event <= self._queue.time

    def elapsed_ms(self, earlier: int, later: int) -> float:
        return float(struct.unpack("f", struct.pack("f", (later - earlier) / 1e6))[0])

    def long_waits_ns(self) -> int:
        return waits.cell()[0]


class SimulatedDevice(Device):
    backend = "simulated"
    name = "simulated device"
    index = 0
    counts_passes = True

    def __init__(self, traits: Traits | None = None) -> None:
        self.queue = SimulatedQueue(traits or Traits())
        self.host_clock = self.queue.now
        self.clock = "simulated timestamps" if self.queue.traits.period_is_known else None

    @property
    def native(self) -> SimulatedQueue:
        return self.queue

    def pause(self, ns: int) -> None:
        self.queue.host_work(ns)

    def open(self, timed: bool = True) -> Submission:
        self.queue.submission = Submission(self.queue, [], fence=self.queue.idle_at())
        return self.queue.submission

    def commit(self, submission: Submission) -> None:
        self.abandon(submission)
        if self._drops(submission):
            self.queue.forget_after(submission.fence)
        submission.fence = self.queue.idle_at()

    def _drops(self, submission: Submission) -> bool:
        most = self.queue.traits.most_passes
        return most is not None and submission.passes > most

    def abandon(self, submission: Submission) -> None:
        self.queue.submission = None

    def wait(self, submission: Submission | None = None) -> None:
        self.queue.finish(submission.fence if submission else None)

    def is_done(self, submission: Submission) -> bool:
        if self.queue.is_lost:
            raise RuntimeError("the simulated device was unplugged")
        return bool(submission.fence <= self.queue.time)

    def has_run(self, submission: Submission) -> bool:
        return submission.fence <= self.queue.time and not self._drops(submission)

    def timing(self, submission: Submission) -> Timing | None:
        if not self.clock or UNTIMED in submission.state:
            return None
        busy_ns = busy_time(*np.array(submission.state, np.int64).reshape(-1, 2).T)
        return Timing(busy_ns, busy_ns)

    def sources(self) -> Sequence[Source]:
        if self.queue.traits.has_records:
            return [self.queue.recorder, self._events(needed=False)]
        return [self._events(needed=True)]

    def _events(self, needed: bool) -> Source:
        return EventSource(
            self.backend, _SimulatedEvents(self.queue), self.queue.now, lambda: needed
        )
