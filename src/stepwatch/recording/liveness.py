"""When a process last ended a step, and where each of its threads is now."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from stepwatch.recording.timeline import Column


@dataclass
class Progress:
    last: int = 0  # on the monotonic clock. 0 while no step is expected
    longest_ns: int = 0  # between two steps
    count: int = 0

    def add(self, times: Column) -> None:
        if len(times):
            times = np.maximum.accumulate(np.r_[self.last or times[0], times])
            self.longest_ns = max(self.longest_ns, int(np.diff(times).max()))
            self.last, self.count = int(times[-1]), self.count + len(times) - 1


@dataclass
class RollCall:
    time: int = 0
    threads: dict[int, tuple[int, int]] = field(default_factory=dict)  # each one's stack and flags
