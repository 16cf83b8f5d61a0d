"""Element-wise work, reductions and `dot`. Work on indices is done, and work on data recorded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from stepwatch.sim.triton.axes import after
from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.records import ANY_ADDRESS, Buffer, Op
from stepwatch.sim.triton.values import (
    BOOL,
    FP32,
    INT32,
    DType,
    Tile,
    Uncompilable,
    Unsupported,
    as_tile,
    broadcast,
)


def _quotient(a: Any, b: Any) -> Any:
    """Towards zero, as in C."""
    return (a - np.fmod(a, b)) // b


COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
COMPARISONS |= {"eq": np.equal, "ne": np.not_equal}
_EXACT: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "truediv": np.divide,
    "floordiv": _quotient,
    "mod": np.fmod,
    "where": np.where,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "invert": np.invert,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "not_": np.logical_not,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clamp": np.clip,
    "floor": np.floor,
    "ceil": np.ceil,
    "sqrt": np.sqrt,
    "log2": np.log2,
}
# Instructions for each element, and how many of those are special functions. The rest take one.
COSTS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("exp2", "rsqrt", "sqrt"), (1, 1)),
    **dict.fromkeys(("fast_expf", "fast_dividef"), (2, 1)),
    "exp": (5, 1),  # three of them keep subnormal results right
    **dict.fromkeys(("truediv", "fdiv"), (8, 1)),
    **dict.fromkeys(("div_rn", "sqrt_rn"), (10, 1)),
    "sigmoid": (12, 2),
    **dict.fromkeys(("erf", "log1p", "expm1", "floordiv", "mod"), (20, 1)),
    **dict.fromkeys(("sin", "cos"), (28, 2)),
    **dict.fromkeys(("log", "log2"), (26, 0)),
    "tanh": (17, 2),
    **dict.fromkeys(("fma", "floor", "ceil", "round", "rint", "umulhi", "isnan", "isinf"), (1, 0)),
    "pow": (50, 2),
    "clamp": (2, 0),
    "neg": (0, 0),
    "abs": (0, 0),
    "rand": (70, 0),
    "randint": (68, 0),
    "randn": (100, 3),
}


def _result_type(name: str, given: tuple[Any, ...]) -> DType:
    if name in COMPARISONS or name in ("not_", "isnan", "isinf"):
        return BOOL
    if name.startswith("rand"):
        return INT32 if name == "randint" else FP32
    given = given[name == "where" :]
    types = [each.dtype for each in given if isinstance(each, Tile)]
    if not any(each.is_floating() for each in types) and (
        name == "truediv" or any(isinstance(each, float) for each in given)
    ):
        return FP32
    return max(
        types or [INT32], key=lambda t: (t.is_pointer, t.is_floating(), t.bits, t.is_int_unsigned())
    )


def _provable(name: str, tiles: list[Tile], shape: tuple[int, ...]) -> dict[str, Any]:
    """What the compiler knows of an index."""
    if name in ("mul", "floordiv") and (tiles[1].is_one or (name == "mul" and tiles[0].is_one)):
        name, tiles = "minimum", [tiles[not tiles[1].is_one]]
    if (
        name == "lshift"
        and (by := tiles[1]).is_known
        and by.known is not None
        and by.known.size == 1
    ):
        name, tiles = "mul", [tiles[0], as_tile(1 << int(by.known.item()))]
    lengths = shape or (1,)
    by_axis = zip(*(each.along(lengths) for each in tiles), strict=True)
    found = tuple(map(partial(after, name), by_axis, lengths))
    return {"axes": found if shape else (), "divisor": min(e.common_divisor for e in found)}


def _divide(at: Recorder, name: str, by: Tile, index: Tile) -> None:
    """A GPU has no integer division. Other work on addresses is counted with their access."""
    if not at.is_timed or at.is_hoisted(index.known):
        return
    new = Op(f"index {name}", "elementwise", at.source, index.shape, 0)
    is_a_shift = by.is_constant and int(by.needed("").item()).bit_count() == 1
    cost = 2 if is_a_shift else 4 if by.is_constant else 12 if index.shape else 24
    grouped = max((max(each.run, each.same) for each in index.axes), default=1)
    new.instructions = cost * max(1, index.dtype.bits / 32) / min(8, grouped)
    at.record(new, [])


def elementwise(at: Recorder, name: str, *given: Any) -> Tile:
    tiles = [*map(as_tile, given)]
    shape, dtype = broadcast(*(each.shape for each in tiles)), _result_type(name, given)
    buffers = {each.buffer for each in tiles if each.buffer}
    if dtype.is_pointer and len(buffers) > 1:
        raise Unsupported("a pointer into one of two tensors cannot be followed")
    buffer = buffers.pop() if dtype.is_pointer else None
    why = next((each.why_unknown for each in tiles if each.why_unknown), "")
    is_index = name in _EXACT and not (shape and dtype.is_floating())
    if why and (name in COMPARISONS or any(each.dtype.is_floating() for each in tiles)):
        is_index = False
    if not is_index:
        op = _work(at, name, tiles, shape, dtype)
        if name in _EXACT and not why:  # floats from indices may become indices again
            known = _EXACT[name](*(each.at_rank(len(shape)) for each in tiles))
            return Tile(shape, dtype, known, "", (op,))
        proved = {} if dtype.is_floating() else _provable(name, tiles, shape)
        return Tile(shape, dtype, None, why or f"{name} at {at.source}", (op,), buffer, **proved)
    known = _EXACT[name](*(guessed(at, each).at_rank(len(shape)) for each in tiles))
    index = Tile(shape, dtype, known, why, buffer=buffer, **_provable(name, tiles, shape))
    if name in ("floordiv", "mod") and not tiles[1].is_one:
        _divide(at, name, tiles[1], index)
    if not (made_by := tuple(dict.fromkeys(op for each in tiles for op in each.made_by))):
        return index
    if not dtype.is_pointer and any(prod(op.shape) >= index.numel for op in made_by):
        return replace(index, made_by=(_work(at, name, tiles, shape, dtype),))
    return replace(index, made_by=made_by, put_off=1 + max(each.put_off for each in tiles))


def guessed(at: Recorder, tile: Tile) -> Tile:
    """Unknown conditions hold, and unknown integers count up from one program to the next."""
    if tile.known is not None:
        return tile
    rank = len(tile.shape)
    if tile.dtype == BOOL:
        return replace(tile, known=np.ones((1,) * (1 + rank), bool))
    known = at.programs.ids
    for length in tile.shape:
        places = at.places(length, rank).reshape(len(known), *[1] * (known.ndim - 1), -1)
        known = known[..., None] * length + places
    return replace(tile, known=known)


def _work(at: Recorder, name: str, tiles: list[Tile], shape: tuple[int, ...], dtype: DType) -> Op:
    instructions, special = COSTS.get(name, (1, 0))
    if name in ("truediv", "fdiv") and tiles[1].numel < prod(shape):
        instructions, special = 1, 0  # the reciprocal is taken once
    instructions += sum(e.is_known and not e.made_by and e.shape == shape != () for e in tiles)
    instructions *= 0.5 if dtype.bits == 16 and not special else 2 if dtype.bits == 64 else 1
    if dtype.is_floating():  # narrower operands are widened first
        narrow = (e for e in tiles if e.made_by and 1 < e.dtype.bits < dtype.bits)
        instructions += sum(each.numel for each in narrow) / prod(shape)
    if dtype == DType("fp", 64) and instructions > 4:
        at.unmeasured[f"fp64 {name}"] = None
    new = Op(name.rstrip("_"), "elementwise", at.source, shape, dtype.item_bytes)
    new.instructions, new.special = instructions, special
    new.spread = {op: e.shape for e in tiles if 1 < e.numel < prod(shape) for op in e.made_by}
    return at.record(new, tiles)


def convert(at: Recorder, value: Any, dtype: DType) -> Tile:
    tile = as_tile(value)
    if tile.dtype == dtype:
        return tile
    if tile.dtype.is_pointer and not dtype.is_pointer:
        raise Unsupported("a number that is made from a pointer cannot be followed")
    if dtype.is_pointer and not tile.dtype.is_pointer:
        offsets = tile.needed("this pointer") // dtype.item_bytes
        anywhere = Buffer("memory", None, None if dtype.element_ty.is_floating() else ANY_ADDRESS)
        buffer = at.addressed.setdefault(at.place, anywhere)
        return replace(tile, dtype=dtype, known=offsets, buffer=buffer)
    if dtype.is_pointer and tile.known is not None:  # its offsets count elements
        return replace(
            tile, dtype=dtype, known=tile.known * tile.dtype.item_bytes // dtype.item_bytes
        )
    if tile.known is not None and not ((tile.shape or tile.why_unknown) and dtype.is_floating()):
        known = tile.known.astype(float if dtype.is_floating() else np.int64)
        if dtype.is_int() and tile.is_known:
            known = dtype.wrapped(tile.known)
        return replace(tile, dtype=dtype, known=known.astype(bool) if dtype == BOOL else known)
    if tile.dtype.is_int() and dtype.is_int() and tile.dtype.bits == dtype.bits:
        return replace(tile, dtype=dtype)
    new = Op("convert", "elementwise", at.source, tile.shape, dtype.item_bytes)
    new.instructions = 0.5 if dtype.bits == 16 else 1
    made_by = (at.record(new, [tile]),)
    if tile.is_known and dtype.bits >= 32:
        return Tile(tile.shape, dtype, tile.needed("").astype(float), "", made_by)
    return replace(
        tile.forgotten(f"a conversion at {at.source}"), dtype=dtype, made_by=made_by, put_off=0
    )


def reduction(
    at: Recorder, name: str, value: Any, axis: int | None, keep_dims: bool, cost: float = 1
) -> Tile:
    tile = as_tile(value)
    axes = range(len(tile.shape)) if axis is None else [range(len(tile.shape))[axis]]
    new = Op(name, "reduce", at.source, tile.shape, max(4, tile.dtype.item_bytes))
    new.instructions, new.length = cost, prod(tile.shape[each] for each in axes)
    new.axes = tuple(axes)
    shape = tuple(
        1 if i in axes else n for i, n in enumerate(tile.shape) if keep_dims or i not in axes
    )
    why = tile.why_unknown or f"the reduction at {at.source}"
    return Tile(
        shape, INT32 if name.startswith("arg") else tile.dtype, None, why, (at.record(new, [tile]),)
    )


def dot(at: Recorder, a: Tile, b: Tile, accumulator: Tile | None, precision: str | None) -> Tile:
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise Unsupported(f"dot cannot multiply {a.shape} by {b.shape}")
    if a.dtype.bits <= 16 and a.shape[-1] < 16:
        raise Uncompilable(f"dot needs an inner length of 16 or more, not {a.shape[-1]}")
    shape, operand = (*a.shape[:-1], b.shape[-1]), str(a.dtype).removeprefix("u")
    if a.dtype == FP32:
        operand = {None: "tf32", "ieee": "fp32"}.get(precision, str(precision))
    dtype = a.dtype if a.dtype.bits == 64 else FP32 if a.dtype.is_floating() else INT32
    new = Op(
        "dot", "dot", at.source, shape, dtype.item_bytes, length=a.shape[-1], operand_type=operand
    )
    op = at.record(new, [a, b, *filter(None, [accumulator])])
    op.operands, op.is_turned = (a.made_by, b.made_by), b.inner == -1
    return Tile(shape, dtype, None, f"the dot at {at.source}", (op,))


def added(at: Recorder, a: Any, b: Any) -> Tile:
    """The compiler turns `total += dot(...)` into the dot's own accumulator."""
    for product, total in ((a, b), (b, a)):
        if isinstance(product, Tile) and isinstance(total, Tile) and product.shape == total.shape:
            op = product.made_by[0] if len(product.made_by) == 1 else None
            if op and op.kind == "dot" and op.source == at.source:
                op.inputs.update(dict.fromkeys(total.made_by))
                return product
    return elementwise(at, "add", a, b)


def total(at: Recorder, name: str, values: list[Any]) -> Any:
    return reduce(lambda a, b: elementwise(at, name, a, b), values)
