"""What a replay says about a change."""

from __future__ import annotations

import shlex
from typing import NamedTuple


class Change(NamedTuple):
    graph: bool = False
    no_sync: bool = False
    scale: tuple[tuple[str, float], ...] = ()
    fix: tuple[int, ...] = ()  # findings, from 1

    @property
    def flags(self) -> str:
        """As they would be typed. Empty for no change."""
        scales = (f"--scale {shlex.quote(f'{name}={factor:g}')}" for name, factor in self.scale)
        return " ".join(
            [
                *(f"--fix {number}" for number in self.fix),
                *(["--no-sync"] if self.no_sync else []),
                *(["--graph"] if self.graph else []),
                *scales,
            ]
        )


class Outcome(NamedTuple):
    change: Change
    step_ns: float
    error: float  # the share of that time by which it may well be off
    assumptions: list[str]


class Forecast(NamedTuple):
    steps: int
    step_source: str
    traced_ns: float  # the trace's own time per step
    baseline_ns: float  # that, or the unprofiled time if it was given
    outcome: Outcome
    candidates: list[Outcome]  # if no change was named, the likely ones, best first
    warnings: list[str]
