"""What each slow step did that a usual one does not, and whether the loop slows down over time."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of, pause_in
from stepwatch.analysis.attribution.collectives import may_wait_for_ranks
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork, Work, heaviest
from stepwatch.analysis.attribution.places import NOWHERE, Place, inside, place_of
from stepwatch.analysis.attribution.rows import Drift, SlowCause, SlowStepRow
from stepwatch.analysis.names import demangled
from stepwatch.analysis.replay.pace import slow_step_ns
from stepwatch.analysis.summary import Summary
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.host_log import ASLEEP, WAITS, Samples
from stepwatch.recording.signals import NOUNS, Signal

_MOST_EXPLAINED, _FEWEST_SAMPLES, _MUCH_OF_IT = 200, 3, 0.4
_PARTS, _FEWEST_STEPS, _SLOWER, _RUNS_AHEAD = 4, 40, 1.25, 0.8
_BY_WORK: dict[Work, tuple[SlowCause, str]] = {
    Work.COLLECTION: ("gc", "garbage collection"),
    Work.COMPILATION: ("compile", "compilation"),
    Work.INPUT: ("input", "the loader"),
    Work.COLLECTIVE: ("communication", "a collective"),
    Work.STAGING: ("copy", "a copy"),
}
_BY_GAUGE: dict[int, tuple[SlowCause, str]] = {
    Gauge.RETRIES: ("memory", "an allocator retry"),
    Gauge.THROTTLED: ("device", "throttling"),
    Gauge.OTHERS_SHARE: ("device", "another process on the GPU"),
}
_HOST_WORK, _OPTIMIZER = "the host's work", "the optimizer"
_WAITING: tuple[SlowCause, str] = "kernel", "a wait for the GPU"
_BEGINS_A_STEP = (Activity.INPUT, Activity.MODEL, Activity.BACKWARD)
_Doing = tuple[SlowCause, str, Place]


class _Doings:
    """Samples, added up by what the host was doing and where."""

    def __init__(self, evidence: Evidence, host: HostWork) -> None:
        self._evidence, self._host = evidence, host
        self._known: dict[tuple[int, int], _Doing] = {}

    def of(self, node: int, flags: int) -> _Doing:
        if (node, flags) not in self._known:
            stack, key = self._evidence.stacks[node], self._host.key_of(node, flags)
            what = _BY_WORK.get(key[0]) if isinstance(key, tuple) else None
            usual = _OPTIMIZER if activity_of(stack) is Activity.OPTIMIZER else _HOST_WORK
            if not what and flags & ASLEEP and may_wait_for_ranks(self._evidence, stack):
                what = _BY_WORK[Work.COLLECTIVE]
            other: tuple[SlowCause, str] = "host", pause_in(stack) or usual
            cause, kind = what or (_WAITING if flags & WAITS else other)
            self._known[node, flags] = cause, kind, place_of(stack)
        return self._known[node, flags]

    def times(self, samples: Samples, steps: float) -> defaultdict[_Doing, float]:
        """Per step."""
        found = defaultdict[_Doing, float](float)
        pairs, which = np.unique(samples.stack << 8 | samples.flags, return_inverse=True)
        for pair, ns in zip(pairs.tolist(), np.bincount(which, samples.weight), strict=True):
            found[self.of(*divmod(pair, 1 << 8))] += float(ns) / steps
        return found


def _between(samples: Samples, since: int, until: int) -> Samples:
    return samples.select(np.arange(*samples.time.searchsorted([since, until], "right")))


def _grown(before: dict[_Doing, float], after: dict[_Doing, float]) -> tuple[_Doing, float]:
    growth = {doing: ns - before.get(doing, 0) for doing, ns in after.items()}
    return max(growth.items(), key=lambda each: each[1])


def _outside_cause(
    summary: Summary, doing: _Doing, since: int, until: int
) -> tuple[SlowCause, str] | None:
    """What the gauges saw then, and not for most of the run."""
    whole_ns = summary.steady_span[1] - summary.steady_span[0]
    for _, gauge, began, ended in summary.health.episodes:
        is_retry = gauge == Gauge.RETRIES and doing[1] in (_HOST_WORK, _OPTIMIZER)
        is_brief = gauge == Gauge.RETRIES or 2 * (ended - began) < whole_ns
        if began < until and since < ended and is_brief and (is_retry or doing[:2] == _WAITING):
            return _BY_GAUGE.get(gauge)
    return None


def _among_the_steady(summary: Summary, evidence: Evidence, host: HostWork) -> list[SlowStepRow]:
    if not (summary.log and (least := slow_step_ns(summary))):
        return []
    ends, steps = summary.log.ends.rows(slice(None)).T
    lengths, usual_ns, doings = np.diff(ends), summary.percentiles[50], _Doings(evidence, host)
    is_single = (np.diff(steps) == 1) & (steps[1:] > summary.warmup_steps)
    slow = np.flatnonzero(is_single & (lengths > least))
    is_usual = np.ones(len(evidence.samples.time), bool)
    is_usual[evidence.in_slow_steps] = False
    usual_steps = max(1, summary.steps - summary.warmup_steps - len(slow))
    usual, rows = doings.times(evidence.samples.select(is_usual), usual_steps), []
    for at in slow[np.argsort(-lengths[slow])[:_MOST_EXPLAINED]].tolist():
        own, lost = _between(evidence.samples, ends[at], ends[at + 1]), lengths[at] - usual_ns
        if len(own.time) < _FEWEST_SAMPLES:
            continue
        doing, ns = _grown(usual, doings.times(own, 1))
        # A host that runs ahead catches up in some steps, which costs the device nothing.
        catches_up = doing[:2] == _WAITING and summary.busy >= _RUNS_AHEAD
        outside = _outside_cause(summary, doing, ends[at], ends[at + 1])
        if not outside and (ns < _MUCH_OF_IT * lost or catches_up):
            continue
        nodes, weights = own.stack.tolist(), own.weight.tolist()
        its = [
            i for i, each in enumerate(map(doings.of, nodes, own.flags.tolist())) if each == doing
        ]
        by_stack = defaultdict[int, float](float)
        for i in its:
            by_stack[nodes[i]] += weights[i]
        has_begun = doing[0] in ("input", "compile") or any(
            activity_of(evidence.stacks[node]) in _BEGINS_A_STEP for node in nodes[: its[0] + 1]
        )
        # An optimizer's step is not the last thing in a turn of the user's loop.
        is_the_rest = summary.step_source == NOUNS[Signal.OPTIMIZER_STEP] and not has_begun
        number, within = int(steps[at + 1]) - is_the_rest, inside(heaviest(evidence, by_stack))
        what = outside or doing[:2]
        rows.append(SlowStepRow(number, float(lengths[at]), float(lost), *what, doing[2], within))
    return rows


def slow_steps(summary: Summary, evidence: Evidence, host: HostWork) -> list[SlowStepRow]:
    """In their order. Those that are slow all over, as on a busy host, are left out."""
    if summary.step_source == NOUNS[Signal.REQUEST]:
        return []  # a long one may just have asked for more
    rows = [
        SlowStepRow(
            each.step,
            each.ns,
            each.lost_ns,
            "compile" if each.kind.startswith("compilation") else "host",
            each.kind,
            place_of(tuple(each.stack)),
            inside(tuple(each.stack)),
        )
        for each in summary.pauses
    ]
    return sorted(rows + _among_the_steady(summary, evidence, host), key=lambda row: row.number)


def _grown_kernel(summary: Summary, early: int, late: int) -> tuple[str, float]:
    """The one whose time per step grew most, from before one step to after another."""
    if not (work := summary.work):
        return "", 0
    steady = [each for each in work.segments if each.steps and each.last > summary.warmup_steps]
    firsts, lasts = [s for s in steady if s.first < early], [s for s in steady if s.last > late]
    growth = defaultdict[str, float](float)
    for sign, segments in ((-1, firsts), (1, lasts)) if firsts and lasts else ():
        steps = sum(each.steps for each in segments)
        for segment in segments:
            for kernel, tally in work.tallies(segment.totals).items():
                if kernel.device == (summary.device.number or 0):
                    growth[demangled(kernel.name)] += sign * tally.total_ns / steps
    return max(growth.items(), key=lambda each: each[1], default=("", 0))


def _launched_at(evidence: Evidence, kernel: str) -> Place:
    if not evidence.trace:
        return NOWHERE
    timeline = evidence.trace.timeline
    names = [n for n in np.unique(timeline.name).tolist() if demangled(timeline.names[n]) == kernel]
    nodes = timeline.extra["stack"][np.isin(timeline.name, names)].tolist()
    return place_of(heaviest(evidence, dict(Counter(nodes))))


def drift(summary: Summary, evidence: Evidence, host: HostWork) -> Drift | None:
    """Each quarter is slower than the one before, and a kernel or a line has most of that."""
    if not summary.log or summary.step_source == NOUNS[Signal.REQUEST]:
        return None
    since, until = summary.steady_span
    ends, steps = summary.log.ends.between(since, until + 1).T
    if len(ends) < _FEWEST_STEPS:
        return None
    edges = steps.searchsorted(np.linspace(steps[0], steps[-1], _PARTS + 1))
    if (np.diff(edges) < 1).any():
        return None
    each_ns = np.diff(ends) / np.diff(steps)
    paces = np.array([np.median(part) for part in np.split(each_ns, edges[1:-1])])
    growth = paces[-1] - paces[0]
    if paces[-1] < _SLOWER * paces[0] or (np.diff(paces) < growth / 10).any():
        return None
    kernel, kernel_ns = _grown_kernel(summary, int(steps[edges[1]]), int(steps[edges[-2]]))
    if kernel_ns >= 0.5 * growth:
        place = _launched_at(evidence, kernel)
        return Drift(float(paces[0]), float(paces[-1]), "a kernel", place, kernel)
    doings = _Doings(evidence, host)
    before, after = (
        doings.times(_between(evidence.samples, ends[a], ends[b]), steps[b] - steps[a])
        for a, b in (edges[:2], edges[-2:])
    )
    if not (before and after):
        return None
    doing, ns = _grown(before, after)
    others_grew = sum(after.values()) - after[doing] > _SLOWER * (
        sum(before.values()) - before[doing]
    )
    if ns < (0.8 if others_grew else 0.5) * growth:
        return None
    return Drift(float(paces[0]), float(paces[-1]), doing[1], doing[2])
