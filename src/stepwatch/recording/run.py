"""A Run: what measuring gives, and what a recording or another tool's trace is read into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepwatch.recording.measurement import Measurement
from stepwatch.recording.trace import Trace


@dataclass(frozen=True)
class Run:
    """A measured run has totals for all its steps, and a window of detail. A trace is detail."""

    evidence: Measurement | Trace
    file: str = ""
    rank: int | None = None
    unit: str = "step"
    warnings: Sequence[str] = ()  # about its file
    epoch_ns: int = 0  # the wall clock at zero on its own

    @staticmethod
    def of_trace(trace: Trace) -> Run:
        return Run(trace, trace.file, trace.rank)


def rank_number(rank: str | None) -> int | None:
    """A rank comes from the environment, so it may be any text."""
    return int(rank) if rank and rank.isdecimal() else None
