"""One launch: schedule it, diagnose it, and hand it over as a timeline."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from stepwatch.analysis.scheduler import Schedule, schedule
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.sim.machine import GLOBAL, Machine
from stepwatch.sim.simulation import Problem, Role, Simulation
from stepwatch.sim.tile import faults
from stepwatch.sim.tile.footprints import Footprints, footprints, spaces_used
from stepwatch.sim.tile.lowering import Lowered, lower
from stepwatch.sim.tile.memory import GlobalMemory
from stepwatch.sim.tile.ordering import Ordering
from stepwatch.sim.tile.program import Program, table
from stepwatch.sim.tile.races import races
from stepwatch.sim.tile.spelling import as_its_author_writes

_MOST_OF_A_KIND = 20


def run_tasks(
    program: Program, machine: Machine, in_global: Footprints, l2: bool, warm: bool
) -> tuple[Lowered, GlobalMemory, Schedule]:
    """`warm`: the cache begins as one such launch leaves it."""
    lowered = lower(program, machine)
    memory = GlobalMemory(program, machine, lowered, in_global, l2 or warm)
    tasks = replace(lowered.tasks, serve=memory.serve)
    if warm:
        schedule(tasks)
        memory.restart()
    return lowered, memory, schedule(tasks)


def simulate(
    program: Program, machine: Machine, l2: bool = False, warm: bool = False
) -> Simulation:
    in_global = footprints(program, GLOBAL)
    lowered, memory, timed = run_tasks(program, machine, in_global, l2, warm)
    problems = _diagnose(program, machine, lowered, timed, in_global)
    sync_events = int(program.column(lambda form: form.is_sync, bool).sum())
    return Simulation(
        name=program.name,
        machine=machine.name,
        clock_ghz=machine.clock_ghz,
        launch_us=machine.launch_us,
        cores=program.cores,
        lanes=machine.lanes,
        timeline=_timeline(program, machine, lowered, timed, memory),
        instructions=len(program) - sync_events,
        sync_events=sync_events,
        traffic=memory.traffic(),
        problems=problems,
        source_of=program.source_of,
        issue_cycles=_issue_cycles(program, machine),
        notes=program.notes,
    )


def _issue_cycles(program: Program, machine: Machine) -> Column:
    """Each unit's scalar pipe hands every instruction and flag on."""
    lanes = program.column(lambda f: machine.lane_of[f.unit, machine.core[f.unit].dispatcher])
    tracks = program.core.astype(np.int64) * len(machine.lanes) + lanes
    counts = np.bincount(tracks, minlength=program.cores * len(machine.lanes))
    return counts * machine.sync.dispatch_cycles


def _diagnose(
    program: Program, machine: Machine, lowered: Lowered, timed: Schedule, in_global: Footprints
) -> list[Problem]:
    found = [faults.overflows(program, machine), faults.illegal_sync(program, machine)]
    if timed.stuck:
        # A missing set pairs later waits with the wrong sets, so other findings would be noise.
        found.insert(0, faults.deadlocks(program, machine, lowered, timed))
    else:
        ordering = Ordering(machine, lowered, timed)
        for space, unit in spaces_used(program):
            accesses = footprints(program, space, unit) if unit else in_global
            found.append(iter(list(races(program, machine, lowered, timed, ordering, accesses))))
            found += [iter(list(faults.unwritten_reads(program, accesses)))] if unit else []
        found.append(faults.misused_flags(program, machine, lowered, ordering))
    return _without_repeats(chain(*found), machine)


def _without_repeats(found: Iterable[tuple[Problem, int]], machine: Machine) -> list[Problem]:
    """A fault in a loop or on every core is one problem."""
    in_unit_names = (f"(?<={re.escape(kind)})\\d" for kind in machine.units)
    numbers = re.compile("|".join([r"\b\d[\d,]*", *in_unit_names]))
    examples: dict[tuple[object, ...], Problem] = {}
    times: Counter[tuple[object, ...]] = Counter()
    for problem, count in found:
        # One line, in a helper say, can have several faults. Only numbers may differ in a repeat.
        key: tuple[object, ...] = (problem.sources, numbers.sub("", problem.message))
        examples.setdefault(key, problem)
        times[key] += count
    problems, of_kind, listed = [], Counter(each.kind for each in examples.values()), Counter[str]()
    for key, problem in examples.items():
        listed[problem.kind] += 1
        ending = f". It happens {times[key]:,} times." if times[key] > 1 else "."
        if listed[problem.kind] == _MOST_OF_A_KIND < of_kind[problem.kind]:
            ending += " More of this kind are not listed."
        if listed[problem.kind] <= _MOST_OF_A_KIND:
            problems.append(
                as_its_author_writes(problem._replace(message=problem.message + ending))
            )
    return problems


def _timeline(
    program: Program, machine: Machine, lowered: Lowered, timed: Schedule, memory: GlobalMemory
) -> Timeline:
    steps = lowered.steps
    names: dict[str, int] = {}
    name = table(names.setdefault(str(form), len(names)) for form in program.forms)
    role = lowered.column([step.role for step in steps], np.int8)
    waits = np.flatnonzero((role == Role.WAIT) & (timed.end >= 0))
    contention = np.zeros(len(role), np.int64)
    contention[memory.tasks] = memory.contention
    extra = {
        "role": role,
        "held_by": timed.held_by,
        "instruction": lowered.row,
        "line": program.source_numbers()[lowered.row],
        "peak": lowered.column([step.cost.peak for step in steps], np.int64),
        "startup": lowered.column([step.cost.startup for step in steps]),
        "contention": contention,
    }
    timeline = Timeline(
        timed.start.astype(np.int64, copy=False),
        timed.end.astype(np.int64, copy=False),
        lowered.tasks.queue.astype(np.int64),
        name[program.form[lowered.row]].astype(np.int64),
        [
            f"core {c} {lane.unit} {lane.pipe}"
            for c in range(program.cores)
            for lane in machine.lanes
        ],
        list(names),
        "cycles",
        np.c_[timed.after[0][waits], waits],
        extra,  # narrower than int64, to save memory
    )
    if not timed.stuck:
        return timeline
    has_run = timed.end >= 0
    timeline = timeline.select(has_run)
    timeline.extra["held_by"] = np.append(np.cumsum(has_run) - 1, -1)[timeline.extra["held_by"]]
    return timeline
