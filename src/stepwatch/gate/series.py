"""The times of one run of some benchmarks, and a history of such runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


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


class Direction(NamedTuple):
    higher: bool = False  # is better
    source: Literal["flag", "file", "unit", "name", "default"] = "default"

    @property
    def sign(self) -> int:
        """Turns the logarithm of a value into one that grows as it gets worse."""
        return -1 if self.higher else 1


@dataclass(frozen=True)
class Results:
    times: dict[str, float]  # or rates or sizes, by series. Each is above 0
    unit: str = ""  # as the file has it. Empty if it is not known, or the series' differ
    hardware: dict[str, str] = field(default_factory=dict)
    parts: dict[str, Parts] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)  # where they differ
    directions: dict[str, Direction] = field(default_factory=dict)

    def unit_of(self, series: str) -> str:
        return self.units.get(series, self.unit)


@dataclass(frozen=True)
class Entry:
    results: Results
    label: str  # its commit, or its place in the file
    regressions: frozenset[str] = frozenset()
    accepted: frozenset[str] = frozenset()
    slow_all_over: bool = False

    def is_like(self, results: Results) -> bool:
        """Another job may share the file, and says nothing of this one's runner."""
        return 2 * len(self.results.times.keys() & results.times.keys()) > len(results.times)

    def counts_for(self, series: str) -> bool:
        """A run that failed is no part of the baseline, unless it was accepted."""
        return series in self.accepted or not (self.slow_all_over or series in self.regressions)
