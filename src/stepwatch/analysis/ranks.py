"""Which rank of a job holds the others back."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stepwatch.analysis.summary import Summary
from stepwatch.analysis.verdict import verdict

_STRAGGLES = 1.05


class Straggler(NamedTuple):
    """Every rank's step is as long as the slowest's, which is the one that waits least."""

    summary: Summary
    over_median: float  # its own time, over that of the median of the others
    over_fastest: float


def own_time_ns(summary: Summary) -> float | None:
    """A step's time less its exposed communication, which is where a rank waits for the others."""
    if not (steady := summary.steady):
        return summary.step_ns
    whole = summary.step_ns or steady.length
    return whole * (1 - steady.communication.exposed_ns / steady.length)


def slowest_rank(ranks: Sequence[Summary]) -> Straggler | None:
    timed = sorted(((ns, i) for i, each in enumerate(ranks) if (ns := own_time_ns(each))))
    if len(timed) < 2 or len({bool(ranks[i].steps) for _, i in timed}) > 1:
        return None
    return Straggler(
        ranks[timed[-1][1]], *(timed[-1][0] / timed[i][0] for i in ((len(timed) - 2) // 2, 0))
    )


def job_verdict(ranks: Sequence[Summary]) -> str:
    slowest = slowest_rank(ranks)
    if not slowest:
        return verdict(leading_rank(ranks))
    own = verdict(slowest.summary)
    if slowest.over_fastest < _STRAGGLES:
        return f"{own} No rank is much slower than the rest."
    if slowest.over_median < _STRAGGLES:
        return (
            f"{own} The slowest ranks work {slowest.over_fastest:.2f} times as long as the fastest."
        )
    is_shared = sum(each.rank == slowest.summary.rank for each in ranks) > 1
    return (
        f"Rank {slowest.summary.rank}"
        + (f" ({Path(slowest.summary.file).name})" if is_shared else "")
        + " holds the job back: its own work takes "
        f"{slowest.over_median:.2f} times as long as the others'. {own}"
    )


def leading_rank(ranks: Sequence[Summary]) -> Summary:
    """The one that a report explains."""
    slowest = slowest_rank(ranks)
    return slowest.summary if slowest else next((each for each in ranks if each.steady), ranks[0])
