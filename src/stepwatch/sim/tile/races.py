"""Finds accesses to the same bytes, one of them a write, that nothing orders."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.scheduler import Schedule
from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import GLOBAL, Machine
from stepwatch.sim.simulation import Problem
from stepwatch.sim.tile.footprints import Footprints
from stepwatch.sim.tile.lowering import Lowered
from stepwatch.sim.tile.ordering import Ordering
from stepwatch.sim.tile.program import Program

_MOST_DESCRIBED = 200


class Clashes(NamedTuple):
    """Columns of pairs of accesses, with a cell that both touch."""

    first: Column
    second: Column
    cell: Column


def clashes(
    accesses: Footprints, task: Column, core: Column, ordering: Ordering
) -> Iterator[Clashes]:
    """Order is transitive, so it is enough to check each access against the writes either side."""
    for access, cell in accesses.shared_cells():
        place = cell if accesses.space == GLOBAL else cell * 4096 + core[access]
        # Any order that keeps to the rules finds a race. Program order finds the one to mend.
        in_program = [] if accesses.space == GLOBAL else [ordering.row_reached[task[access]]]
        order = np.lexsort(np.stack([ordering.rank[task[access]], *in_program, place]))
        access, cell, place = access[order], cell[order], place[order]
        is_write = accesses.is_write[access]
        writes, reads = np.flatnonzero(is_write), np.flatnonzero(~is_write)
        writes_before: Column = np.cumsum(is_write) - is_write
        followers = np.flatnonzero(writes_before)
        reads = reads[writes_before[reads] < len(writes)]
        first = np.r_[writes[writes_before[followers] - 1], reads]
        second = np.r_[followers, writes[writes_before[reads]]]
        one, other = task[access[first]], task[access[second]]
        clash = (place[first] == place[second]) & (one != other) & ~ordering.holds(one, other)
        yield Clashes(access[first[clash]], access[second[clash]], cell[first[clash]])


def races(
    program: Program,
    machine: Machine,
    lowered: Lowered,
    schedule: Schedule,
    ordering: Ordering,
    accesses: Footprints,
) -> Iterator[tuple[Problem, int]]:
    """Each with how often it happens. One pair of forms gives one."""
    task, core = lowered.task_of_row(len(program))[accesses.row], program.core[accesses.row]
    for first, second, cell in clashes(accesses, task, core, ordering):
        if not len(first):
            continue
        # Within a unit the author meant program order. Otherwise go by the simulated order.
        units = program.unit_numbers(machine)
        one, other = accesses.row[first], accesses.row[second]
        same_unit = units[one] == units[other]
        swap = np.where(
            same_unit, one > other, schedule.start[task[first]] > schedule.start[task[second]]
        )
        first, second = np.where(swap, second, first), np.where(swap, first, second)
        rows, example = np.unique(
            np.c_[accesses.row[first], accesses.row[second]], axis=0, return_index=True
        )
        kinds = program.form[rows[:, 0]].astype(np.int64) << 32 | program.form[rows[:, 1]]
        _, chosen, counts = np.unique(kinds, return_index=True, return_counts=True)
        for i in np.lexsort((-rows[chosen, 0], rows[chosen, 1]))[:_MOST_DESCRIBED]:
            at = example[chosen[i]]
            yield (
                _describe(program, machine, accesses, first[at], second[at], cell[at]),
                int(counts[i]),
            )


def _bytes(program: Program, accesses: Footprints, pair: tuple[int, int], cell: int) -> str:
    one, other = map(accesses.access, pair)
    start, end = max(one.offset, other.offset), min(one.end, other.end)
    is_strided = one.rows > 1 or other.rows > 1
    start, name = int(accesses.cell_start[cell]) if is_strided else start, accesses.space
    for region in program.regions if name == GLOBAL else ():
        if region.start <= start < region.start + region.size:
            name, start, end = f"{region.name} in GM", start - region.start, end - region.start
            break
    return f"{name}, from byte {start:,}" if is_strided else f"{name}, bytes {start:,} to {end:,}"


def _describe(
    program: Program, machine: Machine, accesses: Footprints, first: int, second: int, cell: int
) -> Problem:
    rows = [int(accesses.row[each]) for each in (first, second)]
    one, other = map(program.form_at, rows)
    sources = tuple(map(program.source_of, rows))
    sides = [
        f"{form.op} at {source} ({program.place_of(row)} {form.pipe}) "
        f"{'writes' if accesses.is_write[access] else 'reads'}"
        for form, source, row, access in zip(
            (one, other), sources, rows, (first, second), strict=True
        )
    ]
    if program.core[rows[0]] != program.core[rows[1]]:
        cure = "No flag orders two cores: give each its own bytes"
    elif one.unit != other.unit and other.unit not in machine.peers(one.unit):
        cure = "Give each unit its own bytes, or pass cross flags through the other kind of unit"
    elif one.unit != other.unit:
        cure = (
            f"Missing: set_cross({one.pipe}, id) on {one.unit} after the first, and "
            f"wait_cross(id) on {other.unit} before the second"
        )
    elif one.pipe == other.pipe:
        cure = f"Missing: barrier({one.pipe}) between them"
    else:
        flag = f"flag({one.pipe}, {other.pipe}, id)"
        cure = f"Missing: set_{flag} after the first, and wait_{flag} before the second"
    place = _bytes(program, accesses, (first, second), cell)
    message = f"{sides[0]} {place}, and {sides[1]} there too, with nothing to order them. {cure}"
    return Problem("race", message, sources)
