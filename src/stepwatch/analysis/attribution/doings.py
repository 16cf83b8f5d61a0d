"""What the host did in one stretch of a run, to set against another."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of, pause_in
from stepwatch.analysis.attribution.collectives import may_wait_for_ranks
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork, Work
from stepwatch.analysis.attribution.places import Place, place_of
from stepwatch.analysis.attribution.rows import SlowCause
from stepwatch.recording.host_log import ASLEEP, WAITS, Samples

RUNS_AHEAD = 0.8  # of the time that the GPU is busy
_BY_WORK: dict[Work, tuple[SlowCause, str]] = {
    Work.COLLECTION: ("gc", "garbage collection"),
    Work.COMPILATION: ("compile", "compilation"),
    Work.INPUT: ("input", "the loader"),
    Work.COLLECTIVE: ("communication", "a collective"),
    Work.STAGING: ("copy", "a copy"),
}
HOST_WORK, OPTIMIZER = "the host's work", "the optimizer"
WAITING: tuple[SlowCause, str] = "kernel", "a wait for the GPU"
Doing = tuple[SlowCause, str, Place]


class Doings:
    """Samples, added up by what the host was doing and where."""

    def __init__(self, evidence: Evidence, host: HostWork) -> None:
        self._evidence, self._host = evidence, host
        self._known: dict[tuple[int, int], Doing] = {}

    def of(self, node: int, flags: int) -> Doing:
        if (node, flags) not in self._known:
            stack, key = self._evidence.stacks[node], self._host.key_of(node, flags)
            what = _BY_WORK.get(key[0]) if isinstance(key, tuple) else None
            usual = OPTIMIZER if activity_of(stack) is Activity.OPTIMIZER else HOST_WORK
            if not what and flags & ASLEEP and may_wait_for_ranks(self._evidence, stack):
                what = _BY_WORK[Work.COLLECTIVE]
            other: tuple[SlowCause, str] = "host", pause_in(stack) or usual
            cause, kind = what or (WAITING if flags & WAITS else other)
            self._known[node, flags] = cause, kind, place_of(stack)
        return self._known[node, flags]

    def times(self, samples: Samples, steps: float) -> defaultdict[Doing, float]:
        """Per step."""
        found = defaultdict[Doing, float](float)
        pairs, which = np.unique(samples.stack << 8 | samples.flags, return_inverse=True)
        for pair, ns in zip(pairs.tolist(), np.bincount(which, samples.weight), strict=True):
            found[self.of(*divmod(pair, 1 << 8))] += float(ns) / steps
        return found


def between(samples: Samples, since: int, until: int) -> Samples:
    return samples.select(np.arange(*samples.time.searchsorted([since, until], "right")))


def grown(before: dict[Doing, float], after: dict[Doing, float]) -> tuple[Doing, float]:
    growth = {doing: ns - before.get(doing, 0) for doing, ns in after.items()}
    return max(growth.items(), key=lambda each: each[1])
