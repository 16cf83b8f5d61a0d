"""A bounded stretch of a run in which every launch was recorded, for its timeline."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from stepwatch.recording.timeline import concatenate
from stepwatch.recording.window import Capture

SAMPLED_SPANS = 10_000
_LOOSE_PARTS = 64


class Sampler:
    """Keeps the latest window, unless an earlier one holds far more.

    Two windows are never joined, since the time between them would look idle.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._window = -1
        self._parts: tuple[Capture, ...] = ()
        self._earlier: tuple[Capture, ...] = ()

    def add(self, capture: Capture) -> None:
        if capture.window != self._window:
            self._window, self._earlier, self._parts = capture.window, self._better(), ()
        self._parts += (capture,)
        if len(self._parts) > _LOOSE_PARTS or _size(self._parts) > 2 * self._most:
            self._parts = (self._joined(self._parts),)

    def copy(self) -> Sampler:
        return copy(self)

    def sample(self) -> Capture | None:
        parts = self._better()
        return self._joined(parts) if _size(parts) else None

    def _better(self) -> tuple[Capture, ...]:
        is_enough = 2 * _size(self._parts) >= min(self._most, _size(self._earlier))
        return self._parts if is_enough else self._earlier

    def _joined(self, parts: tuple[Capture, ...]) -> Capture:
        spans, since = concatenate([part.spans for part in parts]), parts[0].window
        if len(spans) > self._most:
            since = int(spans.extra["launched"][-self._most - 1]) + 1
            spans = spans.select(np.arange(len(spans) - self._most, len(spans)))
        return replace(parts[-1], window=since, spans=spans)


def _size(parts: tuple[Capture, ...]) -> int:
    return sum(len(part.spans) for part in parts)
