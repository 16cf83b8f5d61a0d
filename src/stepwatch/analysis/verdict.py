"""One sentence: what bounds the loop, and what to try."""

from __future__ import annotations

from stepwatch.analysis.attribution.rows import Finding
from stepwatch.analysis.names import shortened
from stepwatch.analysis.summary import Bound, Summary
from stepwatch.analysis.traces.detail import Steady
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.words import duration

_GPU_BOUND, _SYNC_BOUND, _EXPOSED = 0.8, 0.2, 0.3
_FEWER_LAUNCHES = {
    "cuda": "a CUDA graph, fused kernels or more work in each launch",
    "webgpu": "more dispatches in each submission, or more work in each dispatch",
    "unknown": "a graph, fused kernels or more work in each launch",
}
_BOUND_BY = {
    "gpu": "the GPU",
    "host": "the host",
    "sync": "synchronisation",
    "launches": "gaps between kernels",
}
_AILMENTS = {"memory": "memory may run out", "device": "the GPU is shared or throttled"}
_REMEDIES = {
    "input": "stop waiting for data",
    "sync": "wait and read results back less often",
    "host": "speed up the host's work",
    "copy": "speed up the copy",
    "kernel": "speed up the kernels",
    "communication": "wait less for communication",
    "stall": "avoid the slow steps",
    "memory": "use less memory",
}


def bound(summary: Summary) -> Bound:
    if summary.stored_verdict:
        return summary.stored_verdict[0]
    steady, detail = summary.steady, summary.detail
    if steady and steady.communication.exposed_ns >= _EXPOSED * steady.length:
        return "communication"
    if summary.busy >= _GPU_BOUND:
        return "gpu"
    unmeasured = summary.gpu is None and summary.device.backend != "cpu"
    if not summary.total or unmeasured or summary.gpu_is_partial:
        return "unknown"
    if not (idle := summary.idle):
        return "host"
    on_the_path = sum(steady.path.work.values()) / steady.length if steady else 0
    if detail and len(detail.devices) > 1 and on_the_path >= _GPU_BOUND:
        return "dependency"
    if idle.sync >= _SYNC_BOUND * summary.total:
        return "sync"
    causes: dict[Bound, float] = {"host": idle.host, "sync": idle.sync, "launches": idle.gaps}
    causes |= {"dependency": idle.dependency, "unknown": idle.unknown}
    return max(causes, key=causes.__getitem__)


def verdict(summary: Summary) -> str:
    if summary.stored_verdict:
        return summary.stored_verdict[1]
    detail, steady = summary.detail, summary.steady
    if detail and summary.is_trace and not steady:
        first = next(iter(summary.attribution.findings), None)
        advice = f", so {_remedy(summary, first)} at {first.place}" if first else ""
        return f"No device work was found among {detail.slices:,} slices{advice}."
    if not summary.total:
        return f"No verdict: no {summary.unit} was completed."
    if detail and steady and detail.origin == "simulated":
        kernel, share = _slowest(steady.path.work, steady)
        return f"Simulated: {kernel} takes {share:.0%} of the critical path."
    found, busy = bound(summary), f"the GPU is busy {summary.busy:.0%} of the time"
    waits = f"the host waits for {summary.wait / summary.total:.0%} of the time"
    if found == "communication" and steady:
        return (
            f"Bound by communication: for {steady.communication.exposed_ns / steady.length:.0%} of "
            "the time it runs with no compute beside it, so overlap it or send less."
        )
    if found in _BOUND_BY and (named := _by_the_findings(summary, found)):
        return f"Bound by {_BOUND_BY[found]}: {named}."
    if found == "gpu":
        advice = _less_work(summary)
        return f"Bound by the GPU: it is busy {summary.busy:.0%} of the time, so {advice}."
    if found == "sync":
        advice = "wait and read results back less often"
        return f"Bound by synchronisation: {waits} while {busy}, so {advice}."
    if found == "dependency":
        return (
            f"Bound by a dependency: the busiest GPU works for {summary.busy:.0%} of the time, and "
            "otherwise waits for another, so let them work at once."
        )
    if found == "launches":
        advice = "fused kernels" if _has_graphs(summary) else _fewer_launches(summary)
        return f"Bound by gaps between kernels: {busy}, so try {advice}."
    if found == "unknown" and summary.idle and not (summary.is_trace and summary.gpu_is_partial):
        return f"No verdict: {busy}, and the trace does not show why it idles."
    if found == "unknown":
        state = "unavailable" if summary.gpu is None else "known only in part"
        return f"No verdict: GPU time is {state} and {waits}, so see the warnings below."
    if detail and summary.is_trace and not detail.sees_waits:
        return f"Bound by the host: {busy}, and the host is late or has been waiting for it."
    evidence = "no device work was seen" if summary.gpu is None else busy
    return f"Bound by the host: {evidence}, so {_less_host_work(summary)}."


def _by_the_findings(summary: Summary, found: Bound) -> str:
    """Empty if no cause could be looked for."""
    first = next(iter(summary.attribution.findings), None)
    state = f"{'it' if found == 'gpu' else 'the GPU'} is busy {summary.busy:.0%} of the time"
    if summary.gpu is None:
        state = "no device work was seen"
    elif found == "sync":
        state = f"the host waits for {summary.wait / summary.total:.0%} of the time while {state}"
    if found == "host" and (phase := _longest_phase(summary)):
        state += f" and '{phase}' takes {summary.phases[phase] / summary.total:.0%} of a step"
    at = f" at {first.place}" if first and str(first.place) else ""
    if first and first.gain_ns:
        gain = f"{duration(first.gain_ns)} per {summary.unit}"
        then = ";" if summary.gpu is None else ", so"
        return f"{state}{then} {_remedy(summary, first)}{at}, to gain {gain}"
    for each in summary.attribution.findings:
        if each.cause in _AILMENTS:
            return f"{state}, and {_AILMENTS[each.cause]}"
    if first and summary.is_trace and not summary.steps:  # no fix could be replayed
        return f"{state}, so {_remedy(summary, first)}{at}"
    if first:
        return f"{state} and the loop is healthy, so to gain more, {_remedy(summary, first)}{at}"
    if not summary.attribution.is_priced or found == "gpu":
        return ""
    if summary.gpu is None:
        return f"{state}, and the loop is healthy, since its time goes to computing"
    return f"{state}, but no single fix was found that would gain much"


def _remedy(summary: Summary, finding: Finding) -> str:
    return finding.remedy or _REMEDIES.get(finding.cause) or f"try {_fewer_launches(summary)}"


def _longest_phase(summary: Summary) -> str | None:
    phase = max(summary.phases, key=summary.phases.__getitem__, default=None)
    return phase if phase is not None and summary.phases[phase] > summary.host else None


def _slowest(times: dict[str, int], steady: Steady) -> tuple[str, float]:
    name, ns = next(iter(times.items()), ("", 0))
    return shortened(name, from_a_file=True), ns / steady.length


def _less_work(summary: Summary) -> str:
    """The table knows the whole of a measured run, but not what runs side by side."""
    detail, steady, rows = summary.detail, summary.steady, summary.table.rows
    if detail and steady and (summary.is_trace or len(detail.streams[steady.device]) > 1):
        kernel, share = _slowest(steady.path.work, steady)
        if share >= 0.005:
            return f"speed up {kernel} ({share:.0%} of the critical path)"
    elif summary.table.total_ns and not (len(rows) > 1 and any(row.estimated for row in rows)):
        return (
            f"speed up {rows[0].name} ({rows[0].total_ns / summary.table.total_ns:.0%} of its time)"
        )
    return "give it less work"


def _has_graphs(summary: Summary) -> bool:
    return bool(summary.detail and summary.detail.uses_graphs)


def _fewer_launches(summary: Summary) -> str:
    return _FEWER_LAUNCHES.get(summary.device.backend, "fewer, larger launches")


def _less_host_work(summary: Summary) -> str:
    if phase := _longest_phase(summary):
        return f"speed up '{phase}' ({summary.phases[phase] / summary.total:.0%} of the time)"
    if summary.gpu is None and summary.step_source != BY_MARKS:
        return "a profiler for the CPU will say more"
    if summary.gpu is None:
        return "name phases to see where its time goes"
    if (steady := summary.steady) and summary.is_trace and summary.steps:
        operator, share = _slowest(steady.path.operators, steady)
        if share > 0.5 * (1 - summary.busy) and steady.path.profiler_ns < 0.15 * steady.idle.host:
            return f"speed up {operator} ({share:.0%} of the time)"
    if _has_graphs(summary):
        return "put more steps in each graph, or do less between them"
    return f"try {_fewer_launches(summary)}"
