"""A process's memory, and how much more it could have."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from stepwatch.recording.gauges import Gauge

_SYSTEM_EVERY_SECONDS = 10
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroups 2 and 1


def _limits(pid: int) -> list[int]:
    """Those of a container or a Slurm job."""
    found = []
    with suppress(OSError, ValueError):
        for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            folders = PurePosixPath(group), *PurePosixPath(group).parents
            for folder in folders if controller in _LIMIT_FILES else ():
                with suppress(OSError, ValueError):
                    path = f"/sys/fs/cgroup/{controller}{folder}/{_LIMIT_FILES[controller]}"
                    found.append(int(Path(path).read_text()))
    return found


class HostMemory:
    def __init__(self, pid: int) -> None:
        self._pid, self._limits = pid, _limits(pid)
        self._process: psutil.Process | None = None
        self._due, self._capacity, self._most = 0.0, 0, 0

    def read(self) -> dict[Gauge, int]:
        """Without mapped files, which the system can drop. Empty once the process has gone."""
        try:
            self._process = self._process or psutil.Process(self._pid)
            used = self._process.memory_info()
            own = used.rss - getattr(used, "shared", 0)
            if time.monotonic() >= self._due:
                whole, self._due = psutil.virtual_memory(), time.monotonic() + _SYSTEM_EVERY_SECONDS
                self._capacity = min([whole.total, *self._limits])
                self._most = min(own + whole.available, self._capacity)
        except (psutil.Error, OSError):
            return {}
        free = max(0, self._most - own)
        found = {Gauge.OWN_MEMORY: own, Gauge.FREE_MEMORY: free, Gauge.CAPACITY: self._capacity}
        return found if own > 0 else {}
