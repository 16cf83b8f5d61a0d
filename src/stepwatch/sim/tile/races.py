"""Finds accesses to the same bytes, one of them a write, that nothing orders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.analysis.scheduler import Schedule
from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import GLOBAL, Machine
from stepwatch.sim.simulation import Problem
from stepwatch.sim.tile.footprints import Footprints
from stepwatch.sim.tile.lowering import Lowered
from stepwatch.sim.tile.ordering import Ordering
from stepwatch.sim.tile.program import Program, ragged_range, table

_MOST_DESCRIBED = 200


class Clashes(NamedTuple):
    """Columns of pairs of accesses, with a cell that both touch."""

    first: Column
    second: Column
    cell: Column


def clashes(
    accesses: Footprints, task: Column, core: Column, atomic_queue: Column, ordering: Ordering
) -> Iterator[Clashes]:
    """`atomic_queue` is -1 for an access that is no atomic write.

    Those may meet each other. So they count as reads against plain writes, and then, a queue at
    a time, as writes against plain reads.
    """
    for access, cell in accesses.shared_cells():
        place = cell if accesses.space == GLOBAL else cell * 4096 + core[access]
        # Any order that keeps to the rules finds a race. Program order finds the one to mend.
        first_by = ordering.across_cores if accesses.space == GLOBAL else [ordering.row_reached]
        order = np.lexsort(
            np.stack([*(by[task[access]] for by in (ordering.rank, *first_by)), place])
        )
        columns = access, cell, place = access[order], cell[order], place[order]
        is_write, queue = accesses.is_write[access], atomic_queue[access]
        yield _with_neighbours(columns, is_write & (queue < 0), task, ordering)
        if (queue >= 0).any():
            is_read_too = np.isin(cell, np.intersect1d(cell[queue >= 0], cell[~is_write]))
            for own in np.unique(queue[is_read_too & (queue >= 0)]):
                kept = is_read_too & ((queue == own) | ~is_write)
                yield _with_neighbours([c[kept] for c in columns], is_write[kept], task, ordering)


def _with_neighbours(
    columns: Sequence[Column], is_write: NDArray[np.bool_], task: Column, ordering: Ordering
) -> Clashes:
    """Order is transitive, so it is enough to check each access against the writes either side."""
    access, cell, place = columns
    writes, reads = np.flatnonzero(is_write), np.flatnonzero(~is_write)
    writes_before: Column = np.cumsum(is_write) - is_write
    followers = np.flatnonzero(writes_before)
    reads = reads[writes_before[reads] < len(writes)]
    first = np.r_[writes[writes_before[followers] - 1], reads]
    second = np.r_[followers, writes[writes_before[reads]]]
    one, other = task[access[first]], task[access[second]]
    clash = (place[first] == place[second]) & (one != other) & ~ordering.holds(one, other)
    return Clashes(access[first[clash]], access[second[clash]], cell[first[clash]])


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
    is_atomic = table((form.atomic for form in program.forms), bool)[program.form[accesses.row]]
    atomic_queue = np.where(is_atomic & accesses.is_write, lowered.tasks.queue[task], -1)
    for first, second, cell in clashes(accesses, task, core, atomic_queue, ordering):
        if not len(first):
            continue
        # Within a unit the author meant program order. Otherwise go by the simulated order, but
        # a read that nothing has written for is meant to follow the write that it races with.
        units = program.unit_numbers(machine)
        one, other = accesses.row[first], accesses.row[second]
        same_unit = units[one] == units[other]
        swap = np.where(
            same_unit, one > other, schedule.start[task[first]] > schedule.start[task[second]]
        )
        apart = np.flatnonzero(~same_unit & (accesses.is_write[first] != accesses.is_write[second]))
        writes_first = accesses.is_write[first[apart]]
        read, write = np.where(
            writes_first, (second[apart], first[apart]), (first[apart], second[apart])
        )
        awaits = _awaits_its_data(accesses, task, ordering, read, write, cell[apart])
        swap[apart[awaits]] = ~writes_first[awaits]
        first, second = np.where(swap, second, first), np.where(swap, first, second)
        rows, example = np.unique(
            np.c_[accesses.row[first], accesses.row[second]], axis=0, return_index=True
        )
        kinds = program.form[rows[:, 0]].astype(np.int64) << 32 | program.form[rows[:, 1]]
        _, chosen, counts = np.unique(kinds, return_index=True, return_counts=True)
        # Those within one pipe come last: they are many, and seldom the ones that bite.
        in_one_pipe = np.equal(*lowered.lane[task[np.array([first, second])[:, example[chosen]]]])
        for i in np.lexsort((-rows[chosen, 0], rows[chosen, 1], in_one_pipe))[:_MOST_DESCRIBED]:
            at = example[chosen[i]]
            yield (
                _describe(program, machine, accesses, first[at], second[at], cell[at]),
                int(counts[i]),
            )


def _awaits_its_data(
    accesses: Footprints,
    task: Column,
    ordering: Ordering,
    read: Column,
    write: Column,
    cell: Column,
) -> NDArray[np.bool_]:
    """Unless a write is certain to come before the read, which is then about to be overwritten."""
    found = np.ones(len(read), bool)
    owner = ragged_range(np.diff(accesses.first_cell))[0]
    for each in np.unique(cell)[:_MOST_DESCRIBED]:
        writes = np.flatnonzero(
            accesses.is_write & np.isin(accesses.footprint, owner[accesses.cells == each])
        )
        earliest, own = writes[ordering.rank[task[writes]].argmin()], np.flatnonzero(cell == each)
        found[own] = (write[own] == earliest) | ~ordering.holds(
            np.full(len(own), task[earliest]), task[read[own]]
        )
    return found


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
        cure = "Give the two cores their own bytes, or synchronise all the cores in between"
        cure += ", or store atomically" if one.op == other.op == "TSTORE" else ""
    elif one.unit != other.unit and other.unit not in machine.peers(one.unit):
        cure = "Give each unit its own bytes, or synchronise the two with a cross flag"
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
