"""One sentence: what bounds the loop, and what to try."""

from __future__ import annotations

from stepwatch.analysis.summary import Summary
from stepwatch.recording.measurement import BY_MARKS

_FEWER_LAUNCHES = {
    "cuda": "a CUDA graph, fused kernels or more work in each launch",
    "webgpu": "more dispatches in each submission, or more work in each dispatch",
}


def verdict(summary: Summary, unit: str) -> str:
    if not summary.total:
        return f"No verdict: no {unit} was completed."
    busy = f"the GPU is busy {summary.busy:.0%} of the time"
    waiting = f"{summary.wait / summary.total:.0%}"
    if summary.bound == "gpu":
        rows = summary.table.rows
        advice = "give it less work"
        if summary.table.total_ns and not (len(rows) > 1 and any(row.estimated for row in rows)):
            top = rows[0]
            advice = (
                f"speed up {top.name} ({top.total_ns / summary.table.total_ns:.0%} of its time)"
            )
        return f"Bound by the GPU: it is busy {summary.busy:.0%} of the time, so {advice}."
    if summary.bound == "sync":
        return (
            f"Bound by synchronisation: the host waits for {waiting} of the time while {busy}, "
            "so wait and read results back less often."
        )
    if summary.bound == "unknown":
        state = "unavailable" if summary.gpu is None else "known only in part"
        return (
            f"No verdict: GPU time is {state} and the host waits for {waiting} of the time, "
            "so see the warnings below."
        )
    phase = max(summary.phases, key=summary.phases.__getitem__, default=None)
    if phase is not None and summary.phases[phase] > summary.host:
        advice = f"speed up '{phase}' ({summary.phases[phase] / summary.total:.0%} of the time)"
    elif summary.gpu is None and summary.step_source != BY_MARKS:
        advice = "a profiler for the CPU will say more"
    elif summary.gpu is None:
        advice = "name phases to see where its time goes"
    else:
        advice = "try " + _FEWER_LAUNCHES.get(summary.device.backend, "fewer, larger launches")
    evidence = "no device work was seen" if summary.gpu is None else busy
    return f"Bound by the host: {evidence}, so {advice}."
