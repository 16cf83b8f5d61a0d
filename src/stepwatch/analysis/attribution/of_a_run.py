"""The evidence in a measured run: its samples, its window and its labelled step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, are_in
from stepwatch.analysis.attribution.evidence import Evidence, Labelled
from stepwatch.analysis.attribution.of_a_trace import evidence_of_trace
from stepwatch.analysis.attribution.places import place_of
from stepwatch.analysis.names import demangled
from stepwatch.analysis.replay.pace import slow_step_ns
from stepwatch.analysis.summary import Summary
from stepwatch.recording.cuts import is_within
from stepwatch.recording.host_log import ASLEEP, HOLDS_GIL, LAUNCHES, MAIN, MARKS, WAITS, Samples
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.recording.signals import NOUNS, Signal
from stepwatch.recording.stacks import IS_RANGE, Frame
from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import Trace
from stepwatch.words import counted

_BEFORE_THE_LOOP, _NEGLIGIBLE = 1e-6, 0.02


def _of_the_loop(evidence: Evidence, samples: Samples) -> Samples:
    """The threads that mark steps or, failing that, launch. Of several, only the busy count."""
    is_idle = are_in(evidence.stacks, samples.stack, Activity.IDLE)
    for role in (MARKS, LAUNCHES, MAIN):
        threads = np.unique(samples.thread[samples.flags & role > 0])
        is_own = np.isin(samples.thread, threads)
        if samples.weight[is_own & is_idle].sum() < 0.9 * samples.weight[is_own].sum():
            return samples.select(is_own & ~(is_idle & (len(threads) > 1)))
    return samples.select(~is_idle)


def _of_the_requests(evidence: Evidence, samples: Samples) -> Samples:
    """The threads that serve them. The one that accepts them may have launched, at start-up."""
    serves = samples.flags & (WAITS | ASLEEP) == WAITS
    for activity in (Activity.MODEL, Activity.WAIT):
        serves |= are_in(evidence.stacks, samples.stack, activity)
    if not serves.any():
        return _of_the_loop(evidence, samples)
    is_idle = are_in(evidence.stacks, samples.stack, Activity.IDLE)
    return samples.select(np.isin(samples.thread, samples.thread[serves]) & ~is_idle)


def _blocked_unseen(evidence: Evidence, samples: Samples) -> Mask:
    """JAX waits on another thread's behalf, in a call that may have no frame of its own."""
    nodes = np.unique(samples.stack[samples.flags & ASLEEP > 0]).tolist()
    named = [
        n
        for n in nodes
        if "block_until_ready" in evidence.text_at(*place_of(evidence.stacks[n])[:2])
    ]
    is_named = np.isin(samples.stack, named) & (samples.flags & ASLEEP > 0)
    in_a_wait = are_in(evidence.stacks, samples.stack, Activity.WAIT)
    return np.asarray(is_named | (in_a_wait & (samples.flags & HOLDS_GIL == 0)))


def _in_slow_steps(summary: Summary, times: Column) -> tuple[Column, float]:
    """Which of the times are, and the share of the steps that are slow."""
    if not (summary.log and (least := slow_step_ns(summary))):
        return np.zeros(0, np.int64), 0
    ends, steps = summary.log.ends.rows(slice(None)).T
    slow = np.flatnonzero(np.diff(ends) > least * np.diff(steps))
    share = float(np.diff(steps)[slow].sum() / summary.steps)
    return np.flatnonzero(is_within(ends[slow], ends[slow + 1], times)), share


def host_evidence(summary: Summary) -> Evidence | None:
    """None if Python's threads were not sampled."""
    if not ((host := summary.host_profile) and summary.total):
        return None
    evidence = Evidence(host.stacks, host.samples, 0, sources=host.sources)
    since, until = summary.steady_span
    samples = host.samples.select(host.samples.time <= until)
    if summary.step_source == NOUNS[Signal.REQUEST]:
        samples = _of_the_requests(evidence, samples.select(samples.time >= since))
    else:
        samples = _of_the_loop(evidence, samples)
    waits = _blocked_unseen(evidence, samples)
    samples = samples._replace(flags=samples.flags | WAITS * waits)
    steady = samples.select((samples.weight > 0) & (samples.time >= since))
    in_slow_steps, slow_share = _in_slow_steps(summary, steady.time)
    return replace(
        evidence,
        samples=steady,
        ns_per_weight=summary.total / max(1, int(steady.weight.sum())),
        close_ups=samples._replace(weight=np.ones_like(samples.weight)),
        in_slow_steps=in_slow_steps,
        slow_share=slow_share,
        labelled=_labelled(summary, evidence),
        method=f"{counted(len(steady.time), 'sample')} of Python's stacks",
    )


def unseen_wait(evidence: Evidence) -> tuple[float, int]:
    """The time per step in waits that no call to the device shows, and where most of it is."""
    samples = evidence.samples
    own = samples.select(_blocked_unseen(evidence, samples))
    is_seen = [
        n
        for n in np.unique(own.stack).tolist()
        if any(f.is_in("stepwatch") for f in evidence.stacks[n][-2:])
    ]
    own = own.select(~np.isin(own.stack, is_seen))
    nodes, which = np.unique(own.stack, return_inverse=True)
    if not len(nodes):
        return 0, 0
    return float(own.weight.sum()) * evidence.ns_per_weight, int(
        nodes[np.bincount(which, own.weight).argmax()]
    )


def _labelled(summary: Summary, evidence: Evidence) -> Labelled | None:
    if not summary.labelled:
        return None
    spans = summary.labelled.spans
    is_tuning = are_in(evidence.stacks, spans.extra["stack"], Activity.COMPILATION)
    is_own = (spans.extra["timed"] == 1) & (spans.extra["device"] == (summary.device.number or 0))
    spans = spans.select(is_own & ~is_tuning)
    names = {number: demangled(spans.names[number]) for number in np.unique(spans.name).tolist()}
    began = summary.log.rows[0].time if summary.log else 0
    return Labelled(
        [names[number] for number in spans.name.tolist()],
        [spans.names[number] for number in spans.extra["operator"].tolist()],
        (spans.end - spans.start).astype(float),
        spans.extra["stack"],
        spans.extra["backward"],
        spans.extra["begins"],
        np.where(spans.extra["launched"] < began, _BEFORE_THE_LOOP, 1),
    )


def range_evidence(summary: Summary, window: Trace) -> Evidence | None:
    """A program that is not Python has ranges for lines, with their times over the whole run.

    None for a watch's own phases, since without stacks nothing says which of them launch.
    """
    evidence = evidence_of_trace(window)
    stacks, nodes = evidence.stacks, {}
    for node in np.unique(evidence.close_ups.stack).tolist():
        nodes[stacks[node][-1].function if node else ""] = node
    unseen_ns = sum(ns for name, ns in summary.phases.items() if name not in nodes)
    if summary.step_source == BY_MARKS and unseen_ns > _NEGLIGIBLE * summary.total:
        return None
    rows = [(0, round(summary.host), 0, 0, 0)]
    for name, ns in summary.phases.items():
        node = nodes.get(name) or stacks.add(0, Frame("", 0, name, IS_RANGE))
        rows.append((0, round(ns), node, 0, 0))
    waits = evidence.close_ups.select(evidence.close_ups.flags & WAITS > 0)
    waits = waits._replace(
        weight=(waits.weight * (summary.wait / max(1, waits.weight.sum()))).astype(np.int64)
    )
    samples = Samples(*np.c_[np.array(rows, np.int64).T, np.array(waits)])
    method = "named phases and NVTX ranges" if summary.phases else ""
    return replace(evidence, samples=samples, ns_per_weight=1, labelled=None, method=method)
