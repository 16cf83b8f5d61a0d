"""When a source written in Python records. cuda/sampler/windows.c follows the same rules."""

from __future__ import annotations

_TOLERATED_DEBT_NS = 10_000_000
_HOPELESS_DEBT_NS = 2_000_000_000
_MARKS_PER_WINDOW = 3
_SPANS_PER_WINDOW = 500  # enough to see a step repeat where nobody marks it
_PERIOD_NS = 80_000_000
_CHANGE = 2


class WindowPolicy:
    """Keeps a window open while the budget pays for it, and opens the next once it has."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._credit = 0.0
        self._early_gap, self._early_from = _PERIOD_NS, 0
        self.opened()

    def opened(self) -> None:
        self.marks = self.spans = 0
        self._debt = self._window_rate = self._open_ns = 0.0
        self._usual_rate: float | None = None
        self._period: tuple[int, int, int] | None = None
        self._changed_periods = 0

    def charge(self, cost_ns: int, elapsed_ns: int) -> None:
        earned = self._budget * elapsed_ns
        self._debt = max(0, self._debt + cost_ns - earned)
        self._credit = min(0, self._credit + earned - cost_ns)

    def should_close(self, marked: bool, elapsed_ns: int) -> bool:
        self._open_ns += elapsed_ns
        self._window_rate = self.spans / max(1, self._open_ns)
        enough = self.spans >= _SPANS_PER_WINDOW and (self.marks >= _MARKS_PER_WINDOW or not marked)
        return self._debt > (_TOLERATED_DEBT_NS if enough else _HOPELESS_DEBT_NS)

    def should_open(self, now: int, launches: int, unseen_launches: int) -> bool:
        """A loop that has changed gets a window ahead of time, but ever more rarely."""
        if self._has_changed(now, launches, unseen_launches) and now >= self._early_from:
            self._early_gap *= 2
            self._early_from = now + self._early_gap
            return True
        return self._credit >= 0

    def _has_changed(self, now: int, launches: int, unseen: int) -> bool:
        began, launches_before, unseen_before = self._period = self._period or (
            now,
            launches,
            unseen,
        )
        if now - began >= _PERIOD_NS and launches > launches_before:
            self._period = (now, launches, unseen)
            rate = (launches - launches_before) / (now - began)
            # Recording slows a loop, so the usual pace is the one just after, unless slower.
            usual = self._usual_rate = self._usual_rate or max(rate, self._window_rate)
            other_pace = not usual / _CHANGE < rate < usual * _CHANGE
            self._changed_periods = self._changed_periods + 1 if other_pace else 0
            if 2 * (unseen - unseen_before) > launches - launches_before:
                self._changed_periods = 2
        return self._changed_periods >= 2
