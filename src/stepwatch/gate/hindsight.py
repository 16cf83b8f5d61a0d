"""Which of the recorded runs that failed turn out to have been noise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import log

from stepwatch.gate.noise.floor import RUNS_USED
from stepwatch.gate.noise.spikes import SLOW_RUNS_IN_A_ROW
from stepwatch.gate.series import Entry, Results


def _with_slow_runners(history: Sequence[Entry], results: Results) -> list[Entry]:
    """A run that was slow all over had a slow runner, if a later one was not."""
    found, recovered = [], False
    for entry in reversed(history):
        if entry.is_like(results):
            recovered = not (entry.accepted or (entry.slow_all_over and entry.regressions)) and (
                recovered or not entry.slow_all_over
            )
        found.append(replace(entry, slow_all_over=False) if recovered else entry)
    return found[::-1]


def _brief_failures(name: str, history: Sequence[Entry]) -> Iterator[list[int]]:
    """The runs of each failure that was soon over, with the series most of the way back."""
    own = [at for at, entry in enumerate(history) if name in entry.results.times]
    own = own[-RUNS_USED - 1 :]
    spans = [list(runs) for _, runs in groupby(own, lambda at: name in history[at].regressions)]
    for before, runs, after in zip(spans, spans[1:], spans[2:], strict=False):
        failed, next_run = history[runs[0]], history[after[0]]
        if name not in failed.regressions or name in next_run.accepted:
            continue
        usual, worst, later = (
            log(each.results.times[name]) for each in (history[before[-1]], failed, next_run)
        )
        if len(runs) < SLOW_RUNS_IN_A_ROW and abs(later - usual) < abs(worst - usual) / 2:
            yield runs


def _with_spikes(history: Sequence[Entry], results: Results) -> list[Entry]:
    """Were they left out for good, a spiky series would fail at each of its spikes.

    One such failure may well have been a slowdown that was mended, so it takes two.
    """
    failed = {name for entry in history for name in entry.regressions} & results.times.keys()
    spikes = [(name, runs) for name in failed for runs in _brief_failures(name, history)]
    found = list(history)
    if len({runs[0] for _, runs in spikes}) > 1:
        for name, runs in spikes:
            for at in runs:
                found[at] = replace(found[at], regressions=found[at].regressions - {name})
    return found


def with_hindsight(history: Sequence[Entry], results: Results) -> list[Entry]:
    return _with_spikes(_with_slow_runners(history, results), results)
