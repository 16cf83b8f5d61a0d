"""One sentence about a trace or a job: what holds it back, and what to try."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from stepwatch.analysis.names import shortened
from stepwatch.analysis.summary import GPU_BOUND
from stepwatch.analysis.traces.summary import Steady, TraceSummary

TraceBound = Literal["gpu", "host", "sync", "communication", "dependency", "launches", "unknown"]
_EXPOSED, _STRAGGLES = 0.3, 1.05


class Straggler(NamedTuple):
    """Every rank's step is as long as the slowest's, which is the one that waits least."""

    summary: TraceSummary
    over_median: float  # its own time, over that of the median of the others
    over_fastest: float


def own_time_ns(summary: TraceSummary) -> float | None:
    """A step's time less its exposed communication, which is where a rank waits for the others."""
    if not (steady := summary.steady):
        return summary.step_ns
    whole = summary.step_ns or steady.length
    return whole * (1 - steady.communication.exposed_ns / steady.length)


def slowest_rank(ranks: Sequence[TraceSummary]) -> Straggler | None:
    timed = sorted(((ns, i) for i, each in enumerate(ranks) if (ns := own_time_ns(each))))
    if len(timed) < 2 or len({bool(ranks[i].steps) for _, i in timed}) > 1:
        return None
    return Straggler(
        ranks[timed[-1][1]], *(timed[-1][0] / timed[i][0] for i in ((len(timed) - 2) // 2, 0))
    )


def bound(summary: TraceSummary) -> TraceBound:
    if not (steady := summary.steady):
        return "unknown"
    if steady.communication.exposed_ns >= _EXPOSED * steady.length:
        return "communication"
    if steady.busy_ns >= GPU_BOUND * steady.length:
        return "gpu"
    if len(summary.devices) > 1 and sum(steady.path.work.values()) >= GPU_BOUND * steady.length:
        return "dependency"
    idle = steady.idle
    causes: dict[TraceBound, int] = {"host": idle.host, "sync": idle.sync, "launches": idle.gaps}
    causes |= {"dependency": idle.dependency, "unknown": idle.unknown}
    return max(causes, key=causes.__getitem__)


def _slowest(times: dict[str, int], steady: Steady) -> tuple[str, float]:
    name, ns = next(iter(times.items()), ("", 0))
    return shortened(name, from_a_file=True), ns / steady.length


def trace_verdict(summary: TraceSummary) -> str:
    if not (steady := summary.steady):
        return f"No device work was found among {summary.slices:,} slices."
    busy, idle = steady.busy_ns / steady.length, steady.idle
    evidence, found = f"the GPU is busy {busy:.0%} of the time", bound(summary)
    kernel, kernel_share = _slowest(steady.path.work, steady)
    if summary.origin == "simulated":
        return f"Simulated: {kernel} takes {kernel_share:.0%} of the critical path."
    if found == "communication":
        return (
            f"Bound by communication: for {steady.communication.exposed_ns / steady.length:.0%} of "
            "the time it runs with no compute beside it, so overlap it or send less."
        )
    if found == "gpu":
        advice = f"speed up {kernel} ({kernel_share:.0%} of the critical path)"
        advice = advice if kernel_share >= 0.005 else "give it less work"
        return f"Bound by the GPU: it is busy {busy:.0%} of the time, so {advice}."
    if found == "sync":
        return (
            f"Bound by synchronisation: {evidence}, and idles for {idle.sync / steady.length:.0%} "
            "after the host waits for it, so wait and read results back less often."
        )
    if found == "dependency":
        return (
            f"Bound by a dependency: the busiest GPU works for {busy:.0%} of the time, and "
            "otherwise waits for another, so let them work at once."
        )
    if found == "launches":
        return f"Bound by gaps between kernels: {evidence}, so try a graph or fused kernels."
    if found == "unknown":
        return f"No verdict: {evidence}, and the trace does not show why it idles."
    if not summary.sees_waits:
        return f"Bound by the host: {evidence}, and the host is late or has been waiting for it."
    operator, share = _slowest(steady.path.operators, steady)
    advice = "try a graph, fused kernels or more work in each launch"
    if summary.uses_graphs:
        advice = "put more steps in each graph, or do less between them"
    if share > 0.5 * (1 - busy) and summary.steps and steady.path.profiler_ns < 0.15 * idle.host:
        advice = f"speed up {operator} ({share:.0%} of the time)"
    return f"Bound by the host: {evidence}, so {advice}."


def job_verdict(ranks: Sequence[TraceSummary]) -> str:
    slowest = slowest_rank(ranks)
    if not slowest:
        return trace_verdict(leading_rank(ranks))
    own = trace_verdict(slowest.summary)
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


def leading_rank(ranks: Sequence[TraceSummary]) -> TraceSummary:
    """The one that a report explains."""
    slowest = slowest_rank(ranks)
    return slowest.summary if slowest else next((each for each in ranks if each.steady), ranks[0])
