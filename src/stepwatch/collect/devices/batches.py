"""Device time for `watch` from whole submissions, on a device that shows no single launch."""

from __future__ import annotations

from collections import deque

from stepwatch.collect.devices.clock import UNTIMED
from stepwatch.collect.devices.protocol import Device, Submission
from stepwatch.collect.devices.recorder import Launch, Recorder, harmless

_NAME = "each batch"


class BatchSource(Recorder):
    def __init__(self, device: Device) -> None:
        super().__init__(device.host_clock)
        self.backend, self.method = device.backend, f"{device.clock}, a batch at a time"
        self._device, self._free_at = device, 0
        self._index = self.device_index(None, device.name, device.index)
        self._pending: deque[tuple[Launch, Submission]] = deque()

    @harmless
    def add(self, submission: Submission, is_timed: bool) -> None:
        """Takes one that has just been committed."""
        site = self.site(_NAME)
        site.launches += 1
        if is_timed:
            with self.lock:
                launch = self.launch(site, self.now())
                self._pending.append((launch, submission))
        elif self.recording:
            self.open_window()  # this batch began before the window did
        self.counted(site)

    def collect(self, draining: bool) -> int | None:
        device = self._device
        while self._pending and device.is_done(self._pending[0][1]):
            launch, submission = self._pending.popleft()
            span = UNTIMED
            if not device.has_run(submission):
                self.note("the device dropped a batch, whose steps did not run")
            elif (timing := device.timing(submission)) and timing.busy_ns is not None:
                start = max(self._free_at, launch.time)
                span = (start, start + timing.busy_ns)
                self._free_at = span[1]
            self.emit(launch, span, self._index)
        return self._pending[0][0].time if self._pending else None
