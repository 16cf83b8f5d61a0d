"""The gate's decision."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import exp, expm1, log, log1p
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from stepwatch.gate.hindsight import with_hindsight
from stepwatch.gate.noise.floor import RUNS_USED, Judged, Judgement, judge
from stepwatch.gate.noise.levels import LEVEL_RUNS
from stepwatch.gate.noise.spikes import SLOW_RUNS_IN_A_ROW
from stepwatch.gate.parts import Growth, what_grew
from stepwatch.gate.series import Direction, Entry, Parts, Results
from stepwatch.gate.units import parsed

Verdict = Literal["pass", "regression", "inconclusive"]
Status = Literal["ok", "regression", "accepted", "faster", "inconclusive", "too new"]
_FAILED = ("regression", "accepted")
ENOUGH_RUNS = 8
_OTHER_UNIT, _MOST_POWER = 100, 700
_RUNS_FOR_A_GUESS, _LONGEST_HISTORY, _RECENT_STEP = 3, 2_000, 10
_NINE_IN_TEN, _COARSEST_TICK = 1.28, 0.09


class Point(NamedTuple):
    label: str
    value: float
    level: float | None  # None if it was left out, or nothing was expected of it
    is_left_out: bool


@dataclass(frozen=True)
class Series:
    """Changes are shares: 0.1 is 10% slower. A rate that halves is 100% slower."""

    name: str
    value: float
    runs: int
    past: list[Point]
    unit: str
    direction: Direction
    status: Status = "too new"
    baseline: float | None = None
    change: float | None = None
    limit: float | None = None  # the smallest change that fails, in this run
    caught: float | None = None  # the slowdown that fails nine times in ten
    noise: float | None = None
    runner: float = 0  # the logarithm of what the limit allows for the runner
    causes: Sequence[Growth] = ()
    stepped_at: str | None = None  # a recent run at which it got worse, and was not accepted
    may_be_a_spike: bool = False  # it would fail, were it not for the spikes in the history

    @property
    def is_timed(self) -> bool:
        """A slow runner changes no size or score."""
        return not self.unit or parsed(self.unit).kind in ("time", "rate")


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    series: list[Series]  # the worst first
    runs: int
    runner: float
    slow_all_over: bool
    warnings: list[str]

    def named(self, status: str) -> list[str]:
        return [each.name for each in self.series if each.status == status]


def _unjudged(name: str, results: Results, history: Sequence[Entry]) -> Series:
    own = [entry for entry in history if name in entry.results.times]
    counted = [at for at, entry in enumerate(own) if entry.counts_for(name)]
    shown = own[counted[-RUNS_USED:][0] :] if counted else own
    series = Series(
        name,
        results.times[name],
        sum(name not in own[at].accepted for at in counted),
        [Point(e.label, e.results.times[name], None, not e.counts_for(name)) for e in shown],
        results.unit_of(name),
        results.directions.get(name, Direction()),
    )
    if not counted:
        return series
    baseline = median(own[at].results.times[name] for at in counted[-LEVEL_RUNS:])
    return replace(
        series, baseline=baseline, change=(series.value / baseline) ** series.direction.sign - 1
    )


def _one_tick(series: Series) -> float:
    """Rounded times can flip to the next value with no noise to show for it."""
    values = [series.value, *(point.value for point in series.past[-LEVEL_RUNS:])]
    for decimals in range(10):
        if all(round(value, decimals) == value for value in values):
            return min(_COARSEST_TICK, 1.2 * 10.0**-decimals / min(values))
    return 0


def _judgement(
    chosen: Sequence[Series], history: Sequence[Entry], least: float, has_runner: bool
) -> Judgement:
    if not chosen:
        return Judgement([], 0, False)
    names = {each.name for each in chosen}
    history = [e for e in history if any(map(e.counts_for, names.intersection(e.results.times)))]
    past = [
        [e.results.times.get(s.name, np.nan) if e.counts_for(s.name) else np.nan for e in history]
        for s in chosen
    ]
    accepted = [[i for i, e in enumerate(history) if s.name in e.accepted] for s in chosen]
    floors = np.log1p([max(least, _one_tick(each)) for each in chosen])
    signs = np.array([each.direction.sign for each in chosen])
    new = signs * np.log([each.value for each in chosen])
    return judge(signs[:, None] * np.log(past), accepted, new, floors, has_runner)


def _judged(series: Series, found: Judged, history: Sequence[Entry]) -> Series:
    past, sign = series.past.copy(), series.direction.sign
    used = [i for i, point in enumerate(past) if not point.is_left_out]
    for i, level in zip(used, found.past_levels.tolist(), strict=True):
        past[i] = past[i]._replace(level=_exp(sign * level) if np.isfinite(level) else None)
    accepted = {entry.label for entry in history if series.name in entry.accepted}
    rises = [
        past[used[at]].label
        for at in found.steps[-1:]
        if len(used) - at <= _RECENT_STEP
        and sign * past[used[at]].value > sign * past[used[at - 1]].value
    ]
    # A slow runner raises the limit. A fast one lowers the baseline, so the limit stays above 0.
    level, allowed = found.level + min(found.runner, 0), max(found.runner, 0)
    return replace(
        series,
        past=past,
        baseline=_exp(sign * level),
        change=_exp(sign * log(series.value) - level) - 1,
        limit=_exp(found.limit + allowed) - 1,
        caught=_exp(found.limit + _NINE_IN_TEN * found.spread) - 1,
        noise=found.spread,
        runner=allowed,
        stepped_at=next((label for label in rises if label not in accepted), None),
        may_be_a_spike=found.ordinary_limit < found.excess <= found.limit,
    )


def _exp(power: float) -> float:
    return exp(min(max(power, -_MOST_POWER), _MOST_POWER))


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
    is_beyond, with_the_runner = judged.excess > judged.limit, is_slower and series.is_timed
    if is_beyond or (run.stays_slow and with_the_runner) or (run.accepts and has_failed):
        return "accepted" if run.accepts else "regression"
    if run.runner_is_odd and with_the_runner:
        return "inconclusive"
    return "faster" if judged.excess < -judged.ordinary_limit and change < 0 else "ok"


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
    history = with_hindsight(history[-_LONGEST_HISTORY:], results)
    alike = [entry for entry in reversed(history) if entry.is_like(results)]
    series = {name: _unjudged(name, results, history) for name in results.times}
    mature = [each for each in series.values() if each.runs >= ENOUGH_RUNS]
    chosen = mature or [each for each in series.values() if each.runs >= _RUNS_FOR_A_GUESS]
    timed, others = ([s for s in chosen if s.is_timed == flag] for flag in (True, False))
    found = _judgement(timed, history, least, has_runner=True)
    is_odd = found.runner_is_odd and bool(mature)
    streak = 1 + len(list(takewhile(lambda e: e.slow_all_over and not e.accepted, alike)))
    stays_slow = is_odd and (accepts or streak >= SLOW_RUNS_IN_A_ROW)
    run = _Occasion(least, accepts, bool(mature), is_odd, stays_slow)
    judgements = [*found.series, *_judgement(others, history, least, has_runner=False).series]
    for each, judged in zip([*timed, *others], judgements, strict=True):
        each = _judged(each, judged, history)
        each = replace(each, status=_status(each, judged, run))
        series[each.name] = _with_causes(each, results, history) if each.status in _FAILED else each
    ranked = sorted(series.values(), key=_badness)
    verdict: Verdict = "inconclusive" if not mature or (is_odd and not accepts) else "pass"
    if any(each.status == "regression" for each in ranked):
        verdict = "regression"
    runs, warnings = max(each.runs for each in ranked), [*warnings, *_warnings(ranked, run)]
    return Decision(verdict, ranked, runs, expm1(found.runner), is_odd, warnings)
