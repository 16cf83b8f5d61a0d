"""From the rows that a C++ launch recorded to a Program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.errors import KernelError
from stepwatch.recording.timeline import Column
from stepwatch.sim.cpp.forms import form_of
from stepwatch.sim.cpp.recordings import FIRST_SLOT, SLOT_BYTES, Call, Recorded
from stepwatch.sim.machine import ALL, Machine, Unit
from stepwatch.sim.tile.costs import cost_of
from stepwatch.sim.tile.language.recording import Recording, WrongUnitError
from stepwatch.sim.tile.program import (
    BARRIER,
    LARGEST_ADDRESS,
    SET_CROSS,
    WAIT_CROSS,
    Form,
    Program,
    Region,
    check_form,
    table,
)

_NEAR_NULL, _FIRST_SPARE_SLOT = 1 << 36, 1 << 10
_NULL_NOTE = (
    "some null tensors reach their moves through no __gm__ parameter, so each line's is taken to "
    "be a tensor of its own: races on them, and their reuse in L2, are not seen"
)


class Block(NamedTuple):
    """One call of the kernel."""

    core: int
    unit: Unit
    is_cube: bool
    number: int
    blocks: int
    subblock: int
    subblocks: int


def _forms(
    calls: Sequence[Call], pairs: Column, units: Sequence[Unit], machine: Machine
) -> list[Form | None]:
    """For each pair of a call and a unit.

    A kernel with no macros for the units issues everything everywhere. Each then keeps its own.
    """
    on, found = Recording(machine, 1), list[Form | None]()
    strays: dict[str, WrongUnitError] = {}
    for call, unit in (
        (calls[pair // len(units)], units[pair % len(units)]) for pair in pairs.tolist()
    ):
        on.begin_unit(0, unit)
        try:
            if form := form_of(call, on):
                check_form(form, machine)
                cost_of(form, machine)
        except WrongUnitError as error:
            strays[call.source], form = error, None
        except ValueError as error:
            raise KernelError(f"{call.source}: {error}") from None
        found.append(form)
    for source in sorted(strays.keys() - {form.source for form in found if form}):
        fault = str(strays[source]).partition(". ")[0]
        raise KernelError(f"{source}: {fault}. Put it behind __DAV_CUBE__ or __DAV_VEC__")
    return found


def _kinds_with_no_part(forms: Sequence[Form], machine: Machine) -> set[str]:
    """Without its macros, a kernel for one kind of unit leaves the other only its flags."""
    working = {machine.core[form.unit].kind for form in forms if not form.is_sync}
    theirs = {(f.source, f.op, f.id) for f in forms if machine.core[f.unit].kind in working}
    signalling = {
        machine.core[f.unit].kind
        for f in forms
        if f.op in (SET_CROSS, WAIT_CROSS) and not (f.scope and (f.source, f.op, f.id) in theirs)
    }
    return set(machine.units) - working - signalling if working else set()


def forms_by_row(
    recorded: Recorded, blocks: Sequence[Block], machine: Machine
) -> tuple[list[Form], Column]:
    """The distinct forms, and each row's number among them, or -1 if it does nothing."""
    units = list(machine.core.values())
    unit = table(units.index(each.unit) for each in blocks).repeat(
        np.diff(recorded.ends, prepend=0)
    )
    pair = recorded.call * len(units) + unit
    pairs = np.flatnonzero(np.bincount(pair))
    forms, numbers = _forms(recorded.calls, pairs, units, machine), dict[Form, int]()
    idle = _kinds_with_no_part(list(filter(None, forms)), machine)
    by_pair = np.full(len(recorded.calls) * len(units), -1, np.int32)
    by_pair[pairs] = [
        numbers.setdefault(f, len(numbers)) if f and machine.core[f.unit].kind not in idle else -1
        for f in forms
    ]
    return list(numbers), by_pair[pair]


def _placed(
    recorded: Recorded, forms: list[Form], form: Column
) -> tuple[Column, list[Region], list[str]]:
    """Each row's base, with any that is near null moved to a slot of its line's own."""
    is_moving = table([*(bool(each.global_accesses) for each in forms), False], bool)[form]
    base = np.where(is_moving, recorded.base, 0)
    starts = FIRST_SLOT + SLOT_BYTES // 2 + SLOT_BYTES * np.arange(len(recorded.tensors))
    regions = [
        Region(n, at, SLOT_BYTES // 2)
        for n, at in zip(recorded.tensors, starts.tolist(), strict=True)
    ]
    if is_null := np.flatnonzero(is_moving & (np.abs(base) < _NEAR_NULL)).tolist():
        lines: dict[tuple[str, str], int] = {}
        slot = table((lines.setdefault((f.source, f.op), len(lines)) for f in forms), np.int64)
        base[is_null] += (
            FIRST_SLOT
            + SLOT_BYTES // 2
            + SLOT_BYTES * _FIRST_SPARE_SLOT
            + _NEAR_NULL * slot[form[is_null]]
        )
    if (wild := np.flatnonzero((base < 0) | (base > LARGEST_ADDRESS))).size:
        source = forms[form[wild[0]]].source
        raise KernelError(
            f"{source}: this tensor's address is outside any memory: check its offset"
        )
    return base, regions, [_NULL_NOTE] * bool(is_null)


def program_of(
    name: str, recorded: Recorded, blocks: Sequence[Block], machine: Machine, notes: Sequence[str]
) -> Program:
    forms, form = forms_by_row(recorded, blocks, machine)
    base, regions, more_notes = _placed(recorded, forms, form)
    starts, cores = [0, *recorded.ends], 1 + max(each.core for each in blocks)
    by_unit: dict[tuple[int, str], list[tuple[Column, Column]]] = {}
    for block, start, end in zip(blocks, starts, starts[1:], strict=False):
        own = start + np.flatnonzero(form[start:end] >= 0)
        parts = by_unit.setdefault((block.core, block.unit.name), [])
        if len(own) and parts:  # a block starts on an empty core
            if any(forms[each].scope for each in np.unique(form[own]).tolist()):
                raise KernelError(
                    f"{name} waits for all its {block.blocks} blocks, but only {cores} run at once"
                )
            emptying = Form(block.unit.name, BARRIER, ALL, source=forms[form[own[0]]].source)
            parts.append((table([_number(forms, emptying)]), np.zeros(1, np.int64)))
        parts += [(form[own], base[own])] if len(own) else []
    _stand_in_for_idle_units(by_unit, forms, machine, cores)
    ordered = [
        (core, part)
        for core in range(cores)
        for unit in machine.core
        for part in by_unit.get((core, unit), ())
    ]
    form, base = (
        np.concatenate([np.zeros(0, t), *(part[n] for _, part in ordered)])
        for n, t in enumerate((np.int32, np.int64))
    )
    core = table((c for c, _ in ordered), np.int16).repeat(
        table(len(part[0]) for _, part in ordered)
    )
    return Program(name, cores, forms, form, core, base, regions, notes=[*notes, *more_notes])


def _number(forms: list[Form], form: Form) -> int:
    if form not in forms:
        forms.append(form)
    return forms.index(form)


def _stand_in_for_idle_units(
    by_unit: dict[tuple[int, str], list[tuple[Column, Column]]],
    forms: list[Form],
    machine: Machine,
    cores: int,
) -> None:
    """Units with no block are not waited for, so they are given a launched one's flags."""
    for core, unit in ((c, u) for c in range(cores) for u in machine.core if (c, u) not in by_unit):
        for form, _ in by_unit.get((0, machine.peers(unit, "core")[0]), ()):
            flags = [forms[each]._replace(unit=unit) for each in form.tolist() if forms[each].scope]
            numbers = table(_number(forms, each) for each in flags)
            by_unit[core, unit] = [(numbers, np.zeros(len(numbers), np.int64))]
