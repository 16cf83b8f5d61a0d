"""Taking a lock that the loop's thread also takes, while holding the collector's."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STUCK_SECONDS = 0.2


@contextmanager
def unless_stuck(lock: threading.RLock) -> Iterator[bool]:
    """Gives whether the lock was had.

    The loop's thread may hold it while a signal handler there asks for a report, and so waits for
    the collector's lock. Waiting in turn would be a deadlock.
    """
    held = lock.acquire(timeout=_STUCK_SECONDS)
    try:
        yield held
    finally:
        if held:
            lock.release()
