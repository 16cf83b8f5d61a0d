"""Which of a framework's steps hold something that is no part of the steady ones."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of, pause_in
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import heaviest
from stepwatch.analysis.attribution.places import own_frames
from stepwatch.recording.host_log import MARKS, WAITS, HostProfile, StepMarks
from stepwatch.recording.signals import BEGINS_SEQUENCE
from stepwatch.recording.stacks import Stack

_SLOW, _LEAST_EXCESS_NS, _MOST_LOOKED_AT = 1.5, 20_000_000, 2_000


class Interruption(NamedTuple):
    shares: dict[str, float]  # of the step's excess, by kind
    stack: Stack = ()  # where the largest was
    carried_ns: int = 0  # before a compilation, waiting for the work of earlier steps


def pauses_among(marks: StepMarks, host: HostProfile) -> dict[int, Interruption]:
    """By each such step's place among the marks."""
    lengths, is_single = np.diff(marks.ended), np.diff(marks.steps) == 1
    usual = np.median(lengths[is_single])
    found: dict[int, Interruption] = {}
    prefills = np.flatnonzero((marks.flags[1:] & BEGINS_SEQUENCE > 0) & is_single) + 1
    if 2 * len(prefills) < len(lengths):
        found = {at: Interruption({"prefill": 1.0}) for at in prefills.tolist()}
    slow = np.flatnonzero(is_single & (lengths > _SLOW * usual + _LEAST_EXCESS_NS)) + 1
    slow = slow[np.argsort(-lengths[slow - 1])[:_MOST_LOOKED_AT]]
    samples = host.samples.select((host.samples.flags & MARKS > 0) & (host.samples.weight > 0))
    step = marks.ended.searchsorted(samples.time)
    is_steady = ~np.isin(step, slow) & (step > 0) & (step < len(marks.ended))
    usual_lines = {
        own_frames(host.stacks[node])[:1] for node in np.unique(samples.stack[is_steady]).tolist()
    }

    @cache
    def kind_of(node: int) -> str | None:
        stack = host.stacks[node]
        is_unusual = len(usual_lines) > 1 and own_frames(stack)[:1] not in usual_lines
        runs_the_model = is_unusual and activity_of(stack) is Activity.MODEL
        return pause_in(stack) or ("evaluation" if runs_the_model else None)

    # A name means nothing if every step is inside it, as in a function called `predict`.
    steady_kinds = Counter(map(kind_of, samples.stack[is_steady].tolist()))
    always = {kind for kind, count in steady_kinds.items() if 2 * count > is_steady.sum()}
    for at in slow.tolist():
        own, spent = slice(*step.searchsorted([at, at + 1])), Counter[str]()
        by_stack = defaultdict[str, dict[int, float]](lambda: defaultdict(float))
        for node, weight in zip(
            samples.stack[own].tolist(), samples.weight[own].tolist(), strict=True
        ):
            if (kind := kind_of(node)) and kind not in always:
                spent[kind] += weight
                by_stack[kind][node] += weight
        excess_share = 1 - usual / lengths[at - 1]
        if spent.total() > 0.4 * excess_share * samples.weight[own].sum():
            shares = {kind: ns / spent.total() for kind, ns in spent.most_common()}
            evidence = Evidence(host.stacks, samples, 0)
            largest, its = next(iter(shares)), samples.select(np.arange(own.start, own.stop))
            is_before = np.cumsum(np.isin(its.stack, list(by_stack[largest]))) == 0
            carried = its.weight[is_before & (its.flags & WAITS > 0)].sum() * (
                largest == "compilation"
            )
            found[at] = Interruption(shares, heaviest(evidence, by_stack[largest]), int(carried))
    return dict(sorted(found.items()))
