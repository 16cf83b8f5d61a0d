"""Causes in the device's own work."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from stepwatch.analysis.attribution.device import Share
from stepwatch.analysis.attribution.host_work import heaviest
from stepwatch.analysis.attribution.places import telling_frames
from stepwatch.analysis.attribution.roofline import MULTIPLIES, Peaks, precision_of
from stepwatch.analysis.attribution.tables import least_ns
from stepwatch.analysis.findings.cause import Case, Cause
from stepwatch.analysis.names import shortened
from stepwatch.analysis.replay.fixes import NO_FIX, Fix
from stepwatch.analysis.traces.communication import is_communication
from stepwatch.recording.timeline import Column, Floats
from stepwatch.recording.trace import Kind, Trace

_POINTWISE = re.compile(
    r"elementwise_kernel|^cupy_(?!sum|max|min|mean|copy|cub)|^wrapped_(?!reduce)"
)
_SHORTEST_NS, _LONG_NS = 6_000, 30_000  # what no kernel gets below, and what is more than latency
_SHORTEST_CHAIN, _FAR_BELOW, _WITHIN_REACH, _MUCH = 4, 0.15, 0.5, 0.1


class _Kernels:
    """Each activity is claimed by one cause at most."""

    def __init__(self, case: Case, trace: Trace) -> None:
        self._case, self._timeline = case, (timeline := trace.timeline)
        self._is_free = timeline.extra["kind"] == Kind.KERNEL
        self._is_free[trace.work] &= ~is_communication(trace, trace.work)
        self._lengths = np.maximum(timeline.end - timeline.start, 1)

    def _rows_of(self, shares: Iterable[Share]) -> Column:
        rows = np.unique(
            np.concatenate(
                [np.zeros(0, int), *(each.rows for each in shares if each.rows is not None)]
            )
        )
        return np.asarray(rows[self._is_free[rows]])

    def _cause(
        self, rows: Column, factors: Floats | float, message: str, assumption: str, doubt: float
    ) -> Iterator[Cause]:
        case, by_row = self._case, np.ones(len(self._timeline))
        by_row[rows] = np.minimum(1, np.maximum(factors, _SHORTEST_NS / self._lengths[rows]))
        ns, saved = defaultdict[int, float](float), 0.0
        is_own = np.zeros(len(by_row), bool)
        is_own[rows] = True
        for share in (
            each for each in case.shares if each.rows is not None and is_own[each.rows].any()
        ):
            assert share.rows is not None
            weights = share.ns * self._lengths[share.rows] / self._lengths[share.rows].sum()
            ns[share.stack] += weights @ is_own[share.rows]
            saved += weights @ (1 - by_row[share.rows])
        if saved < (_MUCH if doubt > 0.2 else _MUCH / 4) * case.step_ns:
            return
        self._is_free[rows] = False
        if baseline := case.baseline:  # work outside the steady steps changes as their like do
            names, which = np.unique(self._timeline.name[rows], return_inverse=True)
            work, steady = baseline.graph.work.row, self._rows_of_steps()
            for name, factor in zip(
                names.tolist(),
                (np.bincount(which, by_row[rows]) / np.bincount(which)).tolist(),
                strict=True,
            ):
                if is_own[steady[self._timeline.name[steady] == name]].all():
                    by_row[(self._timeline.name == name) & ~is_own] = factor
        fix = Fix(factors=by_row[work]) if baseline else NO_FIX
        yield Cause(
            "kernel",
            heaviest(case.evidence, ns),
            sum(ns.values()),
            message,
            assumption,
            fix,
            saved * case.summary.busy,
            doubt,
        )

    def _rows_of_steps(self) -> Column:
        return np.unique(
            np.concatenate([each.rows for each in self._case.shares if each.rows is not None])
        )

    def without_tensor_cores(self, peaks: Peaks) -> Iterator[Cause]:
        rows = self._rows_of(
            s
            for s in self._case.shares
            if MULTIPLIES.search(s.kernel) and precision_of(s.kernel) == "fp32"
        )
        if peaks.tf32 and len(rows):
            how = (
                'torch.set_float32_matmul_precision("high"), or use autocast'
                if self._case.uses("torch") or self._case.summary.is_trace
                else "CUPY_TF32=1"
                if self._case.uses("cupy")
                else 'the precision "default"'
                if self._case.uses("jax")
                else "cuBLAS's math mode"
            )
            message = f"fp32 products run without tensor cores. Allow TF32, with {how}"
            yield from self._cause(
                rows,
                peaks.fp32 / peaks.tf32,
                message,
                "they reach the same share of TF32's peak",
                0.1,
            )

    def too_small(self, peaks: Peaks) -> Iterator[Cause]:
        rows, blocks = self._rows_of(self._case.shares), self._timeline.extra["size"]
        rows = rows[
            (blocks[rows] > 0)
            & (4 * blocks[rows] <= peaks.multiprocessors)
            & (self._lengths[rows] > _LONG_NS)
        ]
        if len(rows):
            name = int(np.bincount(self._timeline.name[rows], self._lengths[rows]).argmax())
            usual = np.median(blocks[rows[self._timeline.name[rows] == name]])
            message = (
                f"{shortened(self._timeline.names[name], True)} has {usual:.0f} blocks for "
                f"{peaks.multiprocessors} multiprocessors. Give it more blocks, or a larger batch"
            )
            yield from self._cause(
                rows,
                blocks[rows] / peaks.multiprocessors,
                message,
                "its work spreads over all of them",
                0.25,
            )

    def unfused(self) -> Iterator[Cause]:
        """Runs of pointwise kernels from one function, each a pass over memory."""
        timeline, rows = self._timeline, self._rows_of(self._case.shares)
        if not len(rows):
            return
        rows = rows[np.lexsort((timeline.start[rows], timeline.track[rows]))]
        nodes, which = np.unique(timeline.extra["stack"][rows], return_inverse=True)
        numbers: dict[object, int] = {(): 0}
        functions = [
            tuple(f[::2] for f in telling_frames(self._case.evidence.stacks[n])[-1:])
            for n in nodes.tolist()
        ]
        key = np.array([numbers.setdefault(each, len(numbers)) for each in functions])[which]
        key *= timeline.named(_POINTWISE, rows) & (self._lengths[rows] > 2 * _SHORTEST_NS)
        begins = np.diff(key, prepend=-1) != 0
        if baseline := self._case.baseline:  # no fusion joins one step to the next
            work = baseline.graph.work
            begins |= np.isin(rows, work.row[work.in_launch_order[baseline.steps.firsts[:-1]]])
        firsts = np.flatnonzero(begins)
        counts, lengths = np.diff(firsts, append=len(key)), self._lengths[rows]
        factors = np.maximum.reduceat(lengths, firsts) / np.add.reduceat(lengths, firsts)
        is_chain = (counts >= _SHORTEST_CHAIN) & (key[firsts] > 0)
        if (own := np.repeat(is_chain, counts)).any():
            how = (
                "jax.jit"
                if self._case.uses("jax")
                else "cupy.fuse"
                if self._case.uses("cupy")
                else "torch.compile"
            )
            message = (
                f"{np.median(counts[is_chain]):.0f} pointwise kernels in a row each pass over "
                f"memory. Fuse them, with {how}"
            )
            yield from self._cause(
                rows[own],
                np.repeat(factors, counts)[own],
                message,
                "each run takes as long as its slowest kernel",
                0.21,
            )

    def below_the_roofline(self, peaks: Peaks) -> Iterator[Cause]:
        slow = defaultdict[str, list[Share]](list)
        for each in self._case.shares:
            if (
                0 < least_ns(each, peaks) < _FAR_BELOW * each.ns
                and each.ns > _LONG_NS * each.launches
            ):
                slow[each.operator].append(each)
        for operator, shares in slow.items():
            reached = sum(least_ns(each, peaks) for each in shares) / sum(
                each.ns for each in shares
            )
            is_misaligned = any(re.search(r"align[12]\b", each.kernel) for each in shares)
            advice = (
                "Pad its sizes to multiples of 8"
                if is_misaligned
                else "Look at its shapes and its inputs' layout"
            )
            message = f"{operator} reaches {reached:.0%} of the roofline. {advice}"
            yield from self._cause(
                self._rows_of(shares),
                reached / _WITHIN_REACH,
                message,
                "it reaches half of it",
                0.3,
            )


def wasteful_kernels(case: Case) -> Iterator[Cause]:
    if not (trace := case.evidence.trace) or not case.shares:
        return
    kernels = _Kernels(case, trace)
    if case.peaks:
        yield from kernels.without_tensor_cores(case.peaks)
        yield from kernels.too_small(case.peaks)
    yield from kernels.unfused()
    if case.peaks:
        yield from kernels.below_the_roofline(case.peaks)


def dominant_work(case: Case) -> Cause:
    """Nothing is known to be wrong with it, so no gain is promised."""
    groups = defaultdict[str, list[Share]](list)
    for share in case.shares:
        groups[share.operator or shortened(share.kernel, True)].append(share)
    name, own = max(groups.items(), key=lambda each: _time_of(each[1]))
    known_ns = _time_of([each for each in own if each.flops or each.bytes])
    part = _time_of(own) / max(1, _time_of(case.shares))
    message = f"{name} takes {part:.0%} of the GPU's time"
    if case.peaks and known_ns > 0.5 * _time_of(own):
        reached = min(1, sum(least_ns(each, case.peaks) for each in own) / known_ns)
        message += f", at {reached:.0%} of the roofline"
    stacks = defaultdict[int, float](float)
    for share in own:
        stacks[share.stack] += share.ns
    is_copying = 2 * _time_of([e for e in own if e.kernel.startswith("Memcpy")]) > _time_of(own)
    if is_copying:
        name = max(own, key=lambda each: each.ns).kernel
        message = f"{name} takes {part:.0%} of the GPU's time. Keep data there, or copy less"
    else:
        message += ". Only a faster kernel or less work would gain"
    return Cause(
        "copy" if is_copying else "kernel",
        heaviest(case.evidence, stacks),
        _time_of(own),
        message,
        "nothing changes",
        NO_FIX,
        0,
        0,
        remedy=f"{'cut down' if is_copying else 'speed up'} {name} ({part:.0%} of its time)",
    )


def _time_of(shares: Sequence[Share]) -> float:
    return sum(each.ns for each in shares)
