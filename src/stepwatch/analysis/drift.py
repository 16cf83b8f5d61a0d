"""Whether the loop slows down over time, and which line or kernel grew."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from stepwatch.analysis.attribution.doings import (
    RUNS_AHEAD,
    WAITING,
    Doings,
    between,
    grown,
)
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork, heaviest
from stepwatch.analysis.attribution.places import NOWHERE, Place, place_of
from stepwatch.analysis.attribution.rows import Drift
from stepwatch.analysis.names import demangled
from stepwatch.analysis.summary import Summary
from stepwatch.recording.signals import NOUNS, Signal

_PARTS, _FEWEST_STEPS, _SLOWER = 4, 40, 1.25


def _grown_kernel(summary: Summary, ns_per_step: float) -> str | None:
    """The one that grew at about that rate, between the earlier and the later recorded steps."""
    work = summary.work
    segments = (
        [s for s in work.segments if s.last > max(s.first, summary.warmup_steps)] if work else []
    )
    if not work or len(segments) < 2:
        return None
    middle = (segments[0].first + segments[-1].last) / 2
    split = max(1, sum(each.last <= middle for each in segments[:-1]))
    times, centres = defaultdict[str, list[float]](lambda: [0, 0]), []
    for half, own in enumerate((segments[:split], segments[split:])):
        steps = sum(each.steps for each in own)
        centres.append(sum(each.steps * (each.first + each.last) / 2 for each in own) / steps)
        for kernel, tally in (item for each in own for item in work.tallies(each.totals).items()):
            if kernel.device == (summary.device.number or 0):
                times[demangled(kernel.name)][half] += tally.total_ns / steps
    growth = {name: b - a for name, (a, b) in times.items() if b > _SLOWER * a}
    name = max(growth, key=growth.__getitem__, default=None)
    return name if name and 2 * growth[name] >= ns_per_step * (centres[1] - centres[0]) else None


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
    doings = Doings(evidence, host)
    before, after = (
        doings.times(between(evidence.samples, ends[a], ends[b]), steps[b] - steps[a])
        for a, b in (edges[:2], edges[-2:])
    )
    doing, ns = grown(before, after) if before and after else ((*WAITING, NOWHERE), 0)
    rate = growth / ((steps[-1] - steps[0]) * (1 - 1 / _PARTS))
    if (doing[:2] == WAITING or summary.busy >= RUNS_AHEAD) and (
        kernel := _grown_kernel(summary, rate)
    ):
        place = _launched_at(evidence, kernel)
        return Drift(float(paces[0]), float(paces[-1]), "a kernel", place, kernel)
    others_grew = sum(after.values()) - after[doing] > _SLOWER * (
        sum(before.values()) - before[doing]
    )
    if ns < (0.8 if others_grew else 0.5) * growth:
        return None
    return Drift(float(paces[0]), float(paces[-1]), doing[1], doing[2])
