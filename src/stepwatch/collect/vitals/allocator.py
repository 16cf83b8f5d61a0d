"""PyTorch's CUDA allocator, and the line whose tensors are kept. Standard library only."""

from __future__ import annotations

import atexit
import json
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from stepwatch.collect import feed
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.host import dynamo
from stepwatch.collect.host.stack_sampler import stack_sampler
from stepwatch.log import debug
from stepwatch.recording.gauges import Gauge

_READ_EVERY_SECONDS, _CLOSEST_SECONDS = 0.25, 0.09
_RISES, _LEAST_GROWTH, _MOST_BLOCKS, _DEEPEST, _LEAST_TRACKED = 6, 16 << 20, 50_000, 64, 2


def _statistics(torch: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """Asking makes no CUDA call, so it starts nothing and cannot spoil a graph's capture."""
    for device in range(torch.cuda.device_count()):
        found = torch.cuda.memory_stats_as_nested_dict(device)
        if found["reserved_bytes"]["all"]["peak"]:
            yield device, found


class _LeakTracker:
    """Once memory keeps rising, has PyTorch note stacks for a moment, and sees which stay alive."""

    def __init__(self) -> None:
        self._peaks = deque[tuple[int, int]](maxlen=_RISES + 1)  # a reading's number, its peak
        self._readings, self._wait = 0, 0
        self._stop_at = self._look_at = 0

    def follow(self, torch: Any, peak: int, blocks: int) -> None:
        self._readings += 1
        if self._readings == self._stop_at:
            self.stop(torch)
        elif self._readings == self._look_at and blocks < _MOST_BLOCKS:
            self._name_the_kept(torch)
        elif not self._look_at and not (self._peaks and peak == self._peaks[-1][1]):
            self._peaks.append((self._readings, peak))
            if self._is_rising() and self._may_track(torch):
                torch.cuda.memory._record_memory_history("state", context="state", stacks="python")
                self._stop_at = self._readings + self._wait
                self._look_at = self._stop_at + 2 * self._wait  # by then a step's own are freed

    def _is_rising(self) -> bool:
        gaps, rises = ([b[i] - a[i] for a, b in pairwise(self._peaks)] for i in (0, 1))
        if len(rises) < _RISES or sum(rises) < _LEAST_GROWTH:
            return False
        self._wait = max(_LEAST_TRACKED, *gaps)
        return max(rises) < 5 * min(rises) and max(gaps) <= 2 * min(gaps)

    @staticmethod
    def _may_track(torch: Any) -> bool:
        """A snapshot would import Inductor, which takes seconds. An optimizer already has."""
        return "torch._inductor" in sys.modules and not torch._C._cuda_isHistoryEnabled()

    def stop(self, torch: Any) -> None:
        if self._stop_at:
            self._stop_at = 0
            torch.cuda.memory._record_memory_history(None)

    @staticmethod
    def _name_the_kept(torch: Any) -> None:
        kept = Counter[tuple[tuple[str, int, str], ...]]()
        for segment in torch.cuda.memory._snapshot()["segments"]:
            for block in segment["blocks"]:
                if block["state"] == "active_allocated" and (frames := block.get("frames")):
                    stack = ((f["filename"], f["line"], f["name"]) for f in frames[:_DEEPEST])
                    kept[tuple(stack)] += block["size"]
        if kept and (sampler := stack_sampler()):
            sampler.name_kept(json.dumps(kept.most_common(1)[0][0][::-1]).encode())


class Allocator:
    """Its readings go into the stack sampler's stream. Every call holds `feed.lock`."""

    def __init__(self) -> None:
        self._due, self._has_failed, self._tracker = 0.0, False, _LeakTracker()

    def take_turn(self) -> float:
        torch, now = sys.modules.get("torch"), time.monotonic()
        if getattr(getattr(torch, "cuda", None), "_initialized", False) and now > self._due:
            self._due = now + _CLOSEST_SECONDS
            self._attempt(self._read, torch)
        return _READ_EVERY_SECONDS

    def _attempt(self, action: Any, torch: Any) -> None:
        try:
            if not self._has_failed:
                action(torch)
        except Exception:
            debug("PyTorch's allocator cannot be read", exc_info=True)
            self._has_failed = True

    def _read(self, torch: Any) -> None:
        if not (sampler := stack_sampler()):
            return
        peak = blocks = 0
        for device, found in _statistics(torch):
            allocated = found["allocated_bytes"]["all"]
            sampler.gauge(Gauge.ALLOCATED, device, allocated["current"])
            sampler.gauge(Gauge.PEAK_ALLOCATED, device, allocated["peak"])
            sampler.gauge(Gauge.RESERVED, device, found["reserved_bytes"]["all"]["peak"])
            sampler.gauge(Gauge.RETRIES, device, found["num_alloc_retries"])
            peak, blocks = peak + allocated["peak"], blocks + found["active"]["all"]["current"]
        self._tracker.follow(torch, peak, blocks)

    def close(self) -> None:
        """Takes a last reading, and leaves PyTorch as it was."""
        self._due = 0
        self.take_turn()
        self._attempt(self._tracker.stop, sys.modules.get("torch"))
        self._tracker = _LeakTracker()

    def follow_from_cudas_start(self) -> None:
        """For `run`: a process that never uses CUDA gets no thread."""

        def start() -> None:
            feed.collector.add(self.take_turn)
            atexit.register(end)

        def end() -> None:
            with feed.lock:
                feed.collector.remove(self.take_turn)
                self.close()

        def ask(_: Patches, torch: Any) -> None:
            dynamo.hide(start, with_callees=True)
            torch.cuda._lazy_call(start)

        Patches("torch", ask).acquire(self)


ALLOCATOR = Allocator()
