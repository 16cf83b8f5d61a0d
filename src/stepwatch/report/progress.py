"""A one-line progress bar. Rich's takes about a millisecond a frame, all of it from the loop."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stepwatch.locks import unless_stuck

_WIDTH = 24
_TIMEOUT_SECONDS = 0.01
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
        self._drawn = self._mid_line = False
        self._lock = threading.RLock()
        self._write_error = sys.stderr.write
        self._streams: list[Any] = []
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, ValueError, TypeError):
                if stream.isatty() and "write" not in vars(stream):
                    vars(stream)["write"] = partial(self._make_way, stream.write)
                    self._streams.append(stream)

    def _make_way(self, write: Callable[[str], int], text: str) -> int:
        """The program's own output goes on a clean line, and the bar waits for that line's end."""
        with unless_stuck(self._lock, _TIMEOUT_SECONDS):
            self._erase()
            if text:
                self._mid_line = not text.endswith("\n")
            return write(text)

    @staticmethod
    def is_wanted() -> bool:
        with suppress(ValueError, AttributeError):
            return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        return False

    def draw(self, steps: int, draining: bool) -> None:
        elapsed = time.monotonic() - self._began
        line = f"{steps:,} {self._unit}s  {_clock(elapsed)}"
        if self._total:
            done = min(1, steps / self._total)
            bar = ("#" * int(done * _WIDTH)).ljust(_WIDTH, "-")
            left = f", {_clock(elapsed * (1 - done) / done)} left" if done else ""
            line = f"{done:4.0%} [{bar}] {steps:,}/{self._total:,}  {_clock(elapsed)}{left}"
        line += (
            "  waiting for the device" if draining else f"  {steps / elapsed:,.1f} {self._unit}s/s"
        )
        with suppress(OSError, ValueError):
            line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1]
        with unless_stuck(self._lock, _TIMEOUT_SECONDS) as held:
            if held and not self._mid_line:
                self._drawn = True
                self._write(f"{_ERASE}{line}\r")

    def close(self) -> None:
        self._erase()
        while self._streams:
            vars(self._streams.pop()).pop("write", None)

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            self._write(_ERASE)

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            self._write_error(text)
            sys.stderr.flush()
