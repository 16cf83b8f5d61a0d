"""The times of one run of some benchmarks, and a history of such runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class LineTime(NamedTuple):
    """Microseconds per step. Waits are left out: they are some other line's GPU time."""

    file: str
    line: int
    function: str
    host: float
    gpu: float


class Parts(NamedTuple):
    """Microseconds per step."""

    host: dict[str, float]  # phases that add up to the step
    gpu: float | None
    kernels: dict[str, float]
    lines: Sequence[LineTime] = ()


@dataclass(frozen=True)
class Results:
    times: dict[str, float]  # by series. Each is above 0
    unit: str = ""  # "us", "s", or empty if it is not known
    hardware: dict[str, str] = field(default_factory=dict)
    parts: dict[str, Parts] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Entry:
    results: Results
    label: str  # its commit, or its place in the file
    regressions: frozenset[str] = frozenset()
    accepted: frozenset[str] = frozenset()
    slow_all_over: bool = False

    def counts_for(self, series: str) -> bool:
        """A run that failed is no part of the baseline, unless it was accepted."""
        return series in self.accepted or not (self.slow_all_over or series in self.regressions)
