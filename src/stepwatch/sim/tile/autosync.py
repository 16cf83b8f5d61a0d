"""Inserts the flags and barriers that a unit's data dependencies need."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from stepwatch.sim.machine import ALL, Machine, Unit
from stepwatch.sim.tile.footprints import footprints, spaces_used
from stepwatch.sim.tile.program import BARRIER, SET_FLAG, WAIT_FLAG, Form, Program

_BEFORE, _ITSELF, _AFTER = 0, 1, 2
Insertion = tuple[int, int, Form]  # a row, on which side of it, and what


def with_sync(program: Program, machine: Machine) -> Program:
    """The kernel's own flags stay, and their ids are left alone. Cross flags are never added."""
    unit = program.unit_numbers(machine)
    needs = _dependencies(program, unit.tolist())
    inserted: list[Insertion] = []
    for first, last in pairwise(np.flatnonzero(np.diff(unit, prepend=-1, append=-1)).tolist()):
        planner = _Planner(program, machine, machine.core[program.form_at(first).unit], inserted)
        for row, form in enumerate(program.form[first:last].tolist(), first):
            planner.visit(row, program.forms[form], needs.get(row, {}))
    added = dict.fromkeys(form for _, _, form in inserted)
    numbers = {form: number for number, form in enumerate(added, len(program.forms))}
    beside, side, new = (
        np.array([(*at, numbers[f]) for *at, f in inserted], np.int64).reshape(-1, 3).T
    )
    rows = np.r_[np.arange(len(program)), beside]
    order = np.lexsort((np.r_[np.full(len(program), _ITSELF), side], rows))
    return replace(
        program.select(rows[order]),
        forms=[*program.forms, *added],
        form=np.r_[program.form, new][order].astype(np.int32),
    )


def _dependencies(program: Program, unit: list[int]) -> dict[int, dict[str, int]]:
    """For each row, the latest row on each pipe of its unit that it clashes with."""
    needs: defaultdict[int, dict[str, int]] = defaultdict(dict)
    pipes = [program.forms[form].pipe for form in program.form.tolist()]
    for space in spaces_used(program):
        accesses = footprints(program, *space)
        for access, cells in accesses.shared_cells():
            writer: dict[tuple[int, int], int] = {}
            readers: defaultdict[tuple[int, int], dict[str, int]] = defaultdict(dict)
            # An instruction's write comes first, or its own read would hide the one before it.
            order = np.lexsort((~accesses.is_write[access], accesses.row[access]))
            columns = (accesses.row[access[order]], accesses.is_write[access[order]], cells[order])
            for row, is_write, cell in zip(*(column.tolist() for column in columns), strict=True):
                place = (unit[row], cell)
                earlier = [writer.get(place, row)]
                if is_write:
                    earlier += readers.pop(place, {}).values()
                    writer[place] = row
                else:
                    readers[place][pipes[row]] = row
                for other in earlier:
                    if other != row and other > needs[row].get(pipes[other], -1):
                        needs[row][pipes[other]] = other
    return needs


class _Planner:
    """Follows one unit, knowing for each pipe the latest row of every other that it is behind."""

    def __init__(
        self, program: Program, machine: Machine, unit: Unit, out: list[Insertion]
    ) -> None:
        self._unit, self._out = unit, out
        self._needs_barriers = {p for p in unit.pipes if machine.pipes[p].needs_barriers}
        taken = {(f.pipe, f.to, f.id) for f in program.forms if f.unit == unit.name and f.to}
        ids = range(machine.sync.flag_ids)
        # For each flag that may be used, the row before which it was last waited for.
        self._last_wait = {
            (one, other): {id: -1 for id in ids if (one, other, id) not in taken}
            for one in unit.pipes
            for other in unit.pipes
        }
        self._behind = {pipe: dict.fromkeys(unit.pipes, -1) for pipe in unit.pipes}
        self._behind_at: dict[int, dict[str, int]] = {}

    def visit(self, row: int, form: Form, needs: dict[str, int]) -> None:
        if form.op == BARRIER:
            self._barrier(row, form.pipe)
        if form.is_sync:
            return
        pipe = form.pipe
        # The latest first, since a flag from it may cover the others.
        for other, producer in sorted(needs.items(), key=lambda need: (need[0] == pipe, -need[1])):
            if self._behind[pipe][other] >= producer or other == self._unit.dispatcher:
                continue
            if other != pipe and self._flag(producer, other, row, form):
                continue
            if other != pipe or pipe in self._needs_barriers:
                drained = pipe if other == pipe else ALL
                self._out.append(
                    (row, _BEFORE, Form(form.unit, BARRIER, drained, source=form.source))
                )
                self._barrier(row, drained)
        self._behind_at[row] = self._behind[pipe]

    def _barrier(self, row: int, pipe: str) -> None:
        if pipe == ALL:
            self._behind = {each: dict.fromkeys(self._behind, row - 1) for each in self._behind}
        else:
            self._behind[pipe] = self._behind[pipe] | {pipe: row - 1}

    def _flag(self, producer: int, setter: str, row: int, form: Form) -> bool:
        """False if every id may still be set when the producer ends."""
        known, last_wait = self._behind_at[producer], self._last_wait[setter, form.pipe]
        id = next((id for id, wait in last_wait.items() if wait <= known[form.pipe]), None)
        if id is None:
            return False
        last_wait[id] = row
        flag = Form(form.unit, SET_FLAG, setter, form.pipe, id, source=form.source)
        self._out += [(producer, _AFTER, flag), (row, _BEFORE, flag._replace(op=WAIT_FLAG))]
        learnt, behind = known | {setter: producer}, self._behind[form.pipe]
        self._behind[form.pipe] = {pipe: max(behind[pipe], learnt[pipe]) for pipe in behind}
        return True
