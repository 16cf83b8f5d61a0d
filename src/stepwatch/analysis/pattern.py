"""Finds the stretch of a sequence of kernels that repeats."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column

_REPEATS = 3
_MOST_CANDIDATES = 200
_UNBROKEN_SHARE, _BROKEN_SHARE = 0.3, 0.8
_INNER_REPEATS, _INNER_LENGTH = 50, 4


class Repetition(NamedTuple):
    """`keys[begin:end]` repeats every `period` keys, exactly."""

    period: int
    begin: int
    end: int


def _candidates(keys: Column) -> list[int]:
    """In a period, some pair of neighbouring keys nearly always occurs only a few times."""
    pairs = keys[:-1] * (keys.max() + 1) + keys[1:]
    order = np.argsort(pairs, kind="stable")
    votes: Counter[int] = Counter()
    for lag in range(1, 5):
        same = pairs[order[lag:]] == pairs[order[:-lag]]
        distances, counts = np.unique((order[lag:] - order[:-lag])[same], return_counts=True)
        for distance, count in zip(distances.tolist(), counts.tolist(), strict=True):
            if distance * _REPEATS <= len(keys):
                votes[distance] += distance * count
    return sorted({1, *(distance for distance, _ in votes.most_common(_MOST_CANDIDATES))})


def runs_of(keys: Column, period: int) -> tuple[Column, Column]:
    """Where each stretch that repeats with this period begins and ends."""
    edges = np.flatnonzero(np.diff(np.r_[False, keys[period:] == keys[:-period], False]))
    begins, ends = edges[::2], edges[1::2] + period
    long_enough = ends - begins >= _REPEATS * period
    return begins[long_enough], ends[long_enough]


def find_repetition(keys: Column, durations: Column) -> Repetition | None:
    """The repetition that explains most launches and device time. None if none explains much."""
    if len(keys) < _REPEATS:
        return None
    keys = np.unique(keys, return_inverse=True)[1]
    # Each kernel counts at its fastest, so that one launch that had to compile decides nothing.
    fastest = np.full(keys.max() + 1, durations.max())
    np.minimum.at(fastest, keys[durations > 0], durations[durations > 0])
    durations = fastest[keys]
    weights = 1 / len(keys) + (durations + 1) / (durations + 1).sum()
    share = np.r_[0, np.cumsum(weights)] / 2
    unbroken: list[tuple[float, int, Repetition]] = []
    broken: list[tuple[float, int, Repetition]] = []
    for period in _candidates(keys):
        begins, ends = runs_of(keys, period)
        if len(begins):
            shares = share[ends] - share[begins]
            longest = int(np.argmax(shares))
            found = Repetition(period, int(begins[longest]), int(ends[longest]))
            unbroken.append((shares[longest], -period, found))
            own_begins = np.maximum(begins, np.r_[0, ends[:-1]])
            broken.append(((share[ends] - share[own_begins]).sum(), -period, found))
    for choices, needed in ((unbroken, _UNBROKEN_SHARE), (broken, _BROKEN_SHARE)):
        if choices and max(choices)[0] >= needed:
            return _inner_loop(keys, max(choices)[2])
    return None


def _inner_loop(keys: Column, outer: Repetition) -> Repetition:
    """A few kernels repeated many times, then a check or a log line: the few are the step."""
    twice = keys[outer.begin : outer.begin + 2 * outer.period]
    for period in range(1, min(_INNER_LENGTH, outer.period // _INNER_REPEATS) + 1):
        for begin, end in zip(*runs_of(twice, period), strict=True):
            if end - begin >= max(_INNER_REPEATS * period, 0.8 * outer.period):
                return Repetition(period, outer.begin + int(begin), outer.begin + int(end))
    return outer
