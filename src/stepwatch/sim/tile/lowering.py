"""Turns a program into the scheduler's tasks: a queue for each pipe, an edge for each rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.scheduler import IN_TURN, NEVER, NOTHING, Edge, Tasks
from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import ALL, ALL_CORES, Machine
from stepwatch.sim.simulation import Role
from stepwatch.sim.tile.costs import Cost, cost_of
from stepwatch.sim.tile.program import (
    BARRIER,
    SET_CROSS,
    SET_FLAG,
    WAIT_CROSS,
    WAIT_FLAG,
    Form,
    Program,
    ragged_range,
    table,
)


class Signal(NamedTuple):
    """A flag, as its setter names it."""

    unit: str
    id: int
    pipes: tuple[str, ...] = ()  # from and to. A cross flag has none
    scope: str = ""


class Step(NamedTuple):
    """One task of a form. A form that waits for several things has one for each."""

    lane: int
    role: Role
    signal: Signal | None = None
    drains: int = -1  # the lane that a barrier waits for
    lag: int = 0
    cost: Cost = Cost()
    is_for_all_cores: bool = False  # a wait for the others' sets of its signal


@dataclass(frozen=True)
class Lowered:
    """The first edge is for flags and barriers, and the second for dispatch.

    Tasks go by lane, then by core, then in program order.
    """

    tasks: Tasks
    steps: list[Step]
    step: Column
    row: Column  # each task's, in the program
    core: Column
    lane: Column
    sets: dict[Signal, Column]  # tasks, by core and then in program order
    waits: dict[tuple[Signal, str], Column]  # by the unit that waits
    chip_waits: Column  # those that are for other cores

    def column(self, values: list[int], dtype: type = np.int32) -> Column:
        """For each task, its step's value."""
        return table(values, dtype)[self.step]

    def task_of_row(self, rows: int) -> Column:
        tasks = np.empty(rows, np.int32)
        tasks[self.row] = np.arange(len(self.row), dtype=np.int32)
        return tasks


def _steps(form: Form, machine: Machine) -> list[Step]:
    unit, sync = machine.core[form.unit], machine.sync

    def lane(pipe: str) -> int:
        return machine.lane_of[unit.name, pipe]

    if form.op == SET_FLAG:
        return [Step(lane(form.pipe), Role.SET, Signal(unit.name, form.id, (form.pipe, form.to)))]
    if form.op == WAIT_FLAG:
        signal = Signal(unit.name, form.id, (form.pipe, form.to))
        return [Step(lane(form.to), Role.WAIT, signal, lag=sync.flag_cycles)]
    if form.op == SET_CROSS:
        return [Step(lane(form.pipe), Role.SET, Signal(unit.name, form.id, (), form.scope))]
    if form.op == WAIT_CROSS:
        signals = [Signal(p, form.id, (), form.scope) for p in machine.peers(unit.name, form.scope)]
        waits = [
            Step(lane(unit.dispatcher), Role.WAIT, s, lag=sync.cross_flag_cycles) for s in signals
        ]
        return waits + [
            each._replace(is_for_all_cores=True) for each in waits if form.scope == ALL_CORES
        ]
    if form.op == BARRIER:
        held, drained = (
            (unit.dispatcher, unit.pipes) if form.pipe == ALL else (form.pipe, [form.pipe])
        )
        drained = [pipe for pipe in drained if pipe != unit.dispatcher] or [held]
        lag = sync.barrier_cycles
        return [Step(lane(held), Role.BARRIER, drains=lane(each), lag=lag) for each in drained]
    return [Step(lane(form.pipe), Role.WORK, cost=cost_of(form, machine))]


def _grouped(keys: Column, groups: int) -> Iterator[Column]:
    """The indices of each key from 0 up, in order. Keys below 0 are left out."""
    chosen = np.flatnonzero(keys >= 0).astype(np.int32)
    keys = keys[chosen].astype(np.int16 if groups < 1 << 15 else np.int32)  # a radix sort if small
    order, ends = (
        chosen[np.argsort(keys, kind="stable")],
        np.bincount(keys, minlength=groups).cumsum(),
    )
    return (order[start:end] for start, end in zip([0, *ends], ends, strict=False))


def lower(program: Program, machine: Machine) -> Lowered:
    by_form = [_steps(form, machine) for form in program.forms]
    steps, counts = [step for each in by_form for step in each], table(map(len, by_form))
    step, row, core = program.form, np.arange(len(program), dtype=np.int32), program.core
    if len(steps) > len(by_form):
        rows, nth = ragged_range(counts[program.form])
        row, core = rows.astype(np.int32), core[rows]
        step = ((np.cumsum(counts) - counts)[program.form[row]] + nth).astype(np.int32)
    lane = table((each.lane for each in steps), np.int16)[step]
    order = np.argsort(lane, kind="stable")
    place = np.empty(len(order) + 2, np.int32)  # of each task in `order`
    place[order], place[-2:] = np.arange(len(order), dtype=np.int32), (NEVER, NOTHING)

    gate, dispatch_lag = _dispatch(machine, lane, core, row)
    signals = {each: i for i, each in enumerate({s.signal: 0 for s in steps if s.role is Role.SET})}
    setting = table(signals[s.signal] if s.role is Role.SET else -1 for s in steps)[step]
    sets = {
        s: place[each]
        for s, each in zip(signals, _grouped(setting, len(signals)), strict=True)
        if s
    }
    step, row, core, lane = step[order], row[order], core[order], lane[order]
    waits, chip_waits = (_waits(machine, steps, step, each) for each in (False, True))

    costs = (IN_TURN if s.cost.global_bytes else s.cost.startup + s.cost.work for s in steps)
    duration = table(costs, np.int64)[step]
    after = np.full(len(step), NOTHING, np.int32)
    _link_barriers(after, table(each.drains for each in steps)[step], lane, core, row)
    tokens, counters = _link_flags(after, sets, waits, lane, core, program.cores)
    tokens = _link_cores(after, sets, chip_waits, core, program.cores, tokens, counters)
    duration[list(counters)] = IN_TURN
    role = table((each.role for each in steps), np.int8)[step]
    latency = _latency(machine, lane, core, role, after, counters)
    lag = table(each.lag for each in steps)[step] + latency[after]
    edges = (
        Edge(after, lag),
        Edge(place[gate[order]], dispatch_lag[order]),
    )
    queue = core.astype(np.int32) * len(machine.lanes) + lane
    tasks = Tasks(queue, duration, edges, tokens=tokens, counters=counters)
    across = np.concatenate([np.zeros(0, np.int32), *chip_waits.values()])
    return Lowered(tasks, steps, step, row, core, lane, sets, waits, across)


def _waits(
    machine: Machine, steps: list[Step], step: Column, for_all_cores: bool
) -> dict[tuple[Signal, str], Column]:
    keys = [
        (s.signal, machine.lanes[s.lane].unit)
        if s.signal and s.role is Role.WAIT and s.is_for_all_cores == for_all_cores
        else None
        for s in steps
    ]
    if not (channels := {key: i for i, key in enumerate(dict.fromkeys(filter(None, keys)))}):
        return {}
    waiting = table(channels[key] if key else -1 for key in keys)[step]
    return dict(zip(channels, _grouped(waiting, len(channels)), strict=True))


def _dispatch(machine: Machine, lane: Column, core: Column, row: Column) -> tuple[Column, Column]:
    """In program order: the dispatcher's latest task before each, and the dispatch time since."""
    names = list(machine.core)
    unit = table((names.index(each.unit) for each in machine.lanes), np.int8)[lane]
    holds = np.array([each.dispatches for each in machine.lanes])[lane]
    begins = np.ones(len(lane), bool)
    begins[1:] = (unit[1:] != unit[:-1]) | (core[1:] != core[:-1])
    stretches = np.flatnonzero(begins | np.roll(holds, 1))
    lengths = np.diff(stretches, append=len(lane))
    is_first = begins[stretches]
    gate = np.where(is_first, NOTHING, stretches - 1).astype(np.int32)
    counted_from = np.where(is_first, row[stretches] - 1, row[stretches - 1]).astype(np.int64)
    return gate.repeat(lengths), (row - counted_from.repeat(lengths)) * machine.sync.dispatch_cycles


def _latency(
    machine: Machine,
    lane: Column,
    core: Column,
    role: Column,
    after: Column,
    counters: dict[int, int],
) -> Column:
    """For each task, token, NEVER and NOTHING: its pipe's, if work there is still to be seen."""
    latency = np.zeros(len(lane) + len(counters) + 2, np.int32)
    is_drained = np.zeros(len(latency), bool)
    is_drained[after[role == Role.BARRIER]] = True
    for number, each in enumerate(machine.lanes):
        if cycles := machine.pipes[each.pipe].latency_cycles:
            tasks = np.arange(*lane.searchsorted([number, number + 1]))
            last_work = np.maximum.accumulate(np.where(role[tasks] == Role.WORK, tasks, -1))
            last_drained = np.maximum.accumulate(np.where(is_drained[tasks - 1], tasks - 1, -1))
            latency[tasks] = cycles * (
                (last_work > last_drained) & (core[last_work] == core[tasks])
            )
    latency[len(lane) : -2] = latency[list(counters)].max(initial=0)
    return latency


def _link_barriers(after: Column, drains: Column, lane: Column, core: Column, row: Column) -> None:
    for drained, barriers in enumerate(_grouped(drains, int(drains.max(initial=-1)) + 1)):
        first, last = lane.searchsorted([drained, drained + 1])
        latest = first + row[first:last].searchsorted(row[barriers]) - 1
        is_ours = (latest >= first) & (core[latest] == core[barriers])
        after[barriers] = np.where(is_ours, latest, NOTHING)


def rank_in_core(cores: Column, count: int) -> tuple[Column, Column]:
    """For sorted cores: each row's number within its core, and where each core begins."""
    starts = cores.searchsorted(np.arange(count + 1, dtype=cores.dtype))
    return np.arange(len(cores)) - starts[cores], starts


def _link_flags(
    after: Column,
    sets: dict[Signal, Column],
    waits: dict[tuple[Signal, str], Column],
    lane: Column,
    core: Column,
    cores: int,
) -> tuple[int, dict[int, int]]:
    """The nth wait is for the nth set. Where several pipes set a flag, for the nth to fire."""
    counters: dict[int, int] = {}
    tokens, releases = 0, {}
    for signal, tasks in sets.items():
        starts = core[tasks].searchsorted(np.arange(cores + 1, dtype=core.dtype))
        if (
            len(tasks)
            and not (signal.pipes or signal.scope)
            and (lane[tasks] != lane[tasks[0]]).any()
        ):
            first_token = len(after) + tokens
            counters |= dict(
                zip(tasks.tolist(), (first_token + starts[core[tasks]]).tolist(), strict=True)
            )
            tokens, tasks = tokens + len(tasks), first_token + np.arange(len(tasks))
        releases[signal] = (np.append(tasks, NEVER), starts)
    for (signal, _), tasks in waits.items():
        release, starts = releases.get(signal) or (np.array([NEVER]), np.zeros(cores + 1, int))
        on_core = core[tasks]
        nth = starts[on_core] + rank_in_core(on_core, cores)[0]
        after[tasks] = release[np.where(nth < starts[1:][on_core], nth, -1)]
    return tokens, counters


def _link_cores(
    after: Column,
    sets: dict[Signal, Column],
    waits: dict[tuple[Signal, str], Column],
    core: Column,
    cores: int,
    tokens: int,
    counters: dict[int, int],
) -> int:
    """All cores add to one counter, and the nth wait is for n rounds. Returns the tokens in use."""
    first_tokens = {}
    for signal, tasks in sets.items():
        if signal.scope == ALL_CORES:
            first_tokens[signal] = len(after) + tokens
            counters |= dict.fromkeys(tasks.tolist(), first_tokens[signal])
            tokens += len(tasks)
    for (signal, _), tasks in waits.items():
        needed = (rank_in_core(core[tasks], cores)[0] + 1) * cores
        last_token = first_tokens.get(signal, 0) + needed - 1
        after[tasks] = np.where(needed <= len(sets.get(signal, ())), last_token, NEVER)
    return tokens
