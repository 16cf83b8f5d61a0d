"""Stands in for a screen: another thread that needs the queue sixty times a second."""

from __future__ import annotations

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from stepwatch.collect.devices.protocol import Device

_FRAME_SECONDS = 1 / 60


class Frames:
    """A frame writes a value on the device and reads it back."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._ended = threading.Event()
        self.waits_ns: list[int] = []

    def __enter__(self) -> Self:
        pool = ThreadPoolExecutor(1)
        self._drawing = pool.submit(self._draw)
        pool.shutdown(wait=False)
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._drawing.result()

    def _draw(self) -> None:
        device = self._device
        while True:
            began = time.perf_counter_ns()
            submission = device.open()
            device.commit(submission)
            device.wait(submission)
            self.waits_ns.append(time.perf_counter_ns() - began)
            device.timing(submission)
            if self._ended.wait(max(0, _FRAME_SECONDS - self.waits_ns[-1] / 1e9)):
                return
