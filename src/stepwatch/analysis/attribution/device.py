"""A window's device time, by the stack and the operator that launched it.

Only one step is labelled with operators. Its labels carry over to the window's launches of the same
kernel from the same stack, and to those of the same kernel where the window has no stack for them.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, product, takewhile
from operator import eq

import numpy as np

from stepwatch.analysis.attribution import roofline
from stepwatch.analysis.attribution.activities import Activity, activity_of
from stepwatch.analysis.attribution.evidence import Evidence, Labelled
from stepwatch.analysis.attribution.operator_costs import cost_of
from stepwatch.analysis.attribution.places import NOWHERE, place_of, telling_frames
from stepwatch.analysis.names import shortened
from stepwatch.analysis.traces.profiler_cost import GRAPH_LAUNCH
from stepwatch.recording.stacks import IS_MODULE, Frame, Stack, Stacks
from stepwatch.recording.timeline import Column

_ANY_PRODUCT = "a product"  # libraries choose these kernels by shape
_COMPILED = re.compile(r"Compiled|^## Call|^$")


@dataclass(frozen=True)
class Share:
    """Some launches of one kernel. Its amounts are per step."""

    kernel: str
    stack: int
    operator: str  # empty if it is not known
    is_backward: bool
    entered: int  # how many of its stack's modules were called for it
    ns: float
    launches: float
    calls: float = 0
    flops: float = 0
    bytes: float = 0
    rows: Column | None = None  # the window's activities that it is a part of

    def times(self, factor: float, launch_factor: float) -> Share:
        return replace(
            self,
            ns=self.ns * factor,
            flops=self.flops * factor,
            bytes=self.bytes * factor,
            launches=self.launches * launch_factor,
            calls=self.calls * launch_factor,
        )


def _calls(labelled: Labelled) -> tuple[Column, list[str]]:
    """Each activity's call, by number, and those calls' labels."""
    begins = labelled.begins.astype(bool) | np.array(
        [each == "\t" for each in labelled.operators], bool
    )
    begins[:1] = True
    return np.cumsum(begins) - 1, [labelled.operators[at] for at in np.flatnonzero(begins).tolist()]


def _labelled_shares(labelled: Labelled, stacks: Stacks) -> list[Share]:
    """A call's work is shared among its kernels by their time."""
    call, labels = _calls(labelled)
    costs = [
        cost_of(label, islice(labels, at + 1, at + 5) if "conv" in label else ())
        for at, label in enumerate(labels)
    ]
    call_ns = np.maximum(1, np.bincount(call, labelled.ns))
    longest = dict(
        sorted(
            zip(call.tolist(), labelled.kernels, strict=True),
            key=lambda each: not roofline.MULTIPLIES.search(each[1]),
        )[::-1]
    )
    sums: defaultdict[tuple[str, int, str, bool, int], np.ndarray] = defaultdict(
        lambda: np.zeros(5)
    )
    modules_of = cache(lambda node: [f for f in stacks[node] if f.flags & IS_MODULE])
    before: list[Frame] = []
    columns = (
        labelled.ns,
        labelled.stack,
        labelled.backward,
        labelled.weight,
        call,
        np.diff(call, prepend=-1),
    )
    for kernel, ns, stack, backward, weight, at, is_first in zip(
        labelled.kernels, *(each.tolist() for each in columns), strict=True
    ):
        name, part, entered = labels[at].partition("\t")[0], ns / call_ns[at], 0
        if _COMPILED.search(name):
            name, is_first = shortened(kernel, True) if name else "", 1
        if not backward:
            modules = modules_of(stack)
            kept = sum(takewhile(bool, map(eq, modules, before)))
            entered, before = len(modules) - kept, modules
        size = roofline.element_bytes(longest[at]) or 0
        amounts = ns, 1, is_first, part * costs[at].flops, part * costs[at].elements * size
        sums[kernel, stack, name, bool(backward), entered] += weight * np.array(amounts)
    return [Share(*key, *amounts.tolist()) for key, amounts in sums.items()]


class _Labels:
    def __init__(self, evidence: Evidence) -> None:
        stacks, self._found = evidence.stacks, defaultdict[tuple[str, object], list[Share]](list)
        self._is_exact = evidence.is_exact
        self._lines = cache(lambda node: tuple(f for f in stacks[node] if not f.flags & IS_MODULE))
        for share in _labelled_shares(evidence.labelled, stacks) if evidence.labelled else ():
            is_placed = evidence.is_exact or not share.is_backward
            for name in self._names(share.kernel):
                for lines in (*self._keys(share.stack if is_placed else 0), None):
                    self._found[name, lines].append(share)

    def _keys(self, stack: int) -> list[Stack | int]:
        """The closest first. Code that is compiled again is in another file."""
        lines = self._lines(stack)
        near: list[Stack | int] = [lines, telling_frames(lines) or lines]
        return list(dict.fromkeys([stack, *near] if self._is_exact else near))

    @staticmethod
    def _names(kernel: str) -> list[str]:
        return [kernel, _ANY_PRODUCT] if roofline.MULTIPLIES.search(kernel) else [kernel]

    def like(self, kernel: str, stack: int, is_in_a_graph: bool) -> tuple[list[Share], bool]:
        """The labelled launches that these are most like, and whether to take their stacks."""
        for lines, name in product(self._keys(stack), self._names(kernel)):
            found = self._found.get((name, lines), [])
            if found and (not is_in_a_graph or any(each.operator for each in found)):
                return found, True
        found = next(
            filter(None, (self._found.get((name, None)) for name in self._names(kernel))), []
        )
        return [each for each in found if each.operator] or found, is_in_a_graph or not stack


def _stand_in_stack(evidence: Evidence) -> int:
    """For launches from autograd's thread: where the program called `backward`."""
    nodes, counts = np.unique(evidence.samples.stack, return_counts=True)
    in_backward = (
        n
        for n in nodes[np.argsort(-counts)].tolist()
        if activity_of(evidence.stacks[n]) is Activity.BACKWARD
    )
    return next(in_backward, 0)


def device_shares(
    evidence: Evidence, rows: Column, per_step: float, time_scale: float
) -> list[Share]:
    """Of these rows of its trace, which are whole steps. Times are scaled to the whole run's."""
    if not (evidence.trace and len(rows)):
        return []
    timeline, labels = evidence.trace.timeline, _Labels(evidence)
    calls, launched = timeline.dependencies.T
    in_a_graph = (
        np.isin(rows, launched[timeline.named(GRAPH_LAUNCH, calls)]) if len(calls) else rows < 0
    )
    stack = timeline.extra["stack"][rows]
    nowhere = [n for n in np.unique(stack).tolist() if place_of(evidence.stacks[n]) == NOWHERE]
    if not evidence.is_exact:
        stack = np.where(np.isin(stack, nowhere), 0, stack)
    keys, group = np.unique(
        np.c_[timeline.name[rows], stack, in_a_graph], axis=0, return_inverse=True
    )
    members = np.split(
        rows[np.argsort(group.ravel(), kind="stable")], np.cumsum(np.bincount(group.ravel()))[:-1]
    )
    found, stand_in = [], _stand_in_stack(evidence)
    for (name, node, is_in_a_graph), own in zip(keys.tolist(), members, strict=True):
        kernel, launches = timeline.names[name], len(own) * per_step
        ns = float((timeline.end[own] - timeline.start[own]).sum()) * per_step * time_scale
        like, takes_stacks = labels.like(kernel, node, bool(is_in_a_graph))
        if not sum(each.ns for each in like):
            found.append(
                Share(
                    kernel,
                    node or stand_in,
                    "",
                    not node and bool(stand_in),
                    0,
                    ns,
                    launches,
                    rows=own,
                )
            )
            continue
        factors = ns / sum(each.ns for each in like), launches / sum(each.launches for each in like)
        for each in like:
            is_placed = takes_stacks and (
                evidence.is_exact or place_of(evidence.stacks[each.stack]) != NOWHERE
            )
            at = each.stack if is_placed else node or stand_in
            found.append(replace(each.times(*factors), kernel=kernel, stack=at, rows=own))
    return found
