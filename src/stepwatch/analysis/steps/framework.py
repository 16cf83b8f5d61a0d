"""A measurement whose steps a framework has marked, with its pauses cut out of the clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.steps.pauses import pauses_among
from stepwatch.analysis.steps.unmarked import end_of_work, marked_measurement, work_by_step
from stepwatch.recording.busy import union
from stepwatch.recording.cuts import Cuts, is_within
from stepwatch.recording.history import History
from stepwatch.recording.host_log import ASLEEP, HostProfile, Samples, StepMarks
from stepwatch.recording.measurement import START_UP, Apart, DeviceId, Measurement, Pause
from stepwatch.recording.signals import NOUNS, SEVERAL_TOKENS, Signal
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.tick_rows import TickRows, loop_thread
from stepwatch.recording.timeline import Column

_FEWEST_STEPS, _STEPS_NAMED, _MOST_PAUSES = 3, 8, 200
_WORTH_NAMING, _MARK_NS = 0.15, 3_000
_FOLLOW_A_STEP = ("evaluation", "checkpoint")
_NONE = np.zeros(0, np.int64)


class _Steps(NamedTuple):
    start: int
    ends: Column
    lengths: Column | None  # where they are not the time since the last end. 0 is no sample
    cuts: Cuts
    unseen: tuple[Column, Column]  # steps whose launches and samples stand for no others
    apart: list[Apart]
    pauses: Sequence[Pause] = ()


def _working_ns(history: History | None, samples: Samples, times: list[int]) -> Column:
    """How long the device was being given work, or waited for, before, between and after these."""
    if not history:
        running = samples.select(samples.flags & ASLEEP == 0)
        parts = np.searchsorted(times, running.time)
        return np.bincount(parts, running.weight, len(times) + 1).astype(np.int64)
    at = np.array([tick.time for tick in history.ticks])
    progress = np.array([tick.waited + tick.launches.sum() for tick in history.ticks])
    worked = np.r_[0, np.cumsum(np.diff(at) * (np.diff(progress) > 0))]
    by_then: Column = np.r_[0, np.interp(times, at, worked), worked[-1]].astype(np.int64)
    return np.diff(by_then)


def _stands_for_the_run(
    signal: Signal, marks: StepMarks, history: History | None, host: HostProfile
) -> bool:
    """An optimizer may go on unseen in a graph, and a server may be only a job's metrics page."""
    if marks.steps[-1] < _FEWEST_STEPS:
        return False
    first, last = int(marks.ended[0]), int(marks.ended[-1])
    if signal is Signal.REQUEST:
        samples = host.samples.select(host.samples.flags & ASLEEP == 0)
        windows = [each.spans.extra["launched"] for each in history.captures()] if history else []
        times = np.concatenate(windows) if windows else samples.time
        times = times[(times >= first) & (times <= last)]
        return bool(len(times) and is_within(*union(marks.began, marks.ended), times).mean() > 0.5)
    before, during, after = _working_ns(history, host.samples, [first, last])
    if not history:  # steps may mostly wait, for data or for other ranks
        return bool(after <= 2 * (last - first))
    return bool(after <= 2 * during and before <= 50 * during)


def _of_requests(marks: StepMarks) -> _Steps:
    """Requests may overlap. The clock runs while there is any."""
    busy_since, busy_until = union(marks.began, marks.ended)
    cuts = Cuts(busy_until[:-1], busy_since[1:])
    idle = Apart("idle", int((cuts.until - cuts.since).sum()), len(cuts.since), [])
    lengths = np.maximum(1, marks.ended - marks.began)
    ends = np.maximum.accumulate(marks.ended)
    return _Steps(
        int(busy_since[0]), ends, lengths, cuts, (_NONE, _NONE), [idle] if idle.ns else []
    )


def _of_a_loop(marks: StepMarks, host: HostProfile, began: int) -> _Steps:
    """A step with a pause in it, and the first, count at the mean of the others."""
    pauses, ends = pauses_among(marks, host), marks.ended
    places, lengths = np.array(list(pauses), np.int64), np.r_[0, np.diff(ends)]
    usual = int(
        (lengths.sum() - lengths[places].sum()) // max(1, marks.steps[-1] - 1 - len(places))
    )
    excess = np.maximum(0, lengths[places] - usual)
    spent, steps = defaultdict[str, float](float), defaultdict[str, list[int]](list)
    explained = []
    for (at, (shares, stack, carried)), ns in zip(pauses.items(), excess.tolist(), strict=True):
        numbers = {kind: int(marks.steps[at]) - (kind in _FOLLOW_A_STEP) for kind in shares}
        for kind, share in shares.items():
            spent[kind] += share * ns
            steps[kind].append(numbers[kind])
        if stack:
            kinds = [kind for kind, share in shares.items() if share > _WORTH_NAMING]
            own = (
                numbers[kinds[0]],
                int(lengths[at]) - carried,
                max(0, ns - carried),
                " and ".join(kinds),
                list(stack),
            )
            explained.append(Pause(*own))
    start = int(ends[0]) - usual
    apart = [Apart(START_UP, start - began, 1, [1])] if start > began else []
    apart += [
        Apart(k, round(ns), len(steps[k]), steps[k][:_STEPS_NAMED]) for k, ns in spent.items()
    ]
    lengths[places] = 0
    lengths[1:] //= np.diff(marks.steps)
    unseen = np.r_[0, ends[places - 1]] + 1, np.r_[ends[0], ends[places]]
    cuts = Cuts(ends[places - 1], ends[places - 1] + excess)
    longest = sorted(explained, key=lambda each: -each.ns)[:_MOST_PAUSES]
    return _Steps(start, ends, lengths, cuts, unseen, apart, longest)


def framework_measurement(
    by_signal: dict[Signal, StepMarks], host: HostProfile, history: History | None, cpu: DeviceId
) -> Measurement | None:
    """Its `host` has the samples on its clock. With no history, the work was the `cpu`'s."""
    signal = next(
        (s for s, m in by_signal.items() if _stands_for_the_run(s, m, history, host)), None
    )
    if signal is None:
        return None
    marks, samples = by_signal[signal], host.samples
    began = min(samples.time[:1].tolist(), default=int(marks.ended[0]))
    steps = _of_requests(marks) if signal is Signal.REQUEST else _of_a_loop(marks, host, began)
    log, ends = StepLog(steps.start), steps.cuts(steps.ends)
    if history:
        view = history.without(steps.cuts, *steps.unseen)
        rows = TickRows(view, log)
        rows.threads.add(loop_thread(view))
        log.extend(ends, marks.steps, rows.at, steps.lengths)
        work = work_by_step(view, log)
        work.first_window_until = steps.cuts.at(history.totals.first_window_until)
        found = marked_measurement(view, log, work, end_of_work(view, log, work))
        if found.complete:
            found.work[0].observed, found.work[0].facts = (
                history.totals.observed,
                history.totals.facts,
            )
    else:
        log.extend(ends, marks.steps, lambda time, done: Row(time, done, done), steps.lengths)
        found = Measurement(log, log.rows[-1], int(ends[-1]) - steps.start, [], cpu, finished=True)
    is_cut = is_within(steps.cuts.since, steps.cuts.until, samples.time)
    samples = samples.select(~is_cut & ~is_within(*steps.unseen, samples.time))
    return replace(
        found,
        step_source=NOUNS[Signal.DECODING_STEP if (marks.flags & SEVERAL_TOKENS).any() else signal],
        own_ns=_MARK_NS * int(marks.steps[-1]),
        single_steps=signal is Signal.REQUEST or len(ends) == marks.steps[-1],
        apart=steps.apart,
        cuts=steps.cuts,
        pauses=list(steps.pauses),
        host=replace(host, samples=samples._replace(time=steps.cuts(samples.time))),
    )
