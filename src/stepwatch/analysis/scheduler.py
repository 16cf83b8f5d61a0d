"""Runs queues of tasks that wait for each other. It knows nothing of any chip."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column

NOTHING, NEVER = -1, -2  # in place of a task: one that ended at 0, and one that will not end
IN_TURN = -1  # in place of a duration
_NOT_RUN = -1


class Edge(NamedTuple):
    """For each task, another that it waits for, and how long after that one's end it may start."""

    after: Column
    lag: Column


@dataclass(frozen=True)
class Tasks:
    """Each queue's tasks lie together, and run one at a time in that order.

    Tasks whose duration is IN_TURN are handed to `serve` in the order of their starts, ties by
    index, and it gives their ends. That is how they share a resource.

    A counter that several queues add to is a run of `tokens`, which are numbered after the tasks
    and can be waited for like them. `counters` gives each adding task the first token of its
    counter. It takes no time, must be IN_TURN, and ends that counter's next token.
    """

    queue: Column
    duration: Column
    edges: tuple[Edge, Edge]
    serve: Callable[[int, int], int] = lambda task, start: start
    tokens: int = 0
    counters: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Schedule:
    """Times are -1 for tasks that never ran."""

    start: Column
    end: Column
    held_by: Column  # the task that kept each from starting sooner, or NOTHING
    after: tuple[Column, Column]  # the edges, with each token that ended replaced by its task
    stuck: dict[int, int]  # the first task of each queue that did not finish, and what it awaits


def schedule(tasks: Tasks) -> Schedule:
    count = len(tasks.queue)
    end = [_NOT_RUN] * (count + tasks.tokens + 1) + [0]  # NEVER and NOTHING index from the back
    ended_by = np.arange(len(end), dtype=np.int32)
    ended_by[-2:] = NEVER, NOTHING
    _run(tasks, end, ended_by)
    ends = np.fromiter(end, np.int64, len(end))
    del end
    first, second = (ended_by[edge.after] if tasks.tokens else edge.after for edge in tasks.edges)
    return _look_back(tasks, ends, (first, second))


def _run(tasks: Tasks, end: list[int], ended_by: Column) -> None:
    """Runs every queue as far as it can go, and only then the earliest task that needs a turn."""
    columns = [
        np.ascontiguousarray(c).data for c in (*tasks.edges[0], *tasks.edges[1], tasks.duration)
    ]
    sleepers: dict[int, list[int]] = {}
    turns: list[tuple[int, int, int]] = []

    def run_queue(queue: int, first: int, last: int) -> Iterator[None]:
        now, ends, waiting = 0, end, sleepers
        rows = zip(range(first, last), *(column[first:last] for column in columns), strict=True)
        for task, one, one_lag, other, other_lag, duration in rows:
            if (ready := ends[one]) < 0:
                waiting.setdefault(one, []).append(queue)
                yield
                ready = ends[one]
            if ready + one_lag > now:
                now = ready + one_lag
            if (ready := ends[other]) < 0:
                waiting.setdefault(other, []).append(queue)
                yield
                ready = ends[other]
            if ready + other_lag > now:
                now = ready + other_lag
            if duration < 0:
                heappush(turns, (now, task, queue))
                yield
                now = ends[task]
            else:
                ends[task] = now = now + duration
            if task in waiting:
                awake.extend(waiting.pop(task))

    bounds = np.flatnonzero(np.r_[True, tasks.queue[1:] != tasks.queue[:-1], True]).tolist()
    spans = list(pairwise(bounds)) if len(tasks.queue) else []
    queues = [run_queue(queue, *span) for queue, span in enumerate(spans)]
    awake = list(range(len(queues)))
    counts: dict[int, int] = {}
    while True:
        while awake:
            next(queues[awake.pop()], None)
        if not turns:
            return
        start, task, queue = heappop(turns)
        awake.append(queue)
        if (counter := tasks.counters.get(task)) is None:
            end[task] = tasks.serve(task, start)
        else:
            token = counts.get(counter, counter)
            counts[counter], ended_by[token] = token + 1, task
            end[task] = end[token] = start
            awake += sleepers.pop(token, ())


def _look_back(tasks: Tasks, ends: Column, after: tuple[Column, Column]) -> Schedule:
    count = len(tasks.queue)
    end = ends[:count]
    held_by = np.arange(-1, count - 1, dtype=np.int32)
    held_by[1:][tasks.queue[1:] != tasks.queue[:-1]] = NOTHING
    start, has_run = ends[held_by], end >= 0
    heads = np.flatnonzero(~has_run & (start >= 0)).tolist()
    for awaited, edge in zip(after, tasks.edges, strict=True):
        ready = ends[awaited] + edge.lag
        np.copyto(held_by, awaited, where=ready > start)
        np.maximum(start, ready, out=start)
    start[~has_run] = _NOT_RUN
    stuck = {head: next(int(a[head]) for a in after if ends[a[head]] < 0) for head in heads}
    return Schedule(start, end, held_by, after, stuck)
