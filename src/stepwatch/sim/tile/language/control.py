"""Flags, barriers, scalar work, and where a kernel is running."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwatch.sim.tile.language.data import Operand, Tile
from stepwatch.sim.tile.language.moves import operand, wrong_unit
from stepwatch.sim.tile.language.recording import Recording, current, issue
from stepwatch.sim.tile.program import BARRIER, SET_CROSS, SET_FLAG, WAIT_CROSS, WAIT_FLAG, Form

_LARGEST = 1 << 31


def _whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= value < _LARGEST:
        raise ValueError(f"{name} must be a whole number of a sensible size, not {value!r}")
    return int(value)


def sync_form(recording: Recording, op: str, pipe: str, to: str, id: int, scope: str = "") -> Form:
    form = Form(
        recording.unit.name, op, pipe, to, _whole("a flag's id", id, -_LARGEST), scope=scope
    )
    if any(
        each in recording.machine.pipes and each not in recording.unit.pipes for each in (pipe, to)
    ):
        raise wrong_unit(recording, str(form))
    return form


def set_flag(from_pipe: str, to_pipe: str, id: int = 0) -> None:
    """Fires once the earlier work on `from_pipe` is done."""
    issue(sync_form, SET_FLAG, from_pipe, to_pipe, id)


def wait_flag(from_pipe: str, to_pipe: str, id: int = 0) -> None:
    """Holds `to_pipe` until that flag fires, and clears it."""
    issue(sync_form, WAIT_FLAG, from_pipe, to_pipe, id)


def barrier(pipe: str) -> None:
    """Orders one pipe's accesses or, with ALL, holds dispatch until the unit's pipes are empty."""
    issue(sync_form, BARRIER, pipe, "", 0)


def set_cross(pipe: str, id: int = 0, scope: str = "") -> None:
    """Once the earlier work on `pipe` is done, signals the core's units of the other kind.

    With the scope "core" or "chip", it signals the units of its own kind there instead.
    """
    issue(sync_form, SET_CROSS, pipe, "", id, scope)


def wait_cross(id: int = 0, scope: str = "") -> None:
    """Holds dispatch until each unit that `set_cross` would signal has set this flag."""
    issue(sync_form, WAIT_CROSS, "", "", id, scope)


def _scalar(
    recording: Recording, cycles: int, reads: tuple[Operand, ...], writes: tuple[Operand, ...]
) -> Form:
    return Form(
        recording.unit.name,
        "SCALAR",
        recording.unit.dispatcher,
        cycles=_whole("cycles", cycles, 0),
        reads=tuple(each.block.access() for each in reads),
        writes=tuple(each.block.access() for each in writes),
    )


def scalar(cycles: int, reads: Sequence[Tile] = (), writes: Sequence[Tile] = ()) -> None:
    """Work on the scalar pipe, which holds dispatch up. Python's own arithmetic is free."""
    issue(_scalar, cycles, tuple(map(operand, reads)), tuple(map(operand, writes)))


def get_block_idx() -> int:
    """This core's number."""
    return current().core


def get_block_num() -> int:
    """The cores in this launch."""
    return current().cores


def get_subblockid() -> int:
    """0 or 1 on a vector unit, and 0 on the cube unit."""
    return current().unit.number


def get_subblockdim() -> int:
    """The core's units of this kind."""
    recording = current()
    return recording.machine.units[recording.unit.kind].count


def _has_pipe(kind: str) -> bool:
    recording = current()
    return any(recording.machine.pipes[pipe].kind == kind for pipe in recording.unit.pipes)


def is_cube() -> bool:
    return _has_pipe("matrix")


def is_vector() -> bool:
    return _has_pipe("vector")
