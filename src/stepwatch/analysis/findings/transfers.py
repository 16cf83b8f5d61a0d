"""Causes between the host and the device: syncs, copies and communication."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stepwatch.analysis.attribution.host_work import heaviest
from stepwatch.analysis.attribution.places import Place, place_of
from stepwatch.analysis.findings.cause import WORTH_A_LOOK, Case, Cause
from stepwatch.analysis.replay.baseline import Baseline
from stepwatch.analysis.replay.changes import returns_from_syncs
from stepwatch.analysis.replay.fixes import Fix
from stepwatch.analysis.traces.communication import is_communication
from stepwatch.analysis.traces.graph import Link
from stepwatch.analysis.traces.work import work_of
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import Kind
from stepwatch.words import size_in_bytes

_PAGEABLE, _TO_THE_DEVICE = (
    re.compile("pageable", re.I),
    re.compile("HtoD|H2D|host to device|HostToDevice"),
)
_CROSSES = re.compile(f"{_TO_THE_DEVICE.pattern}|DtoH|D2H|device to host|DeviceToHost")
_READS = re.compile(
    r"\.(item|tolist|cpu|numpy|get|nonzero|block_until_ready|synchronize|finish)\(|\b(float|int|bool|print)\("
)
_SIZED_BY_DATA = re.compile("nonzero|masked_select|unique")
_LARGE_COPY_NS, _USUAL_LINK, _EXPOSED = 50_000, 20, 0.1


def _by_place(
    case: Case, stacks: Column, weights: Column
) -> Iterator[tuple[dict[int, float], Column]]:
    """For each place, its weight by stack and which of these are its."""
    places = defaultdict[Place, dict[int, float]](dict)
    nodes, which = np.unique(stacks, return_inverse=True)
    for node, weight in zip(nodes.tolist(), np.bincount(which, weights).tolist(), strict=True):
        places[place_of(case.evidence.stacks[node])][node] = weight
    for own in places.values():
        yield own, np.flatnonzero(np.isin(stacks, list(own)))


def _large_copies(baseline: Baseline) -> Column:
    work, timeline = baseline.graph.work, baseline.trace.timeline
    is_copy = (timeline.extra["kind"][work.row] == Kind.TRANSFER) & timeline.named(
        _CROSSES, work.row
    )
    return np.flatnonzero(is_copy & (work.call >= 0) & (work.end - work.start > _LARGE_COPY_NS))


def without_copies(case: Case, place: Place, fix: Fix) -> Fix:
    """That fix, and no time for the large copies that the place makes."""
    assert case.baseline
    work, large = case.baseline.graph.work, _large_copies(case.baseline)
    nodes = case.baseline.trace.timeline.extra["stack"][work.call[large]].tolist()
    factors = np.ones(len(work))
    factors[large] = [place_of(case.evidence.stacks[node]) != place for node in nodes]
    return fix._replace(factors=factors)


def _sizing_operator(case: Case, place: Place) -> str:
    """One whose result's size depends on the data, if that place calls any."""
    own = (each for each in case.shares if _SIZED_BY_DATA.search(each.operator))
    return next((s.operator for s in own if place_of(case.evidence.stacks[s.stack]) == place), "")


def _times(count: float) -> str:
    return (
        "once per step"
        if round(count) == 1
        else f"{count:.0f} times per step"
        if count > 1
        else f"every {1 / count:.0f} steps"
    )


def syncs(case: Case, baseline: Baseline) -> Iterator[Cause]:
    """A wait for a large copy is that copy's."""
    graph, timeline = baseline.graph, baseline.trace.timeline
    returns, stack = returns_from_syncs(graph), timeline.extra["stack"]
    stacks = stack[graph.nodes.extra["row"][returns]]
    copying = set(stack[graph.work.call[_large_copies(baseline)]].tolist()) - {0}
    waited, steps = baseline.ends[returns] - baseline.ends[returns - 1], baseline.steps.found
    for weights, own in _by_place(case, stacks, waited):
        if set(weights) <= copying or 2 * len(own) < steps - 1:
            continue
        found = heaviest(case.evidence, weights)
        awaited = graph.edges.source[
            (graph.edges.link == Link.SYNC) & np.isin(graph.edges.target, returns[own])
        ]
        sends = timeline.named(_TO_THE_DEVICE, graph.work.row[awaited]).mean() > 0.5
        call = (
            _READS.search(case.evidence.text_at(*place_of(found)[:2]))
            if not case.evidence.is_exact
            else None
        )
        what = f"{call[0]})" if call else "A wait"
        # Reading one value may wait twice: for its copy, and then for the stream.
        kernels = graph.work.issued[timeline.extra["kind"][graph.work.row] == Kind.KERNEL]
        drains = np.unique(np.sort(kernels).searchsorted(graph.nodes.start[returns[own]]))
        times = _times(max(len(drains) / steps, min(1, len(own) / steps)))
        if sends:
            message = f"A copy to the GPU drains it {times}. Pin its data, and do not block"
        elif operator := _sizing_operator(case, place_of(found)):
            message = (
                f"{operator} drains the GPU {times}, to learn its result's size. Keep shapes "
                "fixed, with torch.where or a product with the mask"
            )
        elif call and call[1] in ("synchronize", "finish", "block_until_ready"):
            message = f"{what} drains the GPU {times}. Wait less often"
        else:
            message = (
                f"{what} drains the GPU {times}. Keep the value on the GPU, and read it less often"
            )
        ns = sum(weights.values()) / steps
        yield Cause(
            "sync",
            found,
            ns,
            message,
            "the host does not wait there",
            Fix(syncs=returns[own]),
            min(ns, case.idle_ns),
        )


def copies(case: Case, baseline: Baseline) -> Iterator[Cause]:
    graph, timeline, work = baseline.graph, baseline.trace.timeline, baseline.graph.work
    large, stack, returns = (
        _large_copies(baseline),
        timeline.extra["stack"],
        returns_from_syncs(graph),
    )
    lengths, link = (
        (work.end - work.start)[large],
        case.peaks.link_gigabytes_per_s if case.peaks else _USUAL_LINK,
    )
    for weights, own in _by_place(case, stack[work.call[large]], lengths):
        copied, ns = large[own], sum(weights.values()) / baseline.steps.found
        sizes = timeline.extra["size"][work.row[copied]]
        is_pageable = timeline.named(_PAGEABLE, work.row[copied]) | timeline.named(
            _PAGEABLE, work.call[copied]
        )
        waiting = graph.nodes.extra["row"][returns]
        blocked = returns[
            np.isin(waiting, work.call[copied])
            | (np.isin(stack[waiting], list(weights)) & (stack[waiting] > 0))
        ]
        factors, amount = (
            np.ones(len(work)),
            size_in_bytes(sizes.sum() / baseline.steps.found) if sizes.all() else "Data",
        )
        sends = timeline.named(_TO_THE_DEVICE, work.row[copied]).mean() > 0.5
        if is_pageable.mean() > 0.5 and sizes.all() and ns > WORTH_A_LOOK * case.step_ns:
            factors[copied] = np.minimum(1, sizes / link / lengths[own])
            message = (
                f"{amount} per step is copied {'from' if sends else 'to'} pageable memory, at "
                f"{sizes.sum() / lengths[own].sum():.1f} GB/s. Pin it, and copy without blocking"
            )
            assumption, fix = (
                f"pinned memory is copied at {link} GB/s",
                Fix(factors=factors, syncs=blocked),
            )
        elif ns > _EXPOSED * case.step_ns:
            factors[copied] = 0
            message = (
                f"{amount} per step is copied {'to' if sends else 'from'} the GPU with "
                "nothing beside it. Keep it on the GPU, or copy on another stream"
            )
            assumption, fix = (
                "the copy overlaps other work",
                Fix(factors=factors, syncs=blocked, least_step_ns=ns),
            )
        else:
            continue
        yield Cause(
            "copy", heaviest(case.evidence, weights), ns, message, assumption, fix, ns, 0.12
        )


def communication(case: Case) -> Iterator[Cause]:
    steady, trace = case.summary.steady, case.evidence.trace
    if (
        not (steady and trace and (case.baseline or case.summary.is_trace))
        or (ns := steady.communication.exposed_ns / steady.steps) < WORTH_A_LOOK * case.step_ns
    ):
        return
    work = case.baseline.graph.work if case.baseline else work_of(trace)
    if not (own := is_communication(trace, work.row)).any():
        return  # it is on the host, where it has a finding of its own
    weights: dict[int, float] = {}
    for each, _ in _by_place(
        case, trace.timeline.extra["stack"][work.row[own]], (work.end - work.start)[own]
    ):
        weights |= each
    message = "Collectives run with no compute beside them. Look for a late rank, or overlap them"
    fix = Fix(factors=np.where(own, 0.0, 1.0))
    yield Cause(
        "communication",
        heaviest(case.evidence, weights),
        ns,
        message,
        "collectives take no time",
        fix,
        ns,
        0.3,
    )
