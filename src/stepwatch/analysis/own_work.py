"""A rank's time outside waits, step by step, so that a job's ranks can be lined up."""

from __future__ import annotations

import numpy as np

from stepwatch.analysis.attribution.collectives import are_in_collectives
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.places import NOWHERE, Place, place_of
from stepwatch.analysis.attribution.rows import OwnWork
from stepwatch.analysis.summary import Summary
from stepwatch.recording.host_log import WAITS, Samples
from stepwatch.recording.timeline import Column

_MOST_STRETCHES, _RECENT_STEPS = 128, 256


def _stretches(samples: Samples, marks: Column) -> OwnWork:
    by_then = np.r_[0, np.cumsum(samples.weight)][samples.time.searchsorted(marks[:, 0], "right")]
    return OwnWork(marks[:, 1], np.diff(by_then) / np.maximum(1, np.diff(marks[:, 1])))


def _places(evidence: Evidence, samples: Samples, ends: Column) -> list[Place]:
    samples = samples.select((samples.time > ends[0]) & (samples.time <= ends[-1]))
    nodes, which = np.unique(samples.stack, return_inverse=True)
    by_node = [place_of(evidence.stacks[node]) for node in nodes.tolist()]
    numbers = {place: n for n, place in enumerate(dict.fromkeys([NOWHERE, *by_node]))}
    spent, places = np.zeros((len(ends) - 1, len(numbers))), list(numbers)
    columns = np.array([numbers[place] for place in by_node], int)[which]
    np.add.at(spent, (ends.searchsorted(samples.time) - 1, columns), samples.weight)
    return [places[n] for n in (spent - np.percentile(spent, 25, axis=0)).argmax(axis=1).tolist()]


def own_work_by_step(summary: Summary, evidence: Evidence) -> tuple[OwnWork | None, OwnWork | None]:
    """Over the whole run, and for each of its last steps."""
    if not (summary.log and summary.host_profile):
        return None, None
    marks = summary.log.ends.between(summary.steady_span[0], summary.steady_span[1] + 1)
    if len(marks) < 3:
        return None, None
    samples = evidence.samples
    samples = samples.select(~are_in_collectives(evidence) & (samples.flags & WAITS == 0))
    spaced = np.linspace(marks[0, 1], marks[-1, 1], _MOST_STRETCHES + 1)
    whole = _stretches(samples, marks[np.unique(marks[:, 1].searchsorted(spaced))])
    marks = marks[-_RECENT_STEPS - 1 :]
    if (np.diff(marks[:, 1]) != 1).any():
        return whole, None
    return whole, _stretches(samples, marks)._replace(
        places=_places(evidence, samples, marks[:, 0])
    )
