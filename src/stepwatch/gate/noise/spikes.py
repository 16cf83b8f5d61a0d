"""Tells the spikes of a few series from the noise that all of them have.

Ordinary noise is Student's, with a scale for each series and one weight of tail for the suite. A
spiky series also jumps now and then, by an amount that has nothing to do with its scale.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, stdtr, xlog1py, xlogy

from stepwatch.recording.timeline import Floats

Flags = NDArray[np.bool_]
_FREEDOMS, _FREEDOM_PRIOR = np.array([2, 3, 5, 10, 100]), np.array([0.05, 0.15, 0.15, 0.15, 0.5])
_SCALES = np.geomspace(0.5, 4, 10)  # times a series' median error
_FINEST, _SMALLEST_SPIKE = 1e-3, 0.05
_SPIKY_SERIES, _SPIKY_RUNS, _USUAL_SPIKE, _DIPS = 0.15, 0.1, 0.6, 0.1
_BEYOND_REACH = 0.002  # the share of runs in which ordinary noise passes some series' reach
_REACHES = np.geomspace(2, 200, 100)
_CLEAR_ODDS = 100
SLOW_RUNS_IN_A_ROW = 3
_HICCUP, _OFTEN, _RARELY, _LASTING = np.log(1.4), 0.1, 0.15, np.log(1.25)
_ONE_OFF_RUNS = 20
_OVER_ITS_OWN, _OVER_THE_WORST, _OVER_FEW = 3, 1.15, 1.5


class Tails(NamedTuple):
    is_spike: Flags  # for each series and run
    reach: Floats  # how far each series' ordinary noise may go


def _log_sum(logs: Floats, axis: int) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis))


def _student(errors: Floats, freedom: Floats, scale: Floats) -> Floats:
    """The logarithm of its density."""
    height = -betaln(0.5, freedom / 2) - np.log(scale * np.sqrt(freedom))
    return np.asarray(height - (freedom + 1) / 2 * np.log1p((errors / scale) ** 2 / freedom))


def tails(errors: Floats) -> Tails:
    """`errors` has a row for each series, with NaN where nothing is known."""
    is_known = np.isfinite(errors)
    typical = np.nanmedian(np.where(is_known.any(axis=1, keepdims=True), np.abs(errors), 0), axis=1)
    scales, errors = np.maximum(typical, _FINEST)[:, None] * _SCALES, np.nan_to_num(errors)
    jump = np.where(errors > 0, 1 - _DIPS, _DIPS) * np.exp(-np.abs(errors) / _USUAL_SPIKE)
    jump = _SPIKY_RUNS * np.maximum(jump, 1e-100) / _USUAL_SPIKE
    # Likelihoods, by weight of tail, series and scale.
    quiet, spiky = np.zeros((2, len(_FREEDOMS), *scales.shape))
    for at, scale in enumerate(scales.T):
        usual = _student(errors, _FREEDOMS[:, None, None], scale[:, None])
        either = np.log((1 - _SPIKY_RUNS) * np.exp(usual) + jump)
        quiet[..., at] = np.log1p(-_SPIKY_SERIES) + usual.sum(axis=2, where=is_known)
        spiky[..., at] = np.log(_SPIKY_SERIES) + either.sum(axis=2, where=is_known)
    both = np.logaddexp(quiet, spiky)
    by_series = _log_sum(both, 2)
    by_tail = by_series.sum(axis=1) + np.log(_FREEDOM_PRIOR)
    weights, best = np.exp(by_tail - _log_sum(by_tail, 0)), by_tail.argmax()
    own_scales = (np.exp(both - by_series[..., None]) * scales).sum(axis=2)
    usual = _student(errors, _FREEDOMS[best], own_scales[best, :, None])
    is_spiky = _log_sum(spiky[best], 1) > _log_sum(quiet[best], 1)
    is_spike = is_spiky[:, None] & (np.log(jump) > usual) & (errors > _SMALLEST_SPIKE)
    beyond = weights @ stdtr(_FREEDOMS[:, None], -_REACHES) * len(errors)
    return Tails(is_spike, np.interp(-_BEYOND_REACH, -beyond, _REACHES) * (weights @ own_scales))


def _strike_anywhere(spikes: Floats, runs: Floats) -> bool:
    """Whether spikes are clearly scattered over all series, rather than the habit of some."""

    def likelihood(share: float, rate: float) -> float:
        own = np.log(share) + xlogy(spikes, rate) + xlog1py(runs - spikes, -rate)
        return float(np.where(spikes > 0, own, np.log(1 - share + np.exp(own) + 1e-300)).sum())

    habit = max(likelihood(share, rate) for share in (0.1, 0.25, 0.5) for rate in (0.05, 0.1, 0.3))
    return bool(likelihood(1, spikes.sum() / runs.sum()) > habit + np.log(_CLEAR_ODDS))


def spike_limits(errors: Floats, found: Tails) -> Floats:
    """How far each series may spike in the next run."""
    spikes, runs = found.is_spike.sum(axis=1), np.isfinite(errors).sum(axis=1)
    goes_on = np.logical_and.accumulate(found.is_spike[:, ::-1], axis=1).sum(axis=1)
    if (spikes == goes_on).all():  # until one has come back down, they may all be slowdowns
        return np.zeros(len(errors))
    own = errors.max(axis=1, where=found.is_spike, initial=0)
    # A series' few spikes say little of its next, so the others' say how large one can be.
    largest = own.max() * (_OVER_THE_WORST + _OVER_FEW / spikes.sum())
    hiccups = own[(own > 0) & (own < _HICCUP)]
    if _strike_anywhere(spikes, runs):
        shared = _OVER_ITS_OWN * np.median(own[own > 0])
        sizes = np.maximum(_OVER_ITS_OWN * own, shared)
    elif len(hiccups) > max(2, _OFTEN * runs.max()):  # small ones keep finding new series
        sizes = np.maximum(_OVER_ITS_OWN * own, min(_HICCUP, _OVER_ITS_OWN * hiccups.max()))
    elif spikes.sum() == 1 and runs[spikes.argmax()] > _ONE_OFF_RUNS:
        sizes = found.reach  # the only spike in n runs comes back about once in n
    else:
        sizes = np.where(own > 0, largest, found.reach)
    # A spike passes. What stays is a slowdown, unless spikes come so often that they meet.
    has_stayed, is_rare = goes_on >= SLOW_RUNS_IN_A_ROW - 1, spikes - goes_on <= _RARELY * runs
    most = np.where(has_stayed & is_rare, min(_LASTING, largest), largest)
    return np.asarray(np.minimum(sizes, most))
