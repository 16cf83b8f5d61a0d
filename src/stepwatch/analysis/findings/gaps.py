"""Where the host's own work lies among a window's launches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork
from stepwatch.analysis.replay.baseline import Baseline
from stepwatch.analysis.traces.graph import Link
from stepwatch.recording.busy import covered_before, union
from stepwatch.recording.timeline import Column, Floats

_LONG_NS, _FEWEST_HITS = 400_000, 2


class Gaps:
    """The host's stretches between two calls. Those between the same two lines are of one kind.

    The run's samples say how long some work takes. The few inside the window say which kinds of gap
    it is in and, failing that, it is taken to be in the longest.
    """

    def __init__(self, evidence: Evidence, host: HostWork, baseline: Baseline) -> None:
        graph, self._evidence, self._baseline = baseline.graph, evidence, baseline
        edges, nodes, stack = graph.edges, graph.nodes, baseline.trace.timeline.extra["stack"]
        self._edges = np.flatnonzero(edges.link == Link.HOST)
        source, target = edges.source[self._edges], edges.target[self._edges]
        self._lag = np.maximum(baseline.plan.lag[self._edges], 1)
        self.next_stack = stack[nodes.extra["row"][target]]
        label = nodes.name.astype(np.int64)
        label[graph.launch[graph.launch >= 0]] = label[np.flatnonzero(graph.launch >= 0)]
        ends = np.c_[
            stack[nodes.extra["row"][source]], label[source], self.next_stack, label[target]
        ]
        self._kind = np.unique(ends, axis=0, return_inverse=True)[1].ravel()
        self._free = np.maximum(
            0, self._lag - (np.median(self._lag) if len(source) > 8 * baseline.steps.found else 0)
        )
        samples, since, until = evidence.close_ups, nodes.start[source], nodes.start[target]
        gap = since.searchsorted(samples.time, "right") - 1
        is_inside = (gap >= 0) & (samples.time < np.append(until, 0)[gap])
        self._hits, self._gap = samples.select(is_inside), gap[is_inside]
        keys = map(host.key_of, self._hits.stack.tolist(), self._hits.flags.tolist())
        self._numbers: dict[Hashable, int] = {}
        self._group = np.array(
            [self._numbers.setdefault(key, len(self._numbers)) for key in keys], int
        )
        self._steps = max(1, (until[-1] - since[0]) / baseline.traced_ns) if len(since) else 1
        self._since, self._traced = since, np.maximum(until - since, 1)

    def _as_shares(self, ns: Floats) -> Floats:
        shares = np.zeros(len(self._baseline.plan.lag))
        shares[self._edges] = ns / self._lag
        self._free = self._free - ns
        return shares

    def take(self, key: Hashable, ns_per_step: float) -> Floats:
        """For each edge, the share of its time that is this group's."""
        is_own, kinds = self._group == self._numbers.get(key, -1), self._kind.max(initial=0) + 1
        if self._evidence.is_exact:
            own = np.bincount(self._gap[is_own], self._hits.weight[is_own], len(self._lag))
            return self._as_shares(np.minimum(self._free, self._lag * own / self._traced))
        if is_own.sum() >= _FEWEST_HITS:
            own, whole = (
                np.bincount(self._kind[self._gap], each, kinds) for each in (is_own, None)
            )
            wanted = self._free * (own / np.maximum(whole, 1))[self._kind]
        else:
            longest = np.sort(self._free)[-max(1, int(self._steps)) :]
            wanted = (
                self._free * (self._free > 0.3 * np.median(longest)) if len(longest) else self._free
            )
        return self._as_shares(
            np.minimum(self._free, wanted * (ns_per_step * self._steps / max(1, wanted.sum())))
        )

    def take_spans(self, spans: tuple[Column, Column]) -> tuple[dict[int, float], Floats]:
        """The stacks and shares of the long gaps' parts that lie in these spans."""
        covered = covered_before(*spans, self._since + self._traced)
        covered -= covered_before(*spans, self._since)
        ns = np.minimum(self._free, self._lag * covered / self._traced) * (self._free > _LONG_NS)
        hits = np.flatnonzero(ns[self._gap] > 0)
        return self._by_stack(hits, ns, 0), self._as_shares(ns)

    def _by_stack(self, hits: Column, ns: Floats, otherwise: int) -> dict[int, float]:
        nodes, which = np.unique(self._hits.stack[hits], return_inverse=True)
        weights = np.bincount(which, self._hits.weight[hits]) if len(hits) else np.ones(1)
        times = weights / weights.sum() * ns.sum() / self._steps
        return dict(zip(nodes.tolist() or [otherwise], times.tolist(), strict=True))

    def long_ones(self) -> Iterator[tuple[dict[int, float], Floats]]:
        """The stacks and shares of each kind that is long in most steps, and is no group's."""
        long = np.flatnonzero(self._free > _LONG_NS)
        for kind in np.unique(self._kind[long]).tolist():
            own = long[self._kind[long] == kind]
            if 2 * len(own) < self._steps - 1 or 2 * len(own) < (self._kind == kind).sum():
                continue
            ns = np.zeros(len(self._lag))
            ns[own] = np.minimum(self._free[own], 2 * np.median(self._free[own])) - _LONG_NS / 4
            hits: Column = np.flatnonzero(
                np.isin(self._gap, own) & (self._group == self._numbers.get(None, -1))
            )
            yield self._by_stack(hits, ns, int(self.next_stack[own[0]])), self._as_shares(ns)

    def idle_ns(self, shares: Floats) -> float:
        """The device's idle time per step during those shares of the edges."""
        plan, ends, edges = self._baseline.plan, self._baseline.ends, self._baseline.graph.edges
        work = slice(len(plan.graph.work))
        busy = union(ends[work] - np.rint(plan.duration[work]).astype(np.int64), ends[work])
        since, until = ends[edges.source[self._edges]], ends[edges.target[self._edges]]
        idle = until - since - (covered_before(*busy, until) - covered_before(*busy, since))
        return float(idle @ shares[self._edges] / self._steps)
