"""Carries the pattern that windows show over to the whole of a run that marks no steps.

Windows show which kernels make up a step. One of them, the anchor, is counted at every launch,
also between windows, so its count gives the number of steps and when they began.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

import numpy as np

from stepwatch.analysis.steps.loop_bodies import LoopBodies
from stepwatch.analysis.steps.pattern import described, find_pattern, outermost_repetition
from stepwatch.recording.timeline import Column, Timeline, concatenate
from stepwatch.recording.window import Capture, Tick

_CAPTURES_SEARCHED = 5
_MOST_BOUNDARIES, _FIRST_BOUNDARIES = 10_000, 64
_WAITING = 0.8
_MOST_SEARCHED, _SHORT, _MANY = 20_000, 4, 50


@dataclass
class Boundaries:
    """`steps[i]` steps had ended at `times[i]`."""

    times: Column
    steps: Column
    kernels_per_step: int
    source: str
    exact: bool = True
    single_steps: bool = False


@dataclass
class _Step:
    kernels: Timeline  # some whole steps
    period: int

    @property
    def source(self) -> str:
        return described(self.period)


def find_boundaries(
    captures: Sequence[Capture], ticks: Sequence[Tick], timed: Column, bodies: LoopBodies | None
) -> Boundaries | None:
    """Those of the loop that ran for longest, if any. `timed` are the history's launch times."""
    chosen = np.unique(np.linspace(0, len(captures) - 1, _CAPTURES_SEARCHED).astype(int))
    launches = Counter(dict(enumerate(ticks[-1].launches.tolist())) if ticks else {})
    steps = [
        _whole_turn(step, captures[i].spans, bodies, launches) if bodies else step
        for i in chosen
        if captures and (step := _find_step(captures[i].spans))
    ]
    if not steps:
        return None
    spans = concatenate([capture.spans for capture in captures])
    anchors = {anchor: step for step in steps if (anchor := _choose_anchor(step, launches, timed))}
    found = [
        _from_anchor(step, *anchor, spans, captures, ticks, timed)
        for anchor, step in anchors.items()
    ]
    found = found or [_from_windows_alone(steps[-1], captures)]
    longest = max(each.times[-1] - each.times[0] for each in found)
    rivals = [each for each in found if each.times[-1] - each.times[0] >= 0.8 * longest]
    return max(rivals, key=lambda each: each.kernels_per_step)  # a short window may see only layers


def _find_step(spans: Timeline) -> _Step | None:
    kernels = spans.select(spans.extra["transfer"] == 0)
    extra = kernels.extra
    durations, streams = (
        (kernels.end - kernels.start) * extra["timed"],
        kernels.track << 8 | extra["device"],
    )
    if not (
        found := find_pattern(kernels.name, durations, (streams, extra["thread"]), extra["grid"])
    ):
        return None
    period, begin, end = found.repetition
    return _Step(kernels.select(found.rows[begin : end - (end - begin) % period]), period)


def _with_the_rest(step: _Step, spans: Timeline, bodies: LoopBodies) -> _Step | None:
    """Layers or sweeps, with the copy or the kernel that the source always runs beside them."""
    own = spans.select(spans.extra["thread"] == step.kernels.extra["thread"][0])
    own = own.select(slice(max(0, len(own) - _MOST_SEARCHED), None))
    keys = own.name.astype(np.int64) << 32 | own.extra["stack"]
    if not (found := outermost_repetition(keys, np.ones_like(keys))):
        return None
    period, begin, end = found
    turn = own.select(slice(begin, begin + period))
    is_rest = ~np.isin(turn.name, step.kernels.name)
    repeated, rest = int(step.kernels.extra["stack"][0]), turn.extra["stack"][is_rest].tolist()
    if not any(bodies.always_accompanies(node, repeated) for node in set(rest)):
        return None
    whole = own.select(slice(begin, end - (end - begin) % period))
    kernels = whole.select(whole.extra["transfer"] == 0)
    return _Step(kernels, int((turn.extra["transfer"] == 0).sum()))


def _whole_turn(step: _Step, spans: Timeline, bodies: LoopBodies, launches: Counter[int]) -> _Step:
    """The turn of a loop round the pattern, unless that loop looks like one over epochs."""
    if not (anchor := _choose_anchor(step, launches, np.zeros((0, 3), np.int64))):
        return step
    count, wider = launches[anchor[0]] // anchor[1], _with_the_rest(step, spans, bodies)
    if not wider and step.period <= _SHORT:
        turns = min(map(bodies.inner_turns, set(step.kernels.extra["stack"].tolist())))
        if turns > 1 and count % turns == 0 and len(step.kernels) >= 2 * turns * step.period:
            wider = _Step(step.kernels, turns * step.period)
    inner = wider.period // step.period if wider else 0
    if not wider or inner < 2 or count // inner < min(inner, _MANY):
        return step
    return wider if inner < _MANY or step.period <= _SHORT else step


def _choose_anchor(
    step: _Step, launches: Counter[int], timed: Column
) -> tuple[int, Fraction] | None:
    """A site and its launches per step. Set-up may use a kernel too, so the sites vote."""
    sites, ordinals = step.kernels.extra["site"], step.kernels.extra["ordinal"]
    rates: dict[int, Fraction] = {}
    for site in dict.fromkeys(sites[sites > 0].tolist()):
        rows = np.flatnonzero(sites == site)
        firsts = rows[np.unique(ordinals[rows], return_index=True)[1]]
        per_step = np.median(np.unique(firsts // step.period, return_counts=True)[1])
        apart = np.diff(np.unique(firsts // step.period)).tolist()  # a graph can hold many steps
        if len(apart) and launches[site]:
            rates[site] = Fraction(int(per_step), median_low(apart))
    votes = Counter(launches[site] // rate for site, rate in rates.items())
    if not votes:
        return None
    times_known = Counter(timed[:, 0].tolist())
    steps = min(votes, key=lambda count: (-votes[count], count))
    return min(
        ((site, rate) for site, rate in rates.items() if launches[site] // rate == steps),
        key=lambda anchor: (-times_known[anchor[0]] // anchor[1], anchor[1].numerator),
    )


def _launch_times(
    ticks: Sequence[Tick], site: int, ordinals: Column, launched: Column
) -> tuple[Column, Column]:
    """Known points on the curve from launch number (in quarters) to time."""
    times = np.array([tick.time for tick in ticks])
    counts = np.array([tick.launches_of(site) for tick in ticks])
    moves = np.flatnonzero(np.diff(counts))
    before, after = times[moves], times[moves + 1]
    if len(moves) > 2:
        # The loop began and ended part of the way through a tick, at its neighbour's pace.
        pace, added = (after - before) / np.diff(counts)[moves], np.diff(counts)[moves]
        before[0] = max(before[0], after[0] - pace[1] * added[0])
        after[-1] = min(after[-1], before[-1] + pace[-2] * added[-1])
    quarters = np.r_[4 * counts[moves] + 3, 4 * counts[moves + 1] + 1]
    guessed = np.r_[before, after]
    # Where a launch's own time is known, a guess beside it could only spoil it.
    useful = ~np.isin((quarters + 2) // 4, ordinals)
    quarters, times = np.r_[quarters[useful], 4 * ordinals], np.r_[guessed[useful], launched]
    order = np.argsort(quarters, kind="stable")
    return quarters[order], times[order]


def _from_anchor(
    step: _Step,
    site: int,
    rate: Fraction,
    spans: Timeline,
    captures: Sequence[Capture],
    ticks: Sequence[Tick],
    timed: Column,
) -> Boundaries:
    rows = np.flatnonzero(spans.extra["site"] == site)
    timed = timed[timed[:, 0] == site]
    seen, firsts = np.unique(np.r_[spans.extra["ordinal"][rows], timed[:, 1]], return_index=True)
    launched = np.r_[spans.extra["launched"][rows], timed[:, 2]][firsts]
    quarters, known = _launch_times(ticks, site, seen, launched)
    counts = np.r_[1, seen, [tick.launches_of(site) for tick in ticks]]
    groups = int(counts.max()) // rate.numerator  # a group is `rate.denominator` steps
    begun = np.unique(np.clip((counts - 1) // rate.numerator, 0, groups - 1))
    ordinals = begun * rate.numerator + 1
    times = known[0] + np.interp(4 * ordinals, quarters, known - known[0]).astype(np.int64)
    # A guessed boundary inside a window would claim work that the window never saw.
    keep = np.isin(ordinals, seen) | ~_inside(captures, times)
    keep[_FIRST_BOUNDARIES:] &= (
        np.arange(len(keep))[_FIRST_BOUNDARIES:] % (len(keep) // _MOST_BOUNDARIES + 1) == 0
    )
    keep[[0, -1]] = True
    times, steps = np.maximum.accumulate(times[keep]), begun[keep] * rate.denominator
    pace = np.median(np.diff(times)[-9:] / np.diff(steps)[-9:]) if len(times) > 1 else 0
    end = _end_of_last_step(step, int(times[-1]), int(pace * rate.denominator), spans, ticks)
    steps = np.r_[steps, groups * rate.denominator]
    are_single = (np.diff(steps) == 1).all() and np.isin(ordinals, seen).mean() > 0.98
    return Boundaries(np.r_[times, end], steps, step.period, step.source, True, bool(are_single))


def _inside(captures: Sequence[Capture], times: Column) -> Column:
    edges = [edge for capture in captures for edge in (capture.window, capture.until)]
    return np.searchsorted(edges, times, "right") % 2 == 1  # type: ignore[no-any-return]


def _end_of_last_step(
    step: _Step, began: int, usual_ns: int, spans: Timeline, ticks: Sequence[Tick]
) -> int:
    """A usual step later, or when the device had finished it, if that was later."""
    end = min(began + usual_ns, max(ticks[-1].time, began + 1))
    first = int(spans.extra["launched"].searchsorted(began))
    last_step = spans.select(slice(first, first + 2 * step.period))
    ours = np.isin(last_step.name, step.kernels.name) & (last_step.extra["timed"] == 1)
    rows = np.flatnonzero(ours)[: step.period]
    if len(rows):
        launched = int(last_step.extra["launched"][rows].max())
        end = max(end, int(last_step.end[rows].max()), launched + 1)
    # The host's last wait shows how long the queue took to run down, also between windows.
    return end_of_wait(end, ticks)


def end_of_wait(time: int, ticks: Sequence[Tick]) -> int:
    """When the host stopped waiting, if it was waiting at about `time`."""
    later = [pair for pair in pairwise(ticks) if pair[1].time > time]
    shares = [(b.waited - a.waited) / max(1, b.time - a.time) for a, b in later]
    skipped = int(len(later) > 1 and shares[0] < _WAITING <= shares[1])
    for (before, after), share in list(zip(later, shares, strict=True))[skipped:]:
        if share < _WAITING:
            was_waiting = before.time >= time
            return before.time + after.waited - before.waited if was_waiting else time
        time = after.time
    return time


def _from_windows_alone(step: _Step, captures: Sequence[Capture]) -> Boundaries:
    """No kernel of the step is counted between windows, so gaps are filled at the windows' pace."""
    names, counts = np.unique(step.kernels.name[: step.period], return_counts=True)
    name, per_step = names[counts.argmin()], int(counts.min())
    times: list[int] = []
    steps: list[int] = []
    for capture in captures:
        begun = capture.spans.extra["launched"][capture.spans.name == name][::per_step]
        launched, done = np.unique(begun, return_index=True)
        if len(launched) > 1:
            pace = (launched[-1] - launched[0]) / done[-1]
            first = steps[-1] + max(1, round((launched[0] - times[-1]) / pace)) if times else 0
            times += [*launched.tolist(), int(launched[-1] + pace * (len(begun) - done[-1]))]
            steps += [*(first + done).tolist(), first + len(begun)]
    if not times:
        launched = step.kernels.extra["launched"]
        times = [int(launched[0]), max(int(launched[-1]) + 1, int(step.kernels.end.max()))]
        steps = [0, len(launched) // step.period]
    return Boundaries(np.array(times), np.array(steps), step.period, step.source, exact=False)
