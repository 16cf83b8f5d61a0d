"""The kernel table of the whole process, switched on by STEPWATCH_PROFILE."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwatch.collect.profile import Profile

__all__ = ["enabled", "report", "reset"]


def _start() -> Profile | None:
    setting = os.environ.get("STEPWATCH_PROFILE", "").strip().lower()
    if setting in ("", "0"):
        return None
    from stepwatch.collect.profile import start_profile

    return start_profile(setting)


_profile = _start()


def enabled() -> bool:
    """Whether STEPWATCH_PROFILE was set when stepwatch was imported."""
    return _profile is not None


def report() -> list[tuple[str, int, float]]:
    """(name, dispatches, GPU seconds) for each kernel, slowest first. Waits for queued work."""
    rows = _profile.table().kernels if _profile else []
    return [(row.label, row.count, row.total_ns / 1e9) for row in rows]


def reset() -> None:
    """Forget every kernel launched so far."""
    if _profile:
        _profile.reset()
