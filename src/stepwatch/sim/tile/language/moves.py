"""Transfers and matrix products."""

from __future__ import annotations

from operator import index
from typing import Any

from stepwatch.sim.tile.language.data import Block, Operand, Tensor, Tile, block_of, part_of
from stepwatch.sim.tile.language.recording import Recording, issue
from stepwatch.sim.tile.program import Form

_SUMS = {"i8": "i32"}


def operand(tile: Any) -> Operand:
    if type(tile) is not Tile:
        raise ValueError(f"a Tile is needed here, not {tile!r}")
    return tile.operand


def wrong_unit(recording: Recording, what: str) -> ValueError:
    return ValueError(
        f"{what} cannot run on {recording.unit.name}. A kernel runs on every unit, so put this "
        "under `if is_cube():` or `if is_vector():`"
    )


def pipe_of_kind(recording: Recording, kind: str, op: str) -> str:
    for name in recording.unit.pipes:
        if recording.machine.pipes[name].kind == kind:
            return name
    raise wrong_unit(recording, op)


def _move(
    recording: Recording, op: str, target: Block, source: Block, transpose: bool = False
) -> Form:
    unit, pipes, route = recording.unit, recording.machine.pipes, (source.space, target.space)
    what = f"{op} from {source.space} to {target.space}"
    carriers = [name for name, pipe in pipes.items() if route in pipe.routes]
    if not carriers:
        routes = ", ".join(f"{a} to {b}" for pipe in pipes.values() for a, b in pipe.routes)
        raise ValueError(f"no pipe does {what}: the routes are {routes}")
    pipe = next((name for name in carriers if name in unit.pipes), None)
    if pipe is None or not set(route) <= {"GM", *unit.capacity}:
        raise wrong_unit(recording, what)
    if target.shape != source.shape[:: -1 if transpose else 1]:
        raise ValueError(
            f"{op} cannot move {source} to {target}: the shapes differ. Slice the larger"
        )
    if target.dtype != source.dtype and source.space != "L0C":
        raise ValueError(f"{op} cannot move {source} to {target}: only a move out of L0C converts")
    reads, writes = (source.access(),), (target.access(),)
    return Form(
        unit.name, op, pipe, shape=target.shape, dtype=target.dtype, reads=reads, writes=writes
    )


def _load(recording: Recording, tile: Operand, *tensor: Any) -> Form:
    return _move(recording, "TLOAD", tile.block, block_of(*tensor))


def _store(recording: Recording, tile: Operand, *tensor: Any) -> Form:
    return _move(recording, "TSTORE", block_of(*tensor), tile.block)


def _checked(tensor: Any) -> Tensor:
    if type(tensor) is not Tensor:
        raise ValueError(f"a Tensor is needed here, not {tensor!r}")
    return tensor


def _place(recording: Recording, tensor: Tensor) -> None:
    address = recording.addresses.get(tensor.storage)
    address = recording.place(tensor.storage) if address is None else address
    recording.bases.append(address + tensor.offset)


def TLOAD(dst: Tile, src: Tensor) -> None:
    """From global memory to L1 or UB."""
    _place(issue(_load, operand(dst), _checked(src).shape, src.strides, src.dtype), src)


def TSTORE(dst: Tensor, src: Tile) -> None:
    """From UB, or from L0C with a conversion, to global memory."""
    _place(issue(_store, operand(src), _checked(dst).shape, dst.strides, dst.dtype), dst)


def _whole(recording: Recording, target: Operand, source: Operand, transpose: bool) -> Form:
    return _move(recording, "TMOV", target.block, source.block, transpose)


def TMOV(dst: Tile, src: Tile, transpose: bool = False) -> None:
    """From L1 to L0A or L0B, from L0C to L1, or within UB."""
    issue(_whole, operand(dst), operand(src), transpose)


def _part(
    recording: Recording, target: Operand, source: Operand, row: int, column: int, transpose: bool
) -> Form:
    whole, (rows, columns) = source.block, target.block.shape[:: -1 if transpose else 1]
    if not (0 <= row <= whole.rows - rows and 0 <= column <= whole.columns - columns):
        raise ValueError(f"TEXTRACT of {rows}x{columns} at ({row}, {column}) is outside {whole}")
    part = part_of(whole, (index(row), rows), (index(column), columns))
    return _move(recording, "TEXTRACT", target.block, part, transpose)


def TEXTRACT(dst: Tile, src: Tile, row: int = 0, column: int = 0, transpose: bool = False) -> None:
    """`TMOV` of the part of `src` that begins at `row` and `column`."""
    issue(_part, operand(dst), operand(src), row, column, transpose)


def _product(recording: Recording, op: str, *operands: Operand) -> Form:
    pipe = pipe_of_kind(recording, "matrix", op)
    *sums, a, b = blocks = [each.block for each in operands]
    if [each.space for each in blocks] != ["L0C"] * len(sums) + ["L0A", "L0B"]:
        found = ", ".join(each.space for each in blocks)
        raise ValueError(f"{op} takes tiles in L0C, L0A and L0B, in that order, not in {found}")
    for c in sums:
        if a.columns != b.rows or c.shape != (a.rows, b.columns):
            raise ValueError(f"{op}: {a} times {b} does not give {c}")
        if a.dtype != b.dtype or c.dtype != _SUMS.get(a.dtype, "f32"):
            wanted = _SUMS.get(a.dtype, "f32")
            raise ValueError(f"{op} multiplies two {a.dtype} tiles into {wanted}, not {b} into {c}")
    return Form(
        recording.unit.name,
        op,
        pipe,
        shape=(a.rows, b.columns, a.columns),
        dtype=a.dtype,
        reads=tuple(each.access() for each in blocks[1:]),
        writes=(sums[0].access(),),
    )


def TMATMUL(c: Tile, a: Tile, b: Tile) -> None:
    """c = a @ b."""
    issue(_product, "TMATMUL", operand(c), operand(a), operand(b))


def TMATMUL_ACC(c: Tile, *tiles: Tile) -> None:
    """`(c, a, b)` is c += a @ b, and `(c_out, c_in, a, b)` is c_out = c_in + a @ b."""
    if len(tiles) not in (2, 3):
        raise ValueError("TMATMUL_ACC takes (c, a, b) or (c_out, c_in, a, b)")
    c_in, a, b = (c, *tiles)[-3:]
    issue(_product, "TMATMUL_ACC", operand(c), operand(c_in), operand(a), operand(b))
