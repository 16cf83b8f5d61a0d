"""Taking a lock whose holder may never let go."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STUCK_SECONDS = 0.2


@contextmanager
def unless_stuck(lock: threading.RLock, seconds: float = _STUCK_SECONDS) -> Iterator[bool]:
    """Gives whether the lock was had.

    The loop's thread may hold it while a signal handler there asks for a report, and so waits for
    the collector's lock. Waiting in turn would be a deadlock. After a fork, a holder may be gone.
    """
    held = lock.acquire(timeout=seconds)
    try:
        yield held
    finally:
        if held:
            lock.release()
