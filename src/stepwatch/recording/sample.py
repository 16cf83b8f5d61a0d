"""The one window of a run whose detail is kept. All the others are folded into totals."""

from __future__ import annotations

from dataclasses import replace

from stepwatch.recording.window import Capture, joined

SAMPLED_SPANS = 20_000
_LOOSE_PARTS, _ENOUGH_MARKS, _CALLS_PER_SPAN = 64, 4, 4
Parts = tuple[Capture, ...]


class Sampler:
    """Keeps the latest window, unless an earlier one holds far more.

    Two windows are never joined, since the time between them would look idle.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._window = -1
        self._parts: Parts = ()
        self._earlier: Parts = ()

    def add(self, capture: Capture) -> None:
        if capture.window != self._window:
            self._window, self._earlier, self._parts = capture.window, self._better(), ()
        self._parts += (capture,)
        if len(self._parts) > _LOOSE_PARTS or _size(self._parts) > 2 * self._most:
            self._parts = (self._joined(self._parts),)

    def sample(self) -> Capture | None:
        """The same object for as long as nothing is added to it."""
        parts = self._better()
        if len(parts) > 1 or _size(parts) > self._most:
            is_latest, parts = parts is self._parts, (self._joined(parts),)
            if is_latest:
                self._parts = parts
            else:
                self._earlier = parts
        return parts[0] if _size(parts) else None

    def _better(self) -> Parts:
        is_enough = 2 * _size(self._parts) >= min(self._most, _size(self._earlier))
        has_steps = _marks(self._parts) >= min(_ENOUGH_MARKS, _marks(self._earlier))
        return self._parts if is_enough and has_steps else self._earlier

    def _joined(self, parts: Parts) -> Capture:
        """The latest stretch that fits."""
        whole, most = joined(parts), self._most
        for times, room in (
            (whole.spans.extra["launched"], most),
            (whole.calls.start, _CALLS_PER_SPAN * most),
            (whole.marks[:, 0], _CALLS_PER_SPAN * most),
        ):
            if len(times) > room and (since := int(times[-room - 1]) + 1) > whole.window:
                whole = replace(whole.between(since, whole.until), window=since)
        return whole


def _size(parts: Parts) -> int:
    return sum(len(part.spans) for part in parts)


def _marks(parts: Parts) -> int:
    return sum(len(part.marks) for part in parts)
