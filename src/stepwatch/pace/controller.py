"""Measurements in, a batch size out. It has no clock and no thread."""

from __future__ import annotations

from collections import deque
from math import inf
from statistics import median
from typing import NamedTuple

DEFAULT_TARGET_NS = 8_000_000
LARGEST_BATCH = 1 << 20
# Two batches are in flight. What is left of the target is for noise and the newcomer's own submit.
_AIM, _LEAST_SHARE, _MOST_SHARE = 0.45, 0.38, 0.475
_GROWTH = 8
_SAMPLES, _SAMPLES_OF_A_CHANGE, _CHANGE = 8, 3, 1.5
LONGEST_ENCODE_NS = 50_000_000  # so that a loop bound by the host still answers its controls
_ALIKE, _ALIKE_PER_SAMPLE = 0.8, 4
_WAKE_UP_NS = 1_000_000


class _Sample(NamedTuple):
    steps: int
    held_ns: float  # per step
    host_ns: float  # per step


class Controller:
    """Any thread may set `target_ns` (None turns pacing off) and `fixed`, and read the rest."""

    def __init__(
        self,
        target_ns: int | None,
        fixed: int | None = None,
        largest: int = LARGEST_BATCH,
        multiple: int = 1,
    ) -> None:
        self.target_ns, self.fixed, self.multiple = target_ns, fixed, multiple
        self.largest = largest
        self._last_target_ns = target_ns or DEFAULT_TARGET_NS
        self._samples: deque[_Sample] = deque(maxlen=_SAMPLES)
        self.adaptive_size = 1
        # A step's time on the queue: the usual one, and one that is rarely exceeded. 0 at first.
        self.typical_ns = self.safe_ns = self.soonest_ns = 0.0
        self._host_ns = 0.0
        self._most_measured = self._settled_steps = self._alike = 0

    def observe(self, steps: int, held_ns: int, host_ns: int = 0) -> None:
        """Takes in a finished batch: its time on the queue, and the time it took to encode."""
        cost = max(1, held_ns) / steps
        if steps == self._settled_steps and _ALIKE * self.typical_ns < cost <= self.safe_ns:
            # Nothing new, which is the usual case. Only some of these are worth the sums.
            self._alike += 1
            if self._alike % _ALIKE_PER_SAMPLE:
                return
        latest = _Sample(steps, cost, host_ns / steps)
        # Much smaller batches look slower than they are, for each has a fixed cost.
        samples = [each for each in self._samples if 2 * each.steps > steps]
        samples.append(latest)
        if _has_changed([each.held_ns for each in samples]):
            samples = samples[-_SAMPLES_OF_A_CHANGE:]
        self._samples = deque(samples, _SAMPLES)
        costs = sorted(each.held_ns for each in self._samples)
        self.typical_ns = costs[(len(costs) - 1) // 2]
        self.soonest_ns = min(self.typical_ns, latest.held_ns)
        # A slow batch counts at once. If it stays the only one, it is forgotten at once too.
        self.safe_ns = max(latest.held_ns, costs[max(0, len(costs) - 2)])
        self._host_ns = min(latest.host_ns, median(each.host_ns for each in self._samples))
        self._most_measured = max(each.steps for each in self._samples)
        is_settled = len(costs) == _SAMPLES and _ALIKE * self.safe_ns < self.typical_ns
        self._settled_steps = steps if is_settled else 0

    def size(self) -> int:
        """The steps in the next batch."""
        target = self._last_target_ns = self.target_ns or self._last_target_ns
        if self.safe_ns:
            cost = max(self.safe_ns, self._host_ns * min(1, _AIM * target / LONGEST_ENCODE_NS))
            if not _LEAST_SHARE <= self.adaptive_size * cost / target <= _MOST_SHARE:
                fit = min(round(_AIM * target / cost), int(target / 2 / cost))
                size = max(1, min(fit, _GROWTH * self._most_measured, self.largest))
                self.adaptive_size = size - size % self.multiple or size
        return self.fixed or self.adaptive_size

    def lead_ns(self, queued_steps: int, steps: int) -> float:
        """How long before the queue runs dry a batch may join it: 0 is not until it has."""
        target = self.target_ns
        if target is None or (self.safe_ns and (queued_steps + steps) * self.safe_ns <= target):
            return inf
        if not self.safe_ns:
            return 0
        # A forecast can be wrong, so take no more than the host needs.
        return max(0, min(target - steps * self.safe_ns, steps * self._host_ns + _WAKE_UP_NS))


def _has_changed(costs: list[float]) -> bool:
    earlier, recent = costs[:-_SAMPLES_OF_A_CHANGE], costs[-_SAMPLES_OF_A_CHANGE:]
    if not earlier:
        return False
    usual = median(earlier)
    return min(recent) > _CHANGE * usual or _CHANGE * max(recent) < usual
