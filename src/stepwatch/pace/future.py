"""Something to wait for, with no lock that a signal handler could find held."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

_SIGNAL_CHECK_SECONDS = 0.1  # a signal that lands on another thread does not end a wait


class Future:
    def __init__(self) -> None:
        self.done = False
        self._callbacks: list[Callable[[], object]] = []

    def set_result(self) -> None:
        self.done = True
        with suppress(IndexError):
            while True:
                self._callbacks.pop()()

    def then(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self.done:
            self.set_result()

    def wait(self, seconds: float = inf) -> None:
        gate, deadline = threading.Lock(), time.monotonic() + seconds
        gate.acquire()
        self.then(gate.release)
        while not self.done and time.monotonic() < deadline:
            gate.acquire(timeout=_SIGNAL_CHECK_SECONDS)

    async def wait_async(self, seconds: float | None = None) -> None:
        if self.done:
            return
        import asyncio

        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the event loop may have closed
                loop.call_soon_threadsafe(done.set)

        self.then(wake)
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
