"""Judges one run's series against their history."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stepwatch.gate.noise.levels import Course, course
from stepwatch.gate.noise.limits import limits, spread
from stepwatch.gate.noise.spikes import Flags, spike_limits, tails
from stepwatch.recording.timeline import Floats

RUNS_USED = 60
_SLOW_RUNNER, _FAR_SLOWER = 0.05, 4
_FEWEST_FOR_A_RUNNER = 5
_CLEAR, _LEAST_GAIN, _TRIMMED_TO_WHOLE = 12, 0.05, 1.5
_UNEVEN = 0.5  # a slow runner may slow one series by this much more than the rest


class Judged(NamedTuple):
    """Logarithms. It is a regression if `excess` is over `limit`."""

    level: float
    runner: float  # what was taken off for the runner
    excess: float
    limit: float
    ordinary_limit: float  # what it would be if the series had no spikes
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


def _without_steps(past: Floats, accepted: Sequence[Sequence[int]]) -> Floats:
    """An accepted slowdown is the code's, however many series share it."""
    found = past.copy()
    for row, runs in zip(found, accepted, strict=True):
        for first, last in pairwise([0, *runs, len(row)]) if runs else ():
            if np.isfinite(row[first:last]).any():
                row[first:last] -= np.nanmedian(row[first:last])
    return found


def _noise(errors: Floats) -> Floats:
    """Without speed-ups that last, or may yet: those are changes, and cause no false alarm."""
    errors = errors[np.isfinite(errors)]
    is_low = errors < -max(_CLEAR * np.median(np.abs(errors)), _LEAST_GAIN, 2 * errors.max())
    goes_on = np.r_[is_low[1:], True] | np.r_[False, is_low[:-1]]
    return np.asarray(errors[~(is_low & goes_on)])


def _usual_limit(runner: Course) -> float:
    """A few slow runs do not make a slow runner ordinary. Many do."""
    errors = _noise(runner.errors)
    most = errors[np.argsort(np.abs(errors))[: len(errors) - len(errors) // 7]]
    return float(min(limits([errors])[0], _TRIMMED_TO_WHOLE * limits([most])[0]) * runner.widening)


def _slower_runners(speeds: Floats, runner: float) -> Flags:
    """Past runs on a far slower runner than this one, which slows each series in its own way."""
    slowness = np.zeros(len(speeds))
    slowness[-RUNS_USED:] = np.nan_to_num(course(speeds[-RUNS_USED:]).departures)
    usual = np.median(np.abs(slowness[-RUNS_USED:]))
    return np.asarray(slowness > max(_CLEAR * usual / 2, _SLOW_RUNNER, _FAR_SLOWER * runner))


def _limits(courses: Sequence[Course], is_left_out: Sequence[Flags]) -> tuple[Floats, Floats]:
    """For ordinary noise, and for spikes."""
    departures = np.full((len(courses), max(map(len, is_left_out))), np.nan)
    for row, each, is_out in zip(departures, courses, is_left_out, strict=True):
        row[-len(is_out) :] = np.where(is_out, np.nan, each.departures)
    found = tails(departures)
    errors = []
    for each, is_out, spiked in zip(courses, is_left_out, found.is_spike, strict=True):
        is_ordinary = ~(is_out | spiked[-len(is_out) :]) & np.isfinite(each.errors)
        errors.append(_noise(each.errors[is_ordinary] if is_ordinary.sum() > 1 else each.errors))
    ordinary = limits(errors, found.reach) * [each.widening for each in courses]
    return ordinary, spike_limits(departures, found)


def judge(
    past: Floats, accepted: Sequence[Sequence[int]], new: Floats, least: Floats, has_runner: bool
) -> Judgement:
    """`past` has a row for each series, with NaN for runs that it missed.

    `accepted` lists the runs at which each was given a new level. Nothing under `least` fails.
    `has_runner` says that a slow machine would move them all.
    """
    used = [np.flatnonzero(np.isfinite(row))[-RUNS_USED:] for row in past]

    def courses(speeds: Floats) -> list[Course]:
        declared = (
            own.searchsorted(runs).tolist() for own, runs in zip(used, accepted, strict=True)
        )
        rows = zip(past - speeds, used, declared, strict=True)
        return [course(row[own], [at for at in steps if at < len(own)]) for row, own, steps in rows]

    raw = courses(np.zeros(past.shape[1]))
    spreads = np.array([spread(_noise(each.errors)) for each in raw])
    excess = new - [each.levels[-1] for each in raw]
    chosen, speeds = raw, np.zeros(past.shape[1])
    is_adjusted, taken_off = np.zeros(len(raw), bool), np.zeros(len(raw))
    runner, is_odd = 0.0, False
    if has_runner and len(raw) >= _FEWEST_FOR_A_RUNNER:
        speeds = _runner_speeds(_without_steps(past, accepted))
        adjusted, usual = courses(speeds), course(speeds[-RUNS_USED:])
        own_spreads = np.array([spread(_noise(each.errors)) for each in adjusted])
        apart = new - [each.levels[-1] for each in adjusted] - usual.levels[-1]
        # If a quarter of the series are as quick as ever, the runner is not what slowed the rest.
        runner = min(np.median(apart), np.percentile(apart, 25) + 2 * np.median(own_spreads))
        ordinary = max(_usual_limit(usual), float(np.median(least)))
        is_odd = runner > ordinary
        is_adjusted = ((own_spreads < 0.9 * spreads) & (runner > -ordinary)) | is_odd
        chosen = [a if flag else r for r, a, flag in zip(raw, adjusted, is_adjusted, strict=True)]
        spreads = np.where(is_adjusted, own_spreads, spreads)
        excess, taken_off = np.where(is_adjusted, apart - runner, excess), runner * is_adjusted
    is_slower = _slower_runners(speeds, float(runner))
    ordinary_limits, for_spikes = _limits(chosen, [is_slower[own] for own in used])
    ordinary_limits = np.maximum(ordinary_limits, least) + _UNEVEN * runner * is_odd
    bounds = np.maximum(ordinary_limits, for_spikes)
    series = [
        Judged(
            float(new[i] - excess[i] - taken_off[i]),
            float(taken_off[i]),
            float(excess[i]),
            float(bounds[i]),
            float(ordinary_limits[i]),
            float(spreads[i] * each.widening),
            each.levels[:-1] + speeds[used[i]] * is_adjusted[i],
            each.steps,
        )
        for i, each in enumerate(chosen)
    ]
    return Judgement(series, float(runner), bool(is_odd))
