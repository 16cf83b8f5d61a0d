"""How much slower each series may be, so that few whole runs fail on noise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from stepwatch.recording.timeline import Floats

_FINEST = 1e-4
_ONE_OFF, _FREAK = 1.5, 3
_BY_SPREAD = 0.003  # the share of runs that would fail if noise were normal
_BY_CHANCE = 0.1  # and the share of such histories that would hold a surprise
_QUIET = 2  # times the median spread
# After n runs, the worst surprise so far is beaten about once in n. A margin makes that rarer.
_LEAST_MARGIN, _AMPLE_RUNS, _TAIL_POWER, _FEW_RUNS = 1.1, 36, 0.27, 13


def spread(errors: Floats) -> float:
    return float(_spreads(errors)[0])


def _spreads(errors: Floats) -> tuple[float, Floats]:
    """The root mean square of them all, and without each in turn.

    The largest counts as little more than the next, so that one freak run blinds nothing.
    """
    squares, count = errors**2, len(errors)
    order = np.argsort(squares)
    third, second, first = np.r_[0, 0, 0, squares[order]][-3:]
    excess = np.zeros(count + 1)
    if count >= 6:
        excess[:] = first - _ONE_OFF**2 * second
        excess[order[-2:]] = np.array([first, second]) - _ONE_OFF**2 * third
    sums = squares.sum() - np.r_[squares, 0] - np.maximum(excess, 0)
    found = np.sqrt(
        np.maximum(sums / np.r_[[max(1, count - 1)] * count, max(1, count)], _FINEST**2)
    )
    return float(found[-1]), found[:-1]


def _own_weight(spreads: Floats, counts: Floats) -> float:
    """Series whose spreads differ no more than chance explains can learn from each other."""
    if len(spreads) < 4:
        return 1
    between = np.log(spreads).var() * len(spreads) / (len(spreads) - 3)
    return float(np.clip(1 - np.mean(0.5 / counts) / max(between, 1e-9), 0.25, 1))


def limits(errors: Sequence[Floats], reach: Floats | float = np.inf) -> Floats:
    """The larger of two limits for each series, given its past errors. Those end together.

    One is Student's, from its own spread. The other is the worst surprise, an error beyond normal
    noise, that any series has had. That shows a heavy tail long before one series could. It is
    lent to a series only as far as its `reach`.
    """
    counts = np.array([*map(len, errors)])
    each, without = zip(*map(_spreads, errors), strict=True)
    weight, typical = _own_weight(np.array(each), counts), np.sqrt(np.median(np.square(each)))

    def pooled(own: Floats) -> Floats:
        return np.asarray(typical * (own / typical) ** weight)

    spreads, freedom = pooled(np.array(each)), counts / weight
    bounds = -stdtrit(freedom, _BY_CHANCE / counts.sum())
    # Hiccups are of much the same size in all quiet series, and grow with the noise in the rest.
    quiet, surprises = _QUIET * typical, np.zeros(counts.max() + 1)
    for own, others, bound in zip(errors, map(pooled, without), bounds, strict=True):
        size = np.abs(own) if counts.sum() < 200 else own  # with few, speed-ups are evidence too
        found = np.where(size > bound * others, size / np.maximum(others, quiet), 0)
        found[1:][(found[:-1] > 0) & (own[1:] * own[:-1] > 0)] = 0  # one event that went on
        np.maximum(surprises[: len(own)], found[::-1], out=surprises[: len(own)])
    second, worst = np.sort(surprises)[-2:]
    worst = min(worst, max(_FREAK * second, _ONE_OFF * np.median(bounds) / _QUIET))
    margin = max(_LEAST_MARGIN, (_AMPLE_RUNS / counts.mean()) ** _TAIL_POWER)
    shortness = max(1, _FEW_RUNS / counts.mean())  # a short history may have met no surprise yet
    by_spread = -stdtrit(freedom, _BY_SPREAD / len(errors)) * spreads
    by_surprise = np.minimum(shortness * margin * worst * np.maximum(spreads, quiet), reach)
    return np.asarray(np.maximum(by_spread * shortness**_TAIL_POWER, by_surprise))
