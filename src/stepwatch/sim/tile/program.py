"""What a kernel or a stream comes down to: a few distinct forms, and a long list of their uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import ALL, ALL_CORES, GLOBAL, SAME_CORE, Machine

SET_FLAG, WAIT_FLAG, BARRIER = "set_flag", "wait_flag", "barrier"
SET_CROSS, WAIT_CROSS = "set_cross", "wait_cross"
SYNC_OPS = (SET_FLAG, WAIT_FLAG, BARRIER, SET_CROSS, WAIT_CROSS)
MOST_INSTRUCTIONS = 20_000_000
LARGEST_ADDRESS = 1 << 48


class Access(NamedTuple):
    """`rows` runs of `size` bytes, `pitch` apart."""

    space: str
    offset: int
    size: int
    rows: int = 1
    pitch: int = 0

    @property
    def end(self) -> int:
        return self.offset + (self.rows - 1) * self.pitch + self.size


class Form(NamedTuple):
    """An instruction or a sync event. Its offsets in global memory count from each use's base."""

    unit: str
    op: str
    pipe: str  # a flag's is the one that sets it
    to: str = ""
    id: int = 0
    cycles: int | None = None
    shape: tuple[int, ...] = ()
    dtype: str = ""
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()
    source: str = ""
    scope: str = ""  # a cross flag's, unless it is for the other kind of unit
    atomic: bool = False  # its writes add to what is there

    @property
    def is_sync(self) -> bool:
        return self.op in SYNC_OPS

    @property
    def global_accesses(self) -> list[Access]:
        return [each for each in self.reads + self.writes if each.space == GLOBAL]

    def __str__(self) -> str:
        scope = f", {self.scope!r}" if self.scope else ""
        arguments = {
            SET_FLAG: f"({self.pipe}, {self.to}, {self.id})",
            WAIT_FLAG: f"({self.pipe}, {self.to}, {self.id})",
            BARRIER: f"({self.pipe})",
            SET_CROSS: f"({self.pipe}, {self.id}{scope})",
            WAIT_CROSS: f"({self.id}{scope})",
        }
        return self.op + arguments.get(self.op, "")


class Region(NamedTuple):
    """A tensor's place in global memory."""

    name: str
    start: int
    size: int


@dataclass(frozen=True)
class Program:
    """One row an instruction, by core and then by unit, each unit's in program order."""

    name: str
    cores: int
    forms: Sequence[Form]
    form: Column
    core: Column
    base: Column
    regions: Sequence[Region] = ()
    file: str = ""  # a stream's, and then `line` gives each row's
    line: Column | None = None
    notes: Sequence[str] = ()  # what had to be assumed

    def __len__(self) -> int:
        return len(self.form)

    def column(self, value: Callable[[Form], int], dtype: Any = np.int32) -> Column:
        """A value for every row, worked out once for each form."""
        return table(map(value, self.forms), dtype)[self.form]

    def unit_numbers(self, machine: Machine) -> Column:
        """For every row, a number for its unit that rises by core and then by unit."""
        names = list(machine.core)
        in_core = self.column(lambda form: names.index(form.unit))
        return self.core.astype(np.int64) * len(names) + in_core

    @cached_property
    def first_uses(self) -> dict[int, int]:
        """The first row of each form that has one."""
        forms, rows = np.unique(self.form, return_index=True)
        return dict(zip(forms.tolist(), rows.tolist(), strict=True))

    def select(self, rows: NDArray[Any]) -> Program:
        line = None if self.line is None else self.line[rows]
        return replace(
            self, form=self.form[rows], core=self.core[rows], base=self.base[rows], line=line
        )

    def form_at(self, row: int) -> Form:
        return self.forms[int(self.form[row])]

    def source_of(self, row: int) -> str:
        """A stream that was saved from a kernel still points at the kernel."""
        return (
            self.form_at(row).source or f"{self.file}:{0 if self.line is None else self.line[row]}"
        )

    def source_numbers(self) -> Column:
        """The same number for rows with the same `source_of` and instruction."""
        numbers: dict[tuple[str, str], int] = {}
        named = self.column(
            lambda f: numbers.setdefault((f.source, f.op), 1 + len(numbers)) if f.source else 0
        )
        return named if self.line is None else np.where(named, -named, self.line)

    def place_of(self, row: int) -> str:
        unit = self.form_at(row).unit
        return f"core {self.core[row]} {unit}" if self.cores > 1 else unit


def table(values: Iterable[int], dtype: Any = np.int32) -> Column:
    return np.array(list(values), dtype)


def ragged_range(counts: Column) -> tuple[Column, Column]:
    """For each i, `counts[i]` rows of (i, 0), (i, 1) and so on, as two columns."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def check_form(form: Form, machine: Machine) -> None:
    """Raises a ValueError if its unit lacks something that it names."""
    if form.unit not in machine.core:
        raise ValueError(
            f"unknown unit {form.unit!r}: {machine.name} has {', '.join(machine.core)}"
        )
    unit = machine.core[form.unit]
    pipes = [form.pipe, form.to] if form.op in (SET_FLAG, WAIT_FLAG) else [form.pipe]
    for pipe in [] if form.op == WAIT_CROSS or (form.op, form.pipe) == (BARRIER, ALL) else pipes:
        if pipe not in unit.pipes:
            raise ValueError(f"{unit.name} has no pipe {pipe!r}: it has {', '.join(unit.pipes)}")
    if form.scope not in ("", SAME_CORE, ALL_CORES):
        raise ValueError(f"a scope is {SAME_CORE!r} or {ALL_CORES!r}, not {form.scope!r}")
    if form.op in (SET_CROSS, WAIT_CROSS) and not machine.peers(form.unit, form.scope):
        raise ValueError(f"{machine.name} has only one kind of unit, so it has no cross flags")
    for access in form.reads + form.writes:
        if access.space != GLOBAL and access.space not in unit.capacity:
            spaces = ", ".join([GLOBAL, *unit.capacity])
            raise ValueError(f"{unit.name} has no space {access.space!r}: it has {spaces}")
