"""Finds the step of a run that marks none: the stretch of its kernels that repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column
from stepwatch.words import counted

BY_PATTERN = "a repeating pattern"
_KERNELS_SEARCHED = (20_000, 200_000)
_REPEATS = 3
_MOST_CANDIDATES = 200
_UNBROKEN_SHARE, _BROKEN_SHARE = 0.3, 0.8
_INNER_REPEATS, _INNER_LENGTH = 50, 4


class Repetition(NamedTuple):
    """`keys[begin:end]` repeats every `period` keys, exactly."""

    period: int
    begin: int
    end: int


class Pattern(NamedTuple):
    """The kernels of one stream or thread, and the stretch of them that repeats."""

    rows: Column
    keys: Column
    repetition: Repetition

    @property
    def source(self) -> str:
        return described(self.repetition.period)


def described(kernels: int) -> str:
    return f"{BY_PATTERN} of {counted(kernels, 'kernel')}"


def find_pattern(
    names: Column, durations: Column, lanes: Iterable[Column], grids: Column | None = None
) -> Pattern | None:
    """Takes kernels in launch order. Launches that interleave have no pattern together, so it
    looks at the busiest of each kind of lane, such as streams and then threads."""
    for lane in lanes if len(names) else ():
        number = np.unique(lane, return_inverse=True)[1]
        rows = np.flatnonzero(number == np.bincount(number, durations + 1).argmax())
        keys = names[rows].astype(np.int64)
        found = _in_the_middle(keys, durations[rows])
        # Grids tell the levels of a solver apart, but they never repeat while a sequence grows.
        with_grids = keys if grids is None else keys << 24 | grids[rows]
        finer = None if grids is None else _in_the_middle(with_grids, durations[rows])
        if finer and not (found and found.end - found.begin > 1.5 * (finer.end - finer.begin)):
            return Pattern(rows, with_grids, finer)
        if found:
            return Pattern(rows, keys, found)
    return None


def _in_the_middle(keys: Column, durations: Column) -> Repetition | None:
    for most in _KERNELS_SEARCHED:
        first = max(0, (len(keys) - most) // 2)
        found = find_repetition(keys[first : first + most], durations[first : first + most])
        if len(keys) <= most or (found and found.end - found.begin > 0.8 * most):
            break
    return found and Repetition(found.period, first + found.begin, first + found.end)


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
    found = outermost_repetition(keys, durations)
    return found and _inner_loop(keys, found)


def outermost_repetition(keys: Column, durations: Column) -> Repetition | None:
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
            return _shortest(keys, max(choices)[2])
    return None


def _shortest(keys: Column, found: Repetition) -> Repetition:
    """A common multiple of two loops' periods explains both, and is the step of neither."""
    once = keys[found.begin : found.begin + found.period]
    periods = (each for each in range(1, len(once)) if len(once) % each == 0)
    period = next((each for each in periods if (once[each:] == once[:-each]).all()), len(once))
    return found._replace(period=period)


def _inner_loop(keys: Column, outer: Repetition) -> Repetition:
    """A few kernels repeated many times, then a check or a log line: the few are the step."""
    twice = keys[outer.begin : outer.begin + 2 * outer.period]
    for period in range(1, min(_INNER_LENGTH, outer.period // _INNER_REPEATS) + 1):
        for begin, end in zip(*runs_of(twice, period), strict=True):
            if end - begin >= max(_INNER_REPEATS * period, 0.8 * outer.period):
                return Repetition(period, outer.begin + int(begin), outer.begin + int(end))
    return outer
