"""How long each thread has been blocked on a device."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from threading import get_ident
from typing import Any

# Thread ids are reused, so this stays small.
_cells: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])


def cell() -> list[int]:
    """The calling thread's wait so far in nanoseconds, and when a wait in progress began, or 0."""
    return _cells[get_ident()]


def by_thread() -> dict[int, int]:
    """Each thread's wait, including one in progress."""
    now, cells = time.perf_counter_ns(), _cells.copy().items()
    return {thread: waited + (since and now - since) for thread, (waited, since) in cells}


class _Waiting:
    def __enter__(self) -> None:
        waited = cell()
        self._cell = None if waited[1] else waited  # a wait inside a wait counts once
        if self._cell:
            waited[1] = time.perf_counter_ns()

    def __exit__(self, *exception: object) -> None:
        if waited := self._cell:
            waited[:] = waited[0] + time.perf_counter_ns() - waited[1], 0


def counted_as_wait(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the time spent in it added to the calling thread's wait."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Waiting():
            return function(*args, **kwargs)

    return wrapper


def counted_as_await(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same for an `__await__` method, whatever other tasks do meanwhile."""

    def wrapper(awaitable: Any) -> Any:
        with _Waiting():
            return (yield from method(awaitable))

    return wrapper


def poll_until(done: Callable[[], bool]) -> None:
    """Sleeps between polls, a little longer each time, so a wait overshoots by about 5%."""
    began = time.perf_counter()
    while not done():
        time.sleep(min(0.05 * (time.perf_counter() - began), 0.005))
