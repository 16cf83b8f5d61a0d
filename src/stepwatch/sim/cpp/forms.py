"""From a C++ call to a Form. The Python language checks it, and the operands' layouts place it."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from stepwatch.sim.cpp.operands import Shape, Tensor, Tile, operands_of
from stepwatch.sim.cpp.recordings import Call
from stepwatch.sim.machine import ALL, ALL_CORES, ITEM_BYTES, SAME_CORE
from stepwatch.sim.tile.language.control import sync_form
from stepwatch.sim.tile.language.data import Operand, aligned, scalar_access
from stepwatch.sim.tile.language.moves import (
    fill_form,
    move_form,
    product_form,
    store_form,
    wrong_unit,
)
from stepwatch.sim.tile.language.recording import Recording
from stepwatch.sim.tile.language.vector import LAYOUTS, gather_form, vector_form
from stepwatch.sim.tile.program import (
    BARRIER,
    SET_CROSS,
    SET_FLAG,
    WAIT_CROSS,
    WAIT_FLAG,
    Access,
    Form,
)

_PIPES = ("SCALAR", "VEC", "CUBE", "MTE1", "MTE2", "MTE3", ALL, "FIXP")  # as in builtins.hpp
_SCOPES = (ALL_CORES, SAME_CORE, "")
_TAKES_ONE_IN = (1, 2, 2, 4, 4, 4, 4, 1)  # by MaskPattern


def _pipe(number: int) -> str:
    if not 0 <= number < len(_PIPES):
        raise ValueError(f"there is no pipe {number}")
    return _PIPES[number]


def _flag(on: Recording, op: str, *numbers: int) -> Form | None:
    """One with a pipe that this unit lacks orders nothing: shared helpers issue those."""
    *pipes, id = numbers if op != BARRIER else (*numbers, 0)
    names = [*map(_pipe, pipes), ""]
    if any(name in on.machine.pipes and name not in on.unit.pipes for name in names):
        return None
    return sync_form(on, op, names[0], names[1], id)


def _cross(on: Recording, op: str, *numbers: int) -> Form:
    *pipes, mode, id = numbers
    if mode >= len(_SCOPES):
        raise ValueError(f"a cross flag's mode is 0, 1 or 2, not {mode}")
    pipe = next((p if p in on.unit.pipes else on.unit.dispatcher for p in map(_pipe, pipes)), "")
    return sync_form(on, op, pipe, "", id, _SCOPES[mode])


def _transferred(tile: Tile, tensor: Tensor) -> tuple[Shape, Shape]:
    """The parts of each. A row may stand for a column, or for a whole tile."""
    shape = min(tile.valid[0], tensor.matrix[0]), min(tile.valid[1], tensor.matrix[1])
    count = min(prod(tile.valid), prod(tensor.matrix))
    if prod(shape) == count or (tensor.matrix[0] > 1 and tile.valid[0] > 1):
        return shape, shape

    def part(whole: Shape) -> Shape:
        return -(-count // whole[1]), min(count, whole[1])

    return part(tile.valid), part(tensor.matrix)


def _as_its_tile(tensor: Tensor, tile: Tile) -> Tensor:
    """Only a move out of L0C converts. Any other copies bytes, under whatever name."""
    is_a_copy = tile.space != "L0C" and ITEM_BYTES[tensor.dtype] == ITEM_BYTES[tile.dtype]
    return tensor._replace(dtype=tile.dtype) if is_a_copy else tensor


def _load(on: Recording, op: str, tile: Tile, tensor: Tensor) -> Form:
    shape, its = _transferred(tile, tensor)
    form = move_form(on, op, tile.block(shape), _as_its_tile(tensor, tile).block(shape))
    return form._replace(reads=tensor.accesses(its), writes=(tile.access(shape),))


def _store(on: Recording, op: str, tensor: Tensor, tile: Tile, atomic: int, relu: int) -> Form:
    shape, its = _transferred(tile, tensor)
    form = store_form(
        on, _as_its_tile(tensor, tile).block(shape), tile.block(shape), bool(atomic), bool(relu)
    )
    return form._replace(reads=(tile.access(shape),), writes=tensor.accesses(its))


def _move(on: Recording, op: str, target: Tile, source: Tile, row: int, column: int) -> Form:
    if op == "TEXTRACT" and not (0 <= row < source.size[0] and 0 <= column < source.size[1]):
        raise ValueError(f"TEXTRACT at ({row}, {column}) is outside {source.block(source.size)}")
    shape = (
        min(target.valid[0], source.size[0] - row),
        min(target.valid[1], source.size[1] - column),
    )
    form = move_form(on, op, target.block(shape), source.block(shape))
    return form._replace(
        reads=(source.access(shape, (row, column)),), writes=(target.access(shape),)
    )


def _product(on: Recording, op: str, *tiles: Tile) -> Form:
    bias = list(tiles[-1:]) if op == "TMATMUL_BIAS" else []
    *sums, a, b = tiles[: len(tiles) - len(bias)]
    (m, k), n = a.valid, b.valid[1]
    for tile, shape in ((b, (k, n)), *((each, (m, n)) for each in sums)):
        if not tile.holds(shape):
            raise ValueError(f"{op} of {m}x{k} by {k}x{n} does not fit {tile.block(tile.size)}")
    parts = [*((c, (m, n)) for c in sums), (a, (m, k)), (b, (k, n)), *((v, (1, n)) for v in bias)]
    form = product_form(on, op, *(Operand(tile.block(shape)) for tile, shape in parts))
    written, *read = (tile.access(shape) for tile, shape in parts)
    return form._replace(reads=tuple(read), writes=(written,))


def _pad(on: Recording, op: str, target: Tile, source: Tile) -> Form:
    block, (rows, columns) = target.block(target.size), map(min, source.valid, target.size)
    if op == "TFILLPAD" and (source.space, source.address) != (target.space, target.address):
        return fill_form(on, op, block, (source.access(),), (target.access(target.size),))
    height, width = target.size
    strips = ((rows, width - columns), (0, columns)), ((height - rows, width), (rows, 0))
    return fill_form(
        on, "TFILLPAD", block, (), tuple(target.access(*s) for s in strips if prod(s[0]))
    )


def _fill(on: Recording, op: str, tile: Tile) -> Form:
    return fill_form(on, op, tile.block(tile.valid), (), (tile.access(),))


def _element(on: Recording, op: str, tile: Tile, index: int) -> Form:
    if not 0 <= index < prod(tile.size):
        raise ValueError(f"{op}({index}) is outside {tile.block(tile.size)}")
    return scalar_access(on, op, Operand(tile.block(tile.size)), index * ITEM_BYTES[tile.dtype])


def _scratch(tiles: tuple[Tile, ...], largest: Access) -> tuple[Access, ...]:
    """How much of it is used is not known, but it is no more than the data."""
    most = largest.rows * largest.size
    return tuple(
        Access(t.space, t.address, min(most, prod(t.size) * ITEM_BYTES[t.dtype])) for t in tiles
    )


def _vector(on: Recording, op: str, *tiles: Tile) -> Form:
    """The valid part of the first whole matrix says how much of each tile is used."""
    layout = LAYOUTS[op][0]
    lead = next(
        t
        for t, letter in zip(tiles, layout, strict=False)
        if letter == "m" and (t is not tiles[0] or op[:4] != "TCMP")
    )
    rows, columns = lead.valid
    wanted = [
        {"m": (rows, columns), "r": (rows, 1), "c": (1, columns), "t": (columns, rows)}[x]
        for x in layout
    ]
    form = vector_form(on, op, *(Operand(t.block(s)) for t, s in zip(tiles, wanted, strict=False)))
    used = [t.access(s if t.holds(s) else None) for t, s in zip(tiles, wanted, strict=False)]
    scratch = _scratch(tiles[len(layout) :], lead.access())
    return form._replace(reads=tuple(used[op != "TAXPY" :]), writes=(used[0], *scratch))


def _gather(on: Recording, op: str, target: Tile, source: Tile, *more: Any) -> Form:
    if isinstance(more[0], int):
        shape = source.valid[0], max(1, source.valid[1] // _TAKES_ONE_IN[more[0]])
        form = gather_form(on, Operand(target.block(shape)), Operand(source.block(source.valid)))
        written = target.access(shape if target.holds(shape) else None)
        return form._replace(reads=(source.access(),), writes=(written,))
    indices, shape = more[0], target.valid
    blocks = target.block(shape), source.block(source.valid), indices.block(shape)
    read = source.access(), indices.access(shape if indices.holds(shape) else None)
    writes = target.access(), *_scratch(more[1:], read[1])
    return gather_form(on, *map(Operand, blocks))._replace(reads=read, writes=writes)


_BUILDERS: dict[str, Callable[..., Form | None]] = {
    **dict.fromkeys((SET_FLAG, WAIT_FLAG, BARRIER), _flag),
    **dict.fromkeys((SET_CROSS, WAIT_CROSS), _cross),
    **dict.fromkeys(("TMOV", "TEXTRACT"), _move),
    **dict.fromkeys(("TMATMUL", "TMATMUL_ACC", "TMATMUL_BIAS"), _product),
    **dict.fromkeys(("TFILLPAD", "TFILLPAD_INPLACE"), _pad),
    **dict.fromkeys(("GetValue", "SetValue"), _element),
    "TLOAD": _load,
    "TSTORE": _store,
    "TEXPANDS": _fill,
    "TGATHER": _gather,
}


def form_of(call: Call, on: Recording) -> Form | None:
    """On the recording's unit. None if it does nothing. A ValueError says what is wrong."""
    operands = list(operands_of(call.words))
    tiles = [each for each in operands if isinstance(each, Tile)]
    tensors = [at for at, each in enumerate(operands) if isinstance(each, Tensor)]
    if tensors != {"TLOAD": [1], "TSTORE": [0]}.get(call.op, []) or (tensors and not tiles):
        raise ValueError(f"{call.op} has a tile where a tensor belongs, or a tensor for a tile")
    for tile in tiles:
        if tile.space not in on.unit.capacity:
            raise wrong_unit(on, f"{call.op} on a tile in {tile.space}")
        if tile.address == -1:
            raise ValueError(f"{call.op} uses a tile with no address: give it one with TASSIGN")
        if min(tile.valid) < 0:
            raise ValueError(f"{call.op} uses a tile whose valid part is {tile.valid}")
        aligned(tile.address, on.machine.memory.burst_bytes)
    sizes = [n for each in operands if isinstance(each, Tensor) for n in each.shape]
    if min([*sizes, *(() if "FILLPAD" in call.op or not tiles else tiles[0].valid), 1]) <= 0:
        return None
    form = _BUILDERS.get(call.op, _vector)(on, call.op, *operands)
    return form and form._replace(source=call.source)
