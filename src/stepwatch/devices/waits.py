"""How long each thread has been blocked on a device."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from threading import get_ident
from typing import Any

# Thread ids are reused, so this stays small.
_cells: defaultdict[int, list[int]] = defaultdict(lambda: [0])


def cell() -> list[int]:
    """Holds the calling thread's wait in nanoseconds. Only differences mean anything."""
    return _cells[get_ident()]


def by_thread() -> dict[int, int]:
    return {thread: waited for thread, (waited,) in _cells.copy().items()}


def counted_as_wait(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the time spent in it added to the calling thread's wait."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        waited = cell()
        before, began = waited[0], time.perf_counter_ns()
        try:
            return function(*args, **kwargs)
        finally:
            waited[0] = before + time.perf_counter_ns() - began  # nested waits count once

    return wrapper


def poll_until(done: Callable[[], bool]) -> None:
    """Sleeps between polls, a little longer each time, so a wait overshoots by about 5%."""
    began = time.perf_counter()
    while not done():
        time.sleep(min(0.05 * (time.perf_counter() - began), 0.005))
