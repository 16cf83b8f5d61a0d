"""A job's ranks lined up by step: who was late in which, when no rank is late on average."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.attribution.places import Place
from stepwatch.analysis.attribution.rows import SlowStepRow
from stepwatch.analysis.summary import Summary

_FEWEST_STEPS, _LATE, _RESOLUTION_NS, _MOST_LISTED = 8, 0.1, 6_000_000, 200
_WAITS_FOR_ANOTHER = ("communication", "kernel")


class Turns(NamedTuple):
    """Ranks are late in turn, so each step waits for another."""

    ns: float  # per step, beyond what the slowest rank is late on average
    late_ns: float  # in a step in which one is
    share: float  # of the steps
    ranks: list[int]  # most often first
    place: Place


def turns(ranks: Sequence[Summary]) -> Turns | None:
    """From their last steps. Lateness below a few samples' time cannot be seen."""
    recent = [work for each in ranks if (work := each.attribution.recent_own_work)]
    if len(ranks) < 2 or len(recent) < len(ranks):
        return None
    first, last = max(int(r.edges[0]) for r in recent), min(int(r.edges[-1]) for r in recent)
    if last - first < _FEWEST_STEPS:
        return None
    own = np.array([r.ns[first - r.edges[0] : last - r.edges[0]] for r in recent])
    late = own - np.sort(own, axis=0)[(len(own) - 2) // 2]
    late *= late > max(_RESOLUTION_NS, _LATE * ranks[0].total)
    worst, who = late.max(axis=0), late.argmax(axis=0)
    steps = np.flatnonzero(worst).tolist()
    if len(steps) < max(_FEWEST_STEPS, _LATE * len(worst)):
        return None  # a few are slow steps
    places, whose = Counter[tuple[object, ...]](), Counter[int]()
    examples: dict[tuple[object, ...], Place] = {}
    for step in steps:
        its = recent[who[step]]
        place = its.places[first - its.edges[0] + step]
        examples[place[1:]] = place  # hosts may keep the file in different folders
        places[place[1:]] += int(worst[step])
        whose[ranks[who[step]].rank or 0] += 1
    return Turns(
        float(worst.mean() - late.mean(axis=1).max()),
        float(worst[steps].mean()),
        len(steps) / len(worst),
        [rank for rank, _ in whose.most_common()],
        examples[places.most_common(1)[0][0]],
    )


def slow_steps_of_a_job(ranks: Sequence[Summary], lead: Summary) -> list[SlowStepRow]:
    """The leading rank's, and in place of its waits, what the rank that it waited for did."""
    rows = {row.number: row for row in lead.attribution.slow_steps}
    own = {number for number, row in rows.items() if row.cause not in _WAITS_FOR_ANOTHER}
    others: dict[int, SlowStepRow] = {}
    for each in (each for each in ranks if each.rank != lead.rank):
        for row in each.attribution.slow_steps:
            is_longest = row.number not in others or row.lost_ns > others[row.number].lost_ns
            if row.cause not in _WAITS_FOR_ANOTHER and row.number not in own and is_longest:
                kind = f"{row.kind} in late rank {each.rank}"
                others[row.number] = row._replace(cause="communication", kind=kind)
    # What follows a rank's optimizer step makes the others wait in their next.
    kept = [row for n, row in rows.items() if n in own or not {n, n - 1} & others.keys()]
    slowest = sorted([*kept, *others.values()], key=lambda row: -row.lost_ns)[:_MOST_LISTED]
    return sorted(slowest, key=lambda row: row.number)
