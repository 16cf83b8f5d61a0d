"""Causes on the host: its own work, its launches, and its slow steps."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from math import sqrt

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of, are_in
from stepwatch.analysis.attribution.collectives import may_wait_for_ranks
from stepwatch.analysis.attribution.host_work import TAKES_FROM_OTHERS, Group, Work, heaviest
from stepwatch.analysis.attribution.places import NOWHERE, Place, place_of
from stepwatch.analysis.attribution.rows import CauseName
from stepwatch.analysis.attribution.tables import time_by_stack
from stepwatch.analysis.findings.cause import WORTH_A_LOOK, Case, Cause
from stepwatch.analysis.findings.gaps import Gaps
from stepwatch.analysis.findings.transfers import without_copies
from stepwatch.analysis.replay.fixes import Fix
from stepwatch.analysis.replay.pace import measured_pace
from stepwatch.analysis.traces.communication import collectives_on_the_host, host_collectives
from stepwatch.analysis.traces.profiler_cost import GRAPH_LAUNCH
from stepwatch.recording.host_log import COLLECTS, WAITS
from stepwatch.recording.measurement import BY_THE_CLOCK
from stepwatch.recording.signals import NOUNS, Signal
from stepwatch.recording.stacks import IS_RANGE, Frame, Stack
from stepwatch.recording.timeline import Floats
from stepwatch.recording.trace import Kind, Trace
from stepwatch.words import duration

_FEWEST_SAMPLES, _FEWEST_LAUNCHES, _SMALL_KERNEL_NS = 4, 2, 200_000
_WORTH_A_WORKER_NS, _AT_START_UP = 1_000_000, (Work.COMPILATION, Work.COLLECTION)
_TRAINING = Activity.OPTIMIZER, Activity.BACKWARD
_RESTARTS = re.compile(r"dataloader\.py:(__init__|_shutdown_workers|_reset)$")
_IN_A_COLLECTIVE: tuple[CauseName, str] = (
    "communication",
    "The host waits in a collective. Look for a late rank, or call it less often",
)
_UNEXPLAINED: tuple[CauseName, str] = (
    "host",
    "The host takes far longer here than launching needs. Look at what else it does",
)
_FEWER_LAUNCHES = {
    "jax": "Put more of the step under one jax.jit, or several steps in a jax.lax.scan",
    "torch": 'Capture it in a CUDA graph, as torch.compile(mode="reduce-overhead") does',
    "cupy": "Fuse them with cupy.fuse, or capture the step in a CUDA graph",
    "cuda": "Capture the step in a CUDA graph, or fuse its kernels",
    "webgpu": "Put more dispatches in each submission, or more work in each dispatch",
    "unknown": "Capture the step in a graph, or fuse its kernels",
}


def _about_input(case: Case, group: Group) -> str:
    names = " ".join(
        f"{f.file}:{f.function}" for n in group.ns_by_stack for f in case.evidence.stacks[n]
    )
    restarting = (
        ns
        for node, ns in group.ns_by_stack.items()
        if any(
            _RESTARTS.search(f"{f.package_path}:{f.function}") for f in case.evidence.stacks[node]
        )
    )
    if "multiprocessing" in names and sum(restarting) > 0.15 * group.ns:
        return "The loader's workers start again for each epoch. Set persistent_workers"
    if "_try_get_data" in names or "_MultiProcessingDataLoaderIter" in names:
        return "The loader's workers do not keep up. Add workers, or make each sample cheaper"
    if "_utils/fetch.py" in names or "_SingleProcessDataLoaderIter" in names:
        if group.ns < _WORTH_A_WORKER_NS:
            return "The loader is too quick for workers to help. Slice whole batches from tensors"
        return "The loader runs in the main process. Set num_workers"
    if TAKES_FROM_OTHERS.search(names):
        return "What the loop waits for does not keep up. Speed up its producer, or add more"
    return (
        "Each batch is made while the loop waits. Make batches ahead, in another process or thread"
    )


def _about(case: Case, group: Group) -> tuple[CauseName, str]:
    waits = "the GPU waits" if case.summary.gpu is not None else "the rest waits"
    if group.work is Work.INPUT and case.summary.step_source != NOUNS[Signal.REQUEST]:
        return "input", _about_input(case, group)
    if group.work is Work.COLLECTIVE:
        return _IN_A_COLLECTIVE
    if group.work is Work.STAGING:
        return (
            "copy",
            "The host copies data for the GPU. Keep it on the GPU, or send it from pinned memory",
        )
    if group.work is Work.COLLECTION:
        return (
            "host",
            "Garbage collection runs in most steps. Call gc.freeze() after set-up, or collect less",
        )
    if group.work is Work.COMPILATION:
        return (
            "host",
            "Most steps trace or compile. Keep shapes and static arguments fixed, and jit it once",
        )
    if group.asleep_ns > 0.6 * group.ns:
        return (
            "host",
            f"The thread sleeps here, or blocks on I/O or a lock, while {waits}. Do that aside",
        )
    if case.summary.gpu is None and not case.host.launching_ns:
        return "host", "The step's time goes to this code. Vectorise it, or do it less often"
    return (
        "host",
        f"This code runs while {waits}. Vectorise it, do it less often, or move it off the loop",
    )


def own_work(case: Case, gaps: Gaps | None) -> Iterator[tuple[Cause, dict[int, float]]]:
    """Each with its time by stack."""
    evidence, least = case.evidence, WORTH_A_LOOK * case.step_ns
    stall_ns = measured_pace(case.summary).stall_ns if len(evidence.in_slow_steps) else 0
    scale = (
        (1 - stall_ns / case.summary.total) / case.host.usual_share
        if stall_ns
        else 1 / max(0.5, case.host.usual_share)
    )
    for key, group in sorted(case.host.groups.items(), key=lambda each: -each[1].ns):
        is_seen = evidence.is_exact or group.samples >= _FEWEST_SAMPLES
        if (ns := group.ns * scale) < least or not is_seen:
            continue
        shares = gaps.take(key, ns) if gaps else 0.0
        error = 0 if evidence.is_exact else ns * sqrt(max(0, 1 - ns / case.step_ns) / group.samples)
        name, message = _about(case, group)
        gone = (
            "the loop no longer waits for its batches" if name == "input" else "that work is gone"
        )
        # With no steps, start-up cannot be told from what repeats.
        may_be_start_up = case.summary.step_source == BY_THE_CLOCK and group.work in _AT_START_UP
        estimate = 0 if group.work is Work.IDLE or may_be_start_up else min(ns, case.idle_ns)
        stack, fix = heaviest(evidence, group.ns_by_stack), Fix(shares)
        if group.work is Work.STAGING and case.baseline:
            gone, fix = "the data stays on the GPU", without_copies(case, place_of(stack), fix)
        yield (
            Cause(name, stack, ns, message, gone, fix, estimate, 0.05, error),
            group.ns_by_stack,
        )
    if gaps and case.baseline:
        yield from _in_collectives(case, gaps, case.baseline.trace)
    by_place = defaultdict[object, list[tuple[dict[int, float], Floats]]](list)
    for times, shares in gaps.long_ones() if gaps else ():
        by_place[place_of(heaviest(evidence, times))].append((times, shares))
    for place, parts in by_place.items():
        times = {
            node: sum(each.get(node, 0) for each, _ in parts) for each, _ in parts for node in each
        }
        if (ns := sum(times.values())) < 2 * least:
            continue
        longest = evidence.stacks[max(times, key=times.__getitem__)]
        name, message = _IN_A_COLLECTIVE if may_wait_for_ranks(evidence, longest) else _UNEXPLAINED
        fix, stack = Fix(np.sum([each for _, each in parts], axis=0)), heaviest(evidence, times)
        estimate = 0 if place == NOWHERE else ns  # there would be nowhere to look
        yield Cause(name, stack, ns, message, "that time is gone", fix, estimate, 0.3), {}


def _in_collectives(
    case: Case, gaps: Gaps, trace: Trace
) -> Iterator[tuple[Cause, dict[int, float]]]:
    """gloo works on threads of its own, so the loop's stack need not show what it waits for."""
    if not len(rows := host_collectives(trace)):
        return
    times, shares = gaps.take_spans(collectives_on_the_host(trace))
    if (ns := sum(times.values())) < WORTH_A_LOOK * case.step_ns:
        return
    stack, timeline = heaviest(case.evidence, times), trace.timeline
    if place_of(stack) == NOWHERE:
        lengths = (timeline.end[rows] - timeline.start[rows]).astype(float)
        longest = np.bincount(timeline.name[rows], lengths)
        stack = (Frame("", 0, timeline.names[int(longest.argmax())], IS_RANGE),)
    name, message = _IN_A_COLLECTIVE
    yield Cause(name, stack, ns, message, "that time is gone", Fix(shares), ns, 0.3), times


def _graph_share(case: Case) -> tuple[float, float]:
    """Of the device's time, and the launches per step that are not in graphs."""
    if not case.evidence.trace:
        return 0, 0
    timeline, total_ns = case.evidence.trace.timeline, sum(each.ns for each in case.shares)
    calls, launched = timeline.dependencies.T
    in_graphs = np.zeros(len(timeline), bool)
    in_graphs[launched[timeline.named(GRAPH_LAUNCH, calls)] if len(calls) else launched] = True
    inside = [each for each in case.shares if each.rows is not None and in_graphs[each.rows[0]]]
    outside = sum(each.launches for each in case.shares) - sum(each.launches for each in inside)
    return sum(each.ns for each in inside) / max(1, total_ns), outside


def _shapes_vary(case: Case) -> bool:
    """Whether most steps launch another number of blocks than the one before."""
    if not (baseline := case.baseline) or len(firsts := baseline.steps.firsts) < 3:
        return False
    work, extra = baseline.graph.work, baseline.trace.timeline.extra
    rows = work.row[work.in_launch_order]
    blocks = np.r_[0, np.cumsum(extra["size"][rows] * (extra["kind"][rows] == Kind.KERNEL))]
    per_step = np.diff(blocks[firsts]) / baseline.steps.sizes
    return bool((np.diff(per_step) != 0).mean() > 0.5)


def launches(case: Case) -> Iterator[Cause]:
    if case.summary.is_trace and (trace := case.evidence.trace) and not len(trace.rows(Kind.CALL)):
        return  # nothing shows whether launching is why the device idles
    in_graphs, count = _graph_share(case)
    each_ns = sum(each.ns for each in case.shares) * (1 - in_graphs) / max(1, count)
    if (
        not case.shares
        or each_ns > _SMALL_KERNEL_NS
        or (in_graphs > 0.5 and count < 4 * _FEWEST_LAUNCHES)
    ):
        return
    backend = case.summary.device.backend
    framework = next((name for name in ("jax", "torch", "cupy") if case.uses(name)), backend)
    advice = _FEWER_LAUNCHES.get(framework if backend in ("cuda", "unknown") else backend)
    what = f"{count:,.0f} launches per step run for {duration(each_ns)} each"
    ns = sum(case.host.launching_ns.values()) or case.idle_ns
    remedy, fix = "put more under one jax.jit" if framework == "jax" else "", Fix(graph=True)
    assumption = "each stretch of launches between syncs is one graph"
    if in_graphs > 0.5:
        what, advice = f"{what}, beside the graph that it already has", "Move them into it"
        remedy = "launch less beside the graph"
    elif round(count) < _FEWEST_LAUNCHES:
        what = f"The one launch of a step runs for {duration(each_ns)}"
        advice, remedy = "Do several steps in each", "do more in each launch"
        own_ns = sum(each.ns for each in case.host.groups.values())
        assumption, fix = "ten steps share a launch", Fix(0.9 * ns / max(1, ns + own_ns))
    elif case.summary.step_source == NOUNS[Signal.REQUEST]:
        advice, remedy = "Batch requests, or keep a graph for each shape", "batch requests"
    elif "graph" in (advice or "") and _shapes_vary(case):
        advice = "Their shapes vary, so pad them to fixed ones for a CUDA graph, or fuse them"
    by_stack = defaultdict[int, float](float)
    for share in case.shares:
        by_stack[share.stack] += share.launches
    stack: Stack = heaviest(case.evidence, case.host.launching_ns if in_graphs > 0.5 else by_stack)
    message = f"{what}. {advice or 'Make them fewer and larger'}"
    most = min(ns, case.idle_ns)
    yield Cause("launch", stack, ns, message, assumption, fix, most, 0.08, 0, remedy)


def slow_steps(case: Case) -> Iterator[Cause]:
    evidence = case.evidence
    stall_ns = measured_pace(case.summary).stall_ns if len(evidence.in_slow_steps) else 0
    samples = evidence.samples.select(evidence.in_slow_steps)
    samples = samples.select(samples.flags & WAITS == 0)
    if not (stall_ns and len(samples.time) >= _FEWEST_SAMPLES):
        return
    times = time_by_stack(samples, evidence.ns_per_weight)
    working = evidence.samples.select(evidence.samples.flags & WAITS == 0)
    excess = defaultdict[Place, float](float)
    for node, ns in time_by_stack(working, evidence.ns_per_weight).items():
        excess[place_of(evidence.stacks[node])] += times.get(node, 0) - evidence.slow_share * ns
    place = max(excess, key=excess.__getitem__)
    if excess[place] < 0.3 * stall_ns:
        return  # they wait for the device to catch up, or are slow all over, as on a busy host
    there = {n: ns for n, ns in times.items() if place_of(evidence.stacks[n]) == place}
    stack = heaviest(evidence, there)
    collects = samples.weight[samples.flags & COLLECTS > 0].sum() > 0.5 * samples.weight.sum()
    trains = sum(samples.weight[are_in(evidence.stacks, samples.stack, a)].sum() for a in _TRAINING)
    if 2 * trains > samples.weight.sum() and not collects:
        return  # they are larger steps, as of another optimizer
    loading = {
        n: ns for n, ns in there.items() if activity_of(evidence.stacks[n]) is Activity.INPUT
    }
    message = "A few slow steps spend their time here. Do it less often, or in the background"
    if collects:
        message = (
            "A few slow steps collect garbage. Call gc.freeze() after set-up, or collect less often"
        )
    elif 2 * sum(loading.values()) > sum(there.values()):
        advice = _about_input(case, Group(Work.INPUT, defaultdict(float, loading)))
        message = f"A few slow steps wait for data. {advice}"
    if case.baseline:
        stall_ns = case.baseline.stall_ns or stall_ns
    yield Cause(
        "stall", stack, stall_ns, message, "no step is slow", Fix(stall_ns=stall_ns), stall_ns, 0.15
    )
