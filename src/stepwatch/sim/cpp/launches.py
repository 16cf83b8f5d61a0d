"""Records one C++ launch, more than once where that shows what a single run cannot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.errors import BadArgumentError, KernelError
from stepwatch.sim.cpp.programs import Block, forms_by_row, program_of
from stepwatch.sim.cpp.recordings import Recorded, users_line
from stepwatch.sim.machine import Machine
from stepwatch.sim.tile.language.unknown import ASSUMED, steering_note
from stepwatch.sim.tile.program import MOST_INSTRUCTIONS, Program
from stepwatch.words import counted

_OTHER_VALUES, _EVERY_NULL = (0, 100), "*"
_SILENCE_MS, _SILENCE_IN_A_TRIAL_MS, MOST_BLOCKS = 2_000, 300, 1 << 16


class Order(NamedTuple):
    """What runtime/recorder.cpp is told."""

    blocks: Sequence[Block]
    named_nulls: Collection[str] = ()
    unknown_value: int = ASSUMED
    most_rows: int = MOST_INSTRUCTIONS
    silence_ms: int = _SILENCE_MS


def _on_whole_cores(machine: Machine, count: int) -> list[Block]:
    def is_cube(pipes: Sequence[str]) -> bool:
        return any(machine.pipes[pipe].kind == "matrix" for pipe in pipes)

    return [
        Block(
            n % machine.cores, u, is_cube(u.pipes), n, count, u.number, machine.units[u.kind].count
        )
        for n in range(count)
        for u in machine.core.values()
    ]


def _on_vector_units(machine: Machine, count: int) -> list[Block]:
    """Each is a block of its own. They fill the cores' first units first."""
    units = [each.unit for each in _on_whole_cores(machine, 1) if not each.is_cube]
    cores = machine.cores
    return [
        Block(n % cores, units[n // cores % len(units)], False, n, count, 0, 1)
        for n in range(count)
    ]


class Launch:
    def __init__(
        self, name: str, machine: Machine, record: Callable[[Order], Recorded], program: str
    ) -> None:
        """`program` is the file that is running."""
        self._name, self._machine, self._record, self._program = name, machine, record, program

    def program(self, count: int) -> Program:
        if not 0 < count <= MOST_BLOCKS:
            raise BadArgumentError(
                f"{self._name} needs from 1 to {MOST_BLOCKS:,} blocks, not {count:,}"
            )
        order, recorded = self._with_nulls_named(Order(_on_whole_cores(self._machine, count)))
        notes = []
        if self._is_for_vector_units_alone(order, recorded):
            order = order._replace(blocks=_on_vector_units(self._machine, count))
            recorded = self._whole(self._record(order))
            units = sum(not b.is_cube for b in _on_whole_cores(self._machine, self._machine.cores))
            notes.append(
                f"{self._name} has no work for the cube units and never asks get_subblockid(), so "
                "each block is one vector unit, as in a build for those alone. "
                f"{units} blocks fill the chip"
            )
        if recorded.inner_grid not in (None, count):
            notes.append(
                f"{self._name} runs on its launch's {counted(count, 'block')}, and not on the "
                f"{recorded.inner_grid} of the <<<...>>> inside it"
            )
        notes += [*self._scalar_accesses(recorded), *self._steering(order, recorded)]
        program = program_of(self._name, recorded, order.blocks, self._machine, notes)
        if not len(program):
            hints = "".join(f". Note that {each}" for each in notes)
            raise KernelError(f"{self._name} issued nothing: check its arguments{hints}")
        return program

    def _whole(self, recorded: Recorded) -> Recorded:
        if not recorded.failure:
            return recorded
        message, frames = recorded.failure
        place = users_line(frames, self._program) or (self._name if ":" not in message else "")
        reads = "".join(f". Note that {each}" for each in self._scalar_accesses(recorded))
        raise KernelError(f"{place}{': ' * bool(place)}{message}{reads}")

    def _with_nulls_named(self, order: Order) -> tuple[Order, Recorded]:
        """Each null tensor gets addresses of its own, unless that changes what the kernel does."""
        as_given = self._record(order)
        if not as_given.nulls:
            return order, self._whole(as_given)
        named = order._replace(named_nulls=[_EVERY_NULL])
        if (recorded := self._record(named)).is_like(as_given) or as_given.failure:
            return named, self._whole(recorded)
        trial = self._trial(order, as_given)
        harmless = [
            n
            for n in as_given.nulls
            if self._record(trial._replace(named_nulls=[n])).is_like(as_given)
        ]
        named = order._replace(named_nulls=harmless)
        return (
            (named, recorded)
            if (recorded := self._record(named)).is_like(as_given)
            else (order, as_given)
        )

    @staticmethod
    def _trial(order: Order, usual: Recorded) -> Order:
        """One that is only to be compared may stop as soon as it is longer."""
        return order._replace(most_rows=len(usual.call), silence_ms=_SILENCE_IN_A_TRIAL_MS)

    def _is_for_vector_units_alone(self, order: Order, recorded: Recorded) -> bool:
        asked = [
            is_asked
            for is_asked, b in zip(recorded.asked_subblock, order.blocks, strict=True)
            if not b.is_cube
        ]
        if any(asked) or not asked:
            return False
        forms = forms_by_row(recorded, order.blocks, self._machine)[0]
        cubes = {each.unit.name for each in order.blocks if each.is_cube}
        return bool(forms) and not any(form.unit in cubes for form in forms)

    def _scalar_accesses(self, recorded: Recorded) -> list[str]:
        notes = []
        for slot, frames in recorded.touched.items():
            name = recorded.tensors[slot] if slot < len(recorded.tensors) else "a tensor"
            line = users_line(frames, self._program) or self._name
            notes.append(
                f"scalar code reads or writes {name} at {line}. That is not timed or checked for "
                "races, and it reads zeros unless the pointer is set to null or to values"
            )
        return notes

    def _steering(self, order: Order, recorded: Recorded) -> list[str]:
        """The kernel is run with other values for what it reads from tiles."""
        is_a_read = np.array([each.op == "GetValue" for each in recorded.calls], bool)
        for value in _OTHER_VALUES if is_a_read.any() else ():
            other = self._record(self._trial(order, recorded)._replace(unknown_value=value))
            if other.is_like(recorded) and np.array_equal(other.base, recorded.base):
                continue
            reads, shared = (
                np.flatnonzero(is_a_read[recorded.call]),
                min(len(other.call), len(recorded.call)),
            )
            differs = (other.call[:shared] != recorded.call[:shared]) | (
                other.base[:shared] != recorded.base[:shared]
            )
            last = reads[max(0, int(reads.searchsorted(np.append(differs, True).argmax())) - 1)]
            return [steering_note(recorded.calls[recorded.call[last]].source)]
        return []
