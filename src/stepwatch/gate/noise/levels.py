"""A series' level through its history, and how far each run was from it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepwatch.recording.timeline import Floats

LEVEL_RUNS = 12
_SHORTEST_LEVEL, _CLEAR_STEP, _SMALLEST_STEP = 3, 4.5, 0.02


class Course(NamedTuple):
    levels: Floats  # what each run was expected to be, and then the next. NaN after a step
    errors: Floats  # each run's distance from that, as if the level had been known exactly
    departures: Floats  # the plain distance, with hindsight for a level's first runs
    widening: float  # how much more the next run may miss by, because its level is not known
    steps: list[int]  # the runs at which the level changed


def _jitter(values: Floats) -> float:
    """From one run to the next. A few steps do not count, but jumps that keep coming do."""
    jumps = np.sort(np.abs(np.diff(values)))
    return float(np.sqrt(np.mean(jumps[: len(jumps) - 1 - len(jumps) // 16] ** 2) / 2))


def _steps(values: Floats, least: float) -> list[int]:
    """Where the runs before and the runs after lie at least this far apart."""
    if len(values) < 2 * _SHORTEST_LEVEL or np.ptp(values) < least:
        return []
    windows = sliding_window_view(values, _SHORTEST_LEVEL)
    low, middle, high = np.sort(windows).T
    before, after = slice(-_SHORTEST_LEVEL), slice(_SHORTEST_LEVEL, None)
    gap = np.maximum(low[after] - high[before], low[before] - high[after])
    gap[np.abs(middle[after] - middle[before]) < least] = 0
    if gap.max() < least / 3:
        return []
    at = int(gap.argmax()) + _SHORTEST_LEVEL
    return [*_steps(values[:at], least), at, *(at + each for each in _steps(values[at:], least))]


def course(values: Floats, declared: Sequence[int] = ()) -> Course:
    """Each run is set against the ones before it, just as the next will be."""
    steps = set(declared) - {0}
    if len(values) >= 2 * _SHORTEST_LEVEL:
        least = max(_CLEAR_STEP * _jitter(values), _SMALLEST_STEP)
        for first, last in pairwise([0, *sorted(steps), len(values)]):
            steps.update(first + each for each in _steps(values[first:last], least))
    run = np.arange(len(values) + 1)
    begins = np.array([0, *sorted(steps)])
    known = np.minimum(run - begins[begins.searchsorted(run, "right") - 1], LEVEL_RUNS)
    windows = sliding_window_view(np.r_[np.zeros(LEVEL_RUNS), values], LEVEL_RUNS)
    ordered = np.sort(
        np.where(np.arange(LEVEL_RUNS) >= LEVEL_RUNS - known[:, None], windows, np.nan)
    )
    levels = (ordered[run, (known - 1) // 2] + ordered[run, known // 2]) / 2
    widening = np.sqrt(1 + np.where(known > 2, 1.4, 1) / np.maximum(known, 1))
    errors = (values - levels[:-1]) / widening[:-1]
    # A spike among a level's first runs would show only as dips after it.
    departures = values - levels[:-1]
    for first, last in pairwise([*begins.tolist(), len(values)]):
        opening = values[first:last][:LEVEL_RUNS]
        if len(opening) > _SHORTEST_LEVEL:
            departures[first:][:_SHORTEST_LEVEL] = opening[:_SHORTEST_LEVEL] - median(opening)
    return Course(levels, errors, departures, float(widening[-1]), sorted(steps))
