"""A one-line progress bar. Rich's takes about a millisecond a frame, all of it from the loop."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

_WIDTH = 24
_ERASE = "\r\x1b[K"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        if minutes >= 60
        else f"{minutes}:{seconds:02}"
    )


class ProgressBar:
    def __init__(self, total: int | None, unit: str) -> None:
        self._total, self._unit = total, "".join(filter(str.isprintable, unit))
        self._began = time.monotonic()
        self._drawn = False

    @staticmethod
    def is_wanted() -> bool:
        with suppress(ValueError, AttributeError):
            return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        return False

    def draw(self, steps: int) -> None:
        elapsed = time.monotonic() - self._began
        line = f"{steps:,} {self._unit}s  {_clock(elapsed)}"
        if self._total:
            done = min(1, steps / self._total)
            bar = ("#" * int(done * _WIDTH)).ljust(_WIDTH, "-")
            left = f", {_clock(elapsed * (1 - done) / done)} left" if done else ""
            line = f"{done:4.0%} [{bar}] {steps:,}/{self._total:,}  {_clock(elapsed)}{left}"
        line += f"  {steps / elapsed:,.1f} {self._unit}s/s"
        with suppress(OSError, ValueError):
            line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1]
        self._drawn = True
        # The cursor goes back to the margin, so the program's own next line covers the bar.
        self._write(f"{_ERASE}{line}\r")

    def erase(self) -> None:
        if self._drawn:
            self._write(_ERASE)

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()
