"""What each slow step did that a usual one does not."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of
from stepwatch.analysis.attribution.doings import (
    HOST_WORK,
    OPTIMIZER,
    RUNS_AHEAD,
    WAITING,
    Doing,
    Doings,
    between,
    grown,
)
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork, heaviest
from stepwatch.analysis.attribution.places import inside, own_frames, place_of
from stepwatch.analysis.attribution.rows import SlowCause, SlowStepRow
from stepwatch.analysis.replay.pace import slow_step_ns
from stepwatch.analysis.summary import Summary
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.signals import NOUNS, Signal
from stepwatch.recording.stacks import Stack
from stepwatch.recording.timeline import Column

_MOST_EXPLAINED, _FEWEST_SAMPLES, _MUCH_OF_IT = 200, 3, 0.4
_BY_GAUGE: dict[int, tuple[SlowCause, str]] = {
    Gauge.RETRIES: ("memory", "an allocator retry"),
    Gauge.THROTTLED: ("device", "throttling"),
    Gauge.OTHERS_SHARE: ("device", "another process on the GPU"),
}
_BEGINS_A_STEP = (Activity.INPUT, Activity.MODEL, Activity.BACKWARD)


class _Episodes:
    """What the gauges saw. A state that most steps are in explains no slow one."""

    def __init__(self, summary: Summary, ends: Column, steps: Column) -> None:
        episodes, covered = summary.health.episodes, defaultdict[int, float](float)
        for each in episodes:
            covered[each.gauge] += np.ptp(np.interp([each.since, each.until], ends, steps))
        self._rare = [
            e for e in episodes if e.gauge == Gauge.RETRIES or 2 * covered[e.gauge] < summary.steps
        ]

    def cause_of(self, doing: Doing, since: int, until: int) -> tuple[SlowCause, str] | None:
        waits = doing[:2] == WAITING
        for _, gauge, began, ended in self._rare:
            overlap = min(until, ended) - max(since, began)
            if gauge == Gauge.RETRIES:
                if overlap > 0 and (waits or doing[1] in (HOST_WORK, OPTIMIZER)):
                    return _BY_GAUGE[gauge]
            elif waits and 2 * overlap > until - since:
                return _BY_GAUGE.get(gauge)
        return None


def _precedes_the_model(stack: Stack, model: Stack) -> bool:
    """Whether its line comes earlier in the loop's body."""
    for own, its in zip(own_frames(stack), own_frames(model), strict=False):
        if own != its:
            return (own.file, own.function) == (its.file, its.function) and own.line < its.line
    return False


def _among_the_steady(summary: Summary, evidence: Evidence, host: HostWork) -> list[SlowStepRow]:
    if not (summary.log and (least := slow_step_ns(summary))):
        return []
    ends, steps = summary.log.ends.rows(slice(None)).T
    lengths, usual_ns, doings = np.diff(ends), summary.percentiles[50], Doings(evidence, host)
    is_single = (np.diff(steps) == 1) & (steps[1:] > summary.warmup_steps)
    slow = np.flatnonzero(is_single & (lengths > least))
    is_usual = np.ones(len(evidence.samples.time), bool)
    is_usual[evidence.in_slow_steps] = False
    usual_steps = max(1, summary.steps - summary.warmup_steps - len(slow))
    usual, rows = doings.times(evidence.samples.select(is_usual), usual_steps), []
    episodes, seen = _Episodes(summary, ends, steps), np.unique(evidence.samples.stack).tolist()
    in_the_model = [n for n in seen if activity_of(evidence.stacks[n]) in _BEGINS_A_STEP[1:]]
    model = evidence.stacks[in_the_model[0]] if in_the_model else ()
    for at in slow[np.argsort(-lengths[slow])[:_MOST_EXPLAINED]].tolist():
        own, lost = between(evidence.samples, ends[at], ends[at + 1]), lengths[at] - usual_ns
        if len(own.time) < _FEWEST_SAMPLES:
            continue
        doing, ns = grown(usual, doings.times(own, 1))
        # A host that runs ahead catches up in some steps, which costs the device nothing.
        catches_up = doing[:2] == WAITING and summary.busy >= RUNS_AHEAD
        outside = episodes.cause_of(doing, ends[at], ends[at + 1])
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
        has_begun |= _precedes_the_model(
            evidence.stacks[max(by_stack, key=by_stack.__getitem__)], model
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
