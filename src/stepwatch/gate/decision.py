"""The gate's decision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import exp, expm1, log, log1p
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from stepwatch.gate.noise.floor import RUNS_USED, Judged, Judgement, judge
from stepwatch.gate.noise.levels import LEVEL_RUNS
from stepwatch.gate.parts import Growth, what_grew
from stepwatch.gate.series import Entry, Parts, Results

Verdict = Literal["pass", "regression", "inconclusive"]
Status = Literal["ok", "regression", "accepted", "faster", "inconclusive", "too new"]
_FAILED = ("regression", "accepted")
ENOUGH_RUNS, SLOW_RUNS_IN_A_ROW = 8, 3
_OTHER_UNIT = 100
_RUNS_FOR_A_GUESS, _LONGEST_HISTORY, _RECENT_STEP = 3, 2_000, 10
_NINE_IN_TEN, _COARSEST_TICK = 1.28, 0.09


class Point(NamedTuple):
    label: str
    value: float
    level: float | None  # None if it was left out, or nothing was expected of it
    is_left_out: bool


@dataclass(frozen=True)
class Series:
    """Changes are shares: 0.1 is 10% slower."""

    name: str
    value: float
    runs: int
    past: list[Point]
    status: Status = "too new"
    baseline: float | None = None
    change: float | None = None
    limit: float | None = None  # the smallest change that fails, in this run
    caught: float | None = None  # the slowdown that fails nine times in ten
    noise: float | None = None
    runner: float = 0  # the logarithm of what the limit allows for the runner
    causes: Sequence[Growth] = ()
    stepped_at: str | None = None  # a recent run at which it rose, and was not accepted


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    series: list[Series]  # the worst first
    runs: int
    unit: str
    runner: float
    slow_all_over: bool
    warnings: list[str]

    def named(self, status: str) -> list[str]:
        return [each.name for each in self.series if each.status == status]


def _unjudged(name: str, value: float, history: Sequence[Entry]) -> Series:
    own = [entry for entry in history if name in entry.results.times]
    points = [Point(e.label, e.results.times[name], None, not e.counts_for(name)) for e in own]
    counted = [entry for entry in own if entry.counts_for(name)]
    runs = sum(name not in entry.accepted for entry in counted)
    if not counted:
        return Series(name, value, runs, points)
    baseline = median(entry.results.times[name] for entry in counted[-LEVEL_RUNS:])
    return Series(name, value, runs, points, baseline=baseline, change=value / baseline - 1)


def _one_tick(series: Series) -> float:
    """Rounded times can flip to the next value with no noise to show for it."""
    values = [series.value, *(point.value for point in series.past[-LEVEL_RUNS:])]
    for decimals in range(10):
        if all(round(value, decimals) == value for value in values):
            return min(_COARSEST_TICK, 1.2 * 10.0**-decimals / min(values))
    return 0


def _judgement(chosen: Sequence[Series], history: Sequence[Entry], least: float) -> Judgement:
    names = {each.name for each in chosen}
    history = [e for e in history if any(map(e.counts_for, names.intersection(e.results.times)))]
    past = [
        [e.results.times.get(s.name, np.nan) if e.counts_for(s.name) else np.nan for e in history]
        for s in chosen
    ]
    accepted = [[i for i, e in enumerate(history) if s.name in e.accepted] for s in chosen]
    floors = np.log1p([max(least, _one_tick(each)) for each in chosen])
    return judge(np.log(past), accepted, np.log([each.value for each in chosen]), floors)


def _judged(series: Series, found: Judged, history: Sequence[Entry]) -> Series:
    past = series.past.copy()
    used = [i for i, point in enumerate(past) if not point.is_left_out][-RUNS_USED:]
    for i, level in zip(used, found.past_levels.tolist(), strict=True):
        past[i] = past[i]._replace(level=exp(level) if np.isfinite(level) else None)
    accepted = {entry.label for entry in history if series.name in entry.accepted}
    rises = [
        past[used[at]].label
        for at in found.steps[-1:]
        if len(used) - at <= _RECENT_STEP and past[used[at]].value > past[used[at - 1]].value
    ]
    return replace(
        series,
        past=past[used[0] :],
        baseline=exp(found.level),
        change=expm1(log(series.value) - found.level),
        limit=expm1(min(found.limit + found.runner, 700)),
        caught=expm1(min(found.limit + _NINE_IN_TEN * found.spread, 700)),
        noise=found.spread,
        runner=found.runner,
        stepped_at=next((label for label in rises if label not in accepted), None),
    )


def _with_causes(series: Series, results: Results, history: Sequence[Entry]) -> Series:
    name, before = series.name, list[Parts]()
    if name not in results.parts:
        return series
    for entry in history:
        if name in entry.results.parts and entry.counts_for(name):
            if name in entry.accepted:
                before.clear()
            before.append(entry.results.parts[name])
    return replace(series, causes=what_grew(before[-LEVEL_RUNS:], results.parts[name]))


def _is_like(entry: Entry, results: Results) -> bool:
    """Another job may share the file, and says nothing of this one's runner."""
    return 2 * len(entry.results.times.keys() & results.times.keys()) > len(results.times)


def _with_hindsight(history: Sequence[Entry], results: Results) -> list[Entry]:
    """A run that was slow all over had a slow runner, if a later one was not. That is noise."""
    found, recovered = [], False
    for entry in reversed(history):
        if _is_like(entry, results):
            recovered = not (entry.accepted or (entry.slow_all_over and entry.regressions)) and (
                recovered or not entry.slow_all_over
            )
        found.append(replace(entry, slow_all_over=False) if recovered else entry)
    return found[::-1]


class _Occasion(NamedTuple):
    """What holds for the whole run."""

    least: float
    accepts: bool
    is_mature: bool  # some series has enough history to be gated
    runner_is_odd: bool
    stays_slow: bool  # and that is no longer put down to the runner


def _status(series: Series, judged: Judged, run: _Occasion) -> Status:
    change = series.change or 0
    is_slower, has_failed = change > run.least, change > 0 and series.past[-1].is_left_out
    if not run.is_mature:
        return "too new"
    is_beyond = judged.excess > judged.limit
    if is_beyond or (run.stays_slow and is_slower) or (run.accepts and has_failed):
        return "accepted" if run.accepts else "regression"
    if run.runner_is_odd and is_slower:
        return "inconclusive"
    return "faster" if judged.excess < -judged.limit and change < 0 else "ok"


def _badness(series: Series) -> tuple[bool, bool, float]:
    nearness = log1p(max(series.change or 0, -0.999)) - log1p(max(series.limit or 0, -0.999))
    return series.status not in _FAILED, series.status == "too new", -nearness


def _warnings(series: Sequence[Series], run: _Occasion) -> Iterator[str]:
    if run.accepts and run.is_mature and not any(each.status == "accepted" for each in series):
        yield "nothing is beyond its limit in this run, so nothing was accepted"
    far = [e.name for e in series if not 1 / _OTHER_UNIT < 1 + (e.change or 0) < _OTHER_UNIT]
    if far:
        yield f"{far[0]} is over {_OTHER_UNIT} times from its history: is the unit the same?"


def decide(
    results: Results, history: Sequence[Entry], least: float, accepts: bool, warnings: list[str]
) -> Decision:
    """`least` is the smallest slowdown that may fail. With `accepts`, none does."""
    history = _with_hindsight(history[-_LONGEST_HISTORY:], results)
    alike = [entry for entry in reversed(history) if _is_like(entry, results)]
    series = {name: _unjudged(name, value, history) for name, value in results.times.items()}
    mature = [each for each in series.values() if each.runs >= ENOUGH_RUNS]
    chosen = mature or [each for each in series.values() if each.runs >= _RUNS_FOR_A_GUESS]
    found = _judgement(chosen, history, least) if chosen else Judgement([], 0, False)
    is_odd = found.runner_is_odd and bool(mature)
    streak = 1 + len(list(takewhile(lambda e: e.slow_all_over and not e.accepted, alike)))
    stays_slow = is_odd and (accepts or streak >= SLOW_RUNS_IN_A_ROW)
    run = _Occasion(least, accepts, bool(mature), is_odd, stays_slow)
    for each, judged in zip(chosen, found.series, strict=True):
        each = _judged(each, judged, history)
        each = replace(each, status=_status(each, judged, run))
        series[each.name] = _with_causes(each, results, history) if each.status in _FAILED else each
    ranked = sorted(series.values(), key=_badness)
    verdict: Verdict = "inconclusive" if not mature or (is_odd and not accepts) else "pass"
    if any(each.status == "regression" for each in ranked):
        verdict = "regression"
    runs, warnings = max(each.runs for each in ranked), [*warnings, *_warnings(ranked, run)]
    return Decision(verdict, ranked, runs, results.unit, expm1(found.runner), is_odd, warnings)
