"""Raw device timestamps, turned into nanoseconds near the host's clock."""

from __future__ import annotations

UNTIMED = (0, 0)


class DeviceClock:
    def __init__(self, period_ns: float | None) -> None:
        self.period_ns = period_ns
        self._origin: tuple[int, int] | None = None

    def anchor(self, ticks: int, host_ns: int) -> None:
        """Two readings of one moment. Only the first pair counts."""
        self._origin = self._origin or (ticks, host_ns)

    def convert(self, start: int, end: int, launched: int) -> tuple[int, int]:
        """A span in nanoseconds, or UNTIMED for a zero or reversed pair or an unknown period."""
        if not self.period_ns or not 0 < start <= end:
            return UNTIMED
        # Counting from the first timestamp keeps large tick counts out of floating point.
        ticks, host = self._origin = self._origin or (start, launched)
        began = host + round((start - ticks) * self.period_ns)
        length = round((end - start) * self.period_ns)
        if began <= 0 or began + length >= 1 << 62:
            return UNTIMED
        if began < launched:  # the first work started later than was assumed
            self._origin, began = (ticks, host + launched - began), launched
        return began, began + length
