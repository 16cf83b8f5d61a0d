"""Transfers and matrix products."""

from __future__ import annotations

from operator import index
from typing import Any

from stepwatch.sim.tile.language.data import Block, Operand, Tensor, Tile, block_of, part_of
from stepwatch.sim.tile.language.recording import Recording, WrongUnitError, issue
from stepwatch.sim.tile.program import Access, Form

_SUMS = {"i8": "i32"}


def operand(tile: Any) -> Operand:
    if type(tile) is not Tile:
        raise ValueError(f"a Tile is needed here, not {tile!r}")
    return tile.operand


def wrong_unit(recording: Recording, what: str) -> ValueError:
    return WrongUnitError(
        f"{what} cannot run on {recording.unit.name}. A kernel runs on every unit, so put this "
        "under `if is_cube():` or `if is_vector():`"
    )


def pipe_of_kind(recording: Recording, kind: str, op: str) -> str:
    for name in recording.unit.pipes:
        if recording.machine.pipes[name].kind == kind:
            return name
    raise wrong_unit(recording, op)


def move_form(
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
    if target.dtype != source.dtype and source.space != "L0C" and target.space != "BT":
        raise ValueError(f"{op} cannot move {source} to {target}: only a move out of L0C converts")
    reads, writes = (source.access(),), (target.access(),)
    return Form(
        unit.name, op, pipe, shape=target.shape, dtype=target.dtype, reads=reads, writes=writes
    )


def _load(recording: Recording, tile: Operand, *tensor: Any) -> Form:
    return move_form(recording, "TLOAD", tile.block, block_of(*tensor))


def store_form(recording: Recording, target: Block, tile: Block, atomic: bool, relu: bool) -> Form:
    if relu and tile.space != "L0C":
        raise ValueError(f"only a store out of L0C applies a ReLU, and not one of {tile}")
    return move_form(recording, "TSTORE", target, tile)._replace(atomic=atomic)


def _store(recording: Recording, tile: Operand, atomic: bool, relu: bool, *tensor: Any) -> Form:
    return store_form(recording, block_of(*tensor), tile.block, atomic, relu)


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


def TSTORE(dst: Tensor, src: Tile, atomic: bool = False, relu: bool = False) -> None:
    """From UB, or from L0C with a conversion and any ReLU, to global memory. `atomic` adds."""
    flags = bool(atomic), bool(relu)
    _place(issue(_store, operand(src), *flags, _checked(dst).shape, dst.strides, dst.dtype), dst)


def _whole(recording: Recording, target: Operand, source: Operand, transpose: bool) -> Form:
    return move_form(recording, "TMOV", target.block, source.block, transpose)


def TMOV(dst: Tile, src: Tile, transpose: bool = False) -> None:
    """From L1 to L0A, L0B or BT, from L0C to L1, or within UB."""
    issue(_whole, operand(dst), operand(src), transpose)


def _part(
    recording: Recording, target: Operand, source: Operand, row: int, column: int, transpose: bool
) -> Form:
    whole, (rows, columns) = source.block, target.block.shape[:: -1 if transpose else 1]
    if not (0 <= row <= whole.rows - rows and 0 <= column <= whole.columns - columns):
        raise ValueError(f"TEXTRACT of {rows}x{columns} at ({row}, {column}) is outside {whole}")
    part = part_of(whole, (index(row), rows), (index(column), columns))
    return move_form(recording, "TEXTRACT", target.block, part, transpose)


def TEXTRACT(dst: Tile, src: Tile, row: int = 0, column: int = 0, transpose: bool = False) -> None:
    """`TMOV` of the part of `src` that begins at `row` and `column`."""
    issue(_part, operand(dst), operand(src), row, column, transpose)


def fill_form(
    recording: Recording,
    op: str,
    tile: Block,
    reads: tuple[Access, ...],
    writes: tuple[Access, ...],
) -> Form:
    """Vector work in its own buffer. Any other is filled by the pipe that loads it."""
    pipes = [(name, recording.machine.pipes[name]) for name in recording.unit.pipes]
    for route in ((tile.space, tile.space), ("GM", tile.space)):
        for name, pipe in pipes if tile.space in recording.unit.capacity else ():
            if route in pipe.routes:
                cycles = None if writes else 0
                return Form(
                    recording.unit.name,
                    op,
                    name,
                    "",
                    0,
                    cycles,
                    tile.shape,
                    tile.dtype,
                    reads,
                    writes,
                )
    raise wrong_unit(recording, f"{op} on {tile}")


def _pad(recording: Recording, op: str, target: Operand, source: Operand) -> Form:
    whole, part = target.block, source.block
    if part.rows > whole.rows or part.columns > whole.columns or part.dtype != whole.dtype:
        raise ValueError(f"{op} cannot pad {part} out to {whole}")
    if (part.space, part.address) != (whole.space, whole.address):
        return fill_form(recording, op, whole, (part.access(),), (whole.access(),))
    strips = (
        part_of(whole, (0, part.rows), (part.columns, whole.columns - part.columns)),
        part_of(whole, (part.rows, whole.rows - part.rows), (0, whole.columns)),
    )
    return fill_form(
        recording, op, whole, (), tuple(s.access() for s in strips if s.rows * s.columns)
    )


def TFILLPAD(dst: Tile, src: Tile) -> None:
    """Fills `dst` beyond the size of `src`, which is its top left part or else is copied there."""
    issue(_pad, "TFILLPAD", operand(dst), operand(src))


TFILLPAD_INPLACE = TFILLPAD


def product_form(recording: Recording, op: str, *operands: Operand) -> Form:
    pipe = pipe_of_kind(recording, "matrix", op)
    blocks = [each.block for each in operands]
    bias = [blocks.pop()] if op == "TMATMUL_BIAS" else []
    *sums, a, b = blocks
    if any((each.space, each.shape) != ("BT", (1, b.columns)) for each in bias):
        raise ValueError(f"{op} needs a 1x{b.columns} bias in BT, not {bias[0]}")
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
        reads=tuple(each.access() for each in blocks[1:] + bias),
        writes=(sums[0].access(),),
    )


def TMATMUL(c: Tile, a: Tile, b: Tile) -> None:
    """c = a @ b."""
    issue(product_form, "TMATMUL", operand(c), operand(a), operand(b))


def TMATMUL_BIAS(c: Tile, a: Tile, b: Tile, bias: Tile) -> None:
    """c = a @ b + bias, which is one row in BT."""
    issue(product_form, "TMATMUL_BIAS", operand(c), operand(a), operand(b), operand(bias))


def TMATMUL_ACC(c: Tile, *tiles: Tile) -> None:
    """`(c, a, b)` is c += a @ b, and `(c_out, c_in, a, b)` is c_out = c_in + a @ b."""
    if len(tiles) not in (2, 3):
        raise ValueError("TMATMUL_ACC takes (c, a, b) or (c_out, c_in, a, b)")
    c_in, a, b = (c, *tiles)[-3:]
    issue(product_form, "TMATMUL_ACC", operand(c), operand(c_in), operand(a), operand(b))
