"""Which rank of a job holds the others back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from statistics import median
from typing import NamedTuple

from stepwatch.analysis.attribution.places import NOWHERE, Place
from stepwatch.analysis.attribution.rows import Finding
from stepwatch.analysis.lining_up import slow_steps_of_a_job, turns
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.verdict import verdict
from stepwatch.words import duration, first_few

_STRAGGLES, _MUCH_OF_IT, _ERROR, _COMPARED = 1.05, 0.3, 0.1, 15


class Straggler(NamedTuple):
    """Every rank's step is as long as the slowest's, which is the one that waits least."""

    summary: Summary
    over_median: float  # a step, over what it would be at the median of the others' own times
    over_fastest: float
    late_ns: float  # its own time, less that median
    gain_ns: float  # its own time, less the next slowest's


def own_time_ns(summary: Summary) -> float | None:
    """A step's time less its exposed communication, which is where a rank waits for the others."""
    steady = summary.steady
    if not (whole := summary.step_ns or (steady.length if steady else None)):
        return None
    return max(1, whole - exposed_ns(summary))


def exposed_ns(summary: Summary) -> float:
    """Per step: in collectives' kernels or, where there are none, on the host."""
    if (steady := summary.steady) and steady.communication.busy_ns:
        return (summary.step_ns or steady.length) * steady.communication.exposed_ns / steady.length
    return summary.attribution.collective_ns


def lateness(ranks: Sequence[Summary]) -> list[float]:
    """How long after the usual rank each reaches the collectives. No common clock is needed."""
    own = [own_time_ns(each) or 0 for each in ranks]
    usual = sorted(own)[max(0, len(own) - 2) // 2]
    return [max(0, ns - usual) if usual else 0 for ns in own]


def late_place(ranks: Sequence[Summary], late: Summary, late_ns: float) -> Place:
    """The line at which that rank spends most beyond what the others do."""

    def by_place(summary: Summary) -> dict[Place, tuple[Place, float]]:
        return {
            place._replace(file=PurePath(place.file or "").name): (place, host + gpu)
            for place, host, _, gpu, *_ in summary.attribution.lines
        }

    if late_ns < (_STRAGGLES - 1) * late.total:
        return NOWHERE
    others = [by_place(r) for r in ranks[:: 1 + len(ranks) // _COMPARED] if r is not late]
    excess = {
        place: ns - median(each.get(key, (place, 0))[1] for each in others)
        for key, (place, ns) in by_place(late).items()
        if others
    }
    place = max(excess, key=excess.__getitem__, default=NOWHERE)
    return place if excess.get(place, 0) >= _MUCH_OF_IT * late_ns else NOWHERE


def slowest_rank(ranks: Sequence[Summary]) -> Straggler | None:
    timed = sorted(((ns, i) for i, each in enumerate(ranks) if (ns := own_time_ns(each))))
    if len(timed) < 2 or len({bool(ranks[i].steps) for _, i in timed}) > 1:
        return None
    (own, at), usual = timed[-1], timed[(len(timed) - 2) // 2][0]
    step_ns = ranks[at].step_ns or own  # lateness matters as a share of this
    over_median, over_fastest = (
        step_ns / max(1, step_ns - (own - other)) for other in (usual, timed[0][0])
    )
    return Straggler(ranks[at], over_median, over_fastest, own - usual, own - timed[-2][0])


def _turn_taking(ranks: Sequence[Summary]) -> Finding | None:
    """It costs no more than any rank waits."""
    found, waits_ns = turns(ranks), min(map(exposed_ns, ranks))
    if not found or (gain_ns := min(found.ns, waits_ns)) < (_STRAGGLES - 1) * ranks[0].total:
        return None
    message = (
        f"In {found.share:.0%} of the steps a rank is late here, by {duration(found.late_ns)}, and "
        f"the others wait for it (ranks {first_few(list(map(str, found.ranks)), 4)}). Give each "
        "the same work in a step, as by batching samples of like length"
    )
    return Finding("communication", found.place, gain_ns, gain_ns, 3 * _ERROR * gain_ns, message)


def job_verdict(ranks: Sequence[Summary]) -> str:
    slowest = slowest_rank(ranks)
    if not slowest:
        return verdict(leading_rank(ranks))
    own = verdict(slowest.summary)
    if (taken := _turn_taking(ranks)) and taken.gain_ns > slowest.gain_ns:
        cost = f"{duration(taken.gain_ns)} per step"
        return f"Ranks are late in turn, which costs {cost}. {verdict(leading_rank(ranks))}"
    if slowest.over_fastest < _STRAGGLES:
        return f"{own} No rank is much slower than the rest."
    if slowest.over_median < _STRAGGLES:
        return (
            f"{own} Steps take {slowest.over_fastest:.2f} times as long as the fastest rank needs."
        )
    is_shared = sum(each.rank == slowest.summary.rank for each in ranks) > 1
    return (
        f"Rank {slowest.summary.rank}"
        + (f" ({Path(slowest.summary.file).name})" if is_shared else "")
        + f" holds the job back: it is {duration(slowest.late_ns)} late in each step"
        + (
            f", at {place}"
            if (place := late_place(ranks, slowest.summary, slowest.late_ns)) != NOWHERE
            else ""
        )
        + f". {own}"
    )


def _with_lateness(ranks: Sequence[Summary], slowest: Straggler) -> Summary:
    """Its findings, with its lateness in place of any at the same line."""
    summary, found = slowest.summary, slowest.summary.attribution
    place = late_place(ranks, summary, slowest.late_ns)
    same = next((f for f in found.findings if f.place == place != NOWHERE), None)
    message = f"Rank {summary.rank} is {duration(slowest.late_ns)} late, and the others wait for it"
    late = Finding(
        "communication",
        place,
        slowest.late_ns,
        slowest.gain_ns,
        _ERROR * slowest.gain_ns,
        f"{message}. {same.message if same else 'Share the work out evenly'}",
        same.callers if same else (),
    )
    findings = [late, *(each for each in found.findings if each is not same)]
    findings.sort(key=lambda each: -each.gain_ns)
    return replace(summary, attribution=replace(found, findings=findings))


def leading_rank(ranks: Sequence[Summary]) -> Summary:
    """The one that a report explains."""
    slowest = slowest_rank(ranks)
    lead = alone = slowest.summary if slowest else next((r for r in ranks if r.steady), ranks[0])
    if len(ranks) < 2 or not any(map(exposed_ns, ranks)):
        return alone
    if slowest and slowest.over_median >= _STRAGGLES:
        lead = _with_lateness(ranks, slowest)
    findings = list(lead.attribution.findings)
    if taken := _turn_taking(ranks):  # that says why it waits in collectives
        waits = [
            f
            for f in alone.attribution.findings
            if f.cause == "communication" or f.place == taken.place
        ]
        findings = [each for each in findings if each not in waits]
        findings = sorted([taken, *findings], key=lambda each: -each.gain_ns)
    slow = slow_steps_of_a_job(ranks, lead)
    return replace(lead, attribution=replace(lead.attribution, findings=findings, slow_steps=slow))
