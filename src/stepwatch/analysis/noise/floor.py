"""Judges one run's series against their history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.noise.levels import Course, Floats, course
from stepwatch.analysis.noise.limits import limits, spread

RUNS_USED = 60
_FEWEST_FOR_A_RUNNER = 5
_UNEVEN = 0.5  # a slow runner may slow one series by this much more than the rest


class Judged(NamedTuple):
    """Logarithms. It is a regression if `excess` is over `limit`."""

    level: float
    runner: float  # what was taken off for the runner
    excess: float
    limit: float
    spread: float
    past_levels: Floats  # for each run that was used, with that run's runner
    steps: list[int]  # among those runs


class Judgement(NamedTuple):
    series: list[Judged]
    runner: float  # how much slower than usual the run is all over
    runner_is_odd: bool


def _runner_speeds(past: Floats) -> Floats:
    """What each run's series have in common, by median polish."""
    speeds = np.zeros(past.shape[1])
    is_shared = np.isfinite(past).sum(axis=0) >= _FEWEST_FOR_A_RUNNER
    for _ in range(2):
        levels = np.nanmedian(past - speeds, axis=1, keepdims=True)
        speeds[is_shared] = np.nanmedian((past - levels)[:, is_shared], axis=0)
    return speeds


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _limits(courses: Sequence[Course]) -> Floats:
    return limits([_finite(each.errors) for each in courses]) * [each.widening for each in courses]


def judge(past: Floats, accepted: Sequence[Sequence[int]], new: Floats, least: float) -> Judgement:
    """`past` has a row for each series, with NaN for runs that it missed.

    `accepted` lists the runs at which each was given a new level. Nothing under `least` fails.
    """
    used = [np.flatnonzero(np.isfinite(row))[-RUNS_USED:] for row in past]

    def courses(speeds: Floats) -> list[Course]:
        declared = (
            own.searchsorted(runs).tolist() for own, runs in zip(used, accepted, strict=True)
        )
        rows = zip(past - speeds, used, declared, strict=True)
        return [course(row[own], [at for at in steps if at < len(own)]) for row, own, steps in rows]

    raw = courses(np.zeros(past.shape[1]))
    spreads = np.array([spread(_finite(each.errors)) for each in raw])
    excess = new - [each.levels[-1] for each in raw]
    chosen, speeds = raw, np.zeros(past.shape[1])
    is_adjusted, taken_off = np.zeros(len(raw), bool), np.zeros(len(raw))
    runner, is_odd = 0.0, False
    if len(raw) >= _FEWEST_FOR_A_RUNNER:
        speeds = _runner_speeds(past)
        votes, first = Counter(chain(*accepted)), max(0, len(speeds) - RUNS_USED)
        moved = [
            run - first for run, count in votes.items() if run > first and 2 * count > len(raw)
        ]
        adjusted, usual = courses(speeds), course(speeds[first:], moved)
        own_spreads = np.array([spread(_finite(each.errors)) for each in adjusted])
        apart = new - [each.levels[-1] for each in adjusted] - usual.levels[-1]
        # If a quarter of the series are as quick as ever, the runner is not what slowed the rest.
        runner = min(np.median(apart), np.percentile(apart, 25) + 2 * np.median(own_spreads))
        ordinary = max(_limits([usual])[0], least)
        is_odd = runner > ordinary
        is_adjusted = ((own_spreads < 0.9 * spreads) & (runner > -ordinary)) | is_odd
        chosen = [a if flag else r for r, a, flag in zip(raw, adjusted, is_adjusted, strict=True)]
        spreads = np.where(is_adjusted, own_spreads, spreads)
        excess, taken_off = np.where(is_adjusted, apart - runner, excess), runner * is_adjusted
    bounds = np.maximum(_limits(chosen), least) + _UNEVEN * runner * is_odd
    series = [
        Judged(
            float(new[i] - excess[i] - taken_off[i]),
            float(taken_off[i]),
            float(excess[i]),
            float(bounds[i]),
            float(spreads[i] * each.widening),
            each.levels[:-1] + speeds[used[i]] * is_adjusted[i],
            each.steps,
        )
        for i, each in enumerate(chosen)
    ]
    return Judgement(series, float(runner), bool(is_odd))
