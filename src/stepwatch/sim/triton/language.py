"""The functions of `triton.language` that are known, by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from stepwatch.sim.triton import accesses, arithmetic
from stepwatch.sim.triton.arithmetic import elementwise
from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.values import (
    INT32,
    BlockPointer,
    DType,
    Tile,
    Uncompilable,
    Unsupported,
    as_tile,
    broadcast,
    divisor_of,
    indexed,
    permuted,
)

FUNCTIONS: dict[str, Callable[..., Any]] = {"arange": accesses.arange}


def _named(*names: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: FUNCTIONS.update(dict.fromkeys(names, function))


def _lengths(given: tuple[Any, ...]) -> tuple[int, ...]:
    lengths = tuple(given[0]) if given and isinstance(given[0], tuple | list) else given
    if not all(isinstance(each, int) for each in lengths):
        raise Unsupported("a shape needs constant lengths")
    return lengths


@_named("program_id")
def _program_id(at: Recorder, axis: int) -> Tile:
    return Tile((), INT32, at.programs.ids // prod(at.grid[:axis]) % at.grid[axis])


@_named("num_programs")
def _num_programs(at: Recorder, axis: int) -> Tile:
    return Tile((), INT32, np.array([at.grid[axis]]))


@_named("full")
def _full(at: Recorder, shape: Any, value: Any, dtype: DType) -> Tile:
    tile = _broadcast_to(at, replace(as_tile(value), dtype=dtype), shape)
    return (
        tile.forgotten(f"the floats made at {at.source}") if dtype.is_floating() and shape else tile
    )


@_named("zeros")
def _zeros(at: Recorder, shape: Any, dtype: DType) -> Tile:
    return FUNCTIONS["full"](at, shape, 0, dtype)  # type: ignore[no-any-return]


@_named("zeros_like")
def _zeros_like(at: Recorder, input: Tile) -> Any:
    return FUNCTIONS["full"](at, input.shape, 0, input.dtype)


def _broadcast_to(at: Recorder, input: Any, *shape: Any) -> Tile:
    tile, lengths = as_tile(input), _lengths(shape)
    known = None if tile.known is None else tile.at_rank(len(lengths))
    return replace(tile, shape=broadcast(tile.shape, lengths), known=known)


@_named("expand_dims")
def _expand_dims(at: Recorder, input: Tile, axis: int) -> Tile:
    return indexed(input, (*[slice(None)] * (axis % (len(input.shape) + 1)), None))


@_named("trans", "permute")
def _permute(at: Recorder, input: Tile, *dims: Any) -> Tile:
    rank = len(input.shape)
    return permuted(input, _lengths(dims) or (*range(rank - 2), rank - 1, rank - 2))


@_named("reshape", "view")
def _reshape(at: Recorder, input: Tile, *shape: Any, can_reorder: bool = False) -> Tile:
    if prod(lengths := _lengths(shape)) != input.numel:
        raise Unsupported(f"{input.shape} cannot be reshaped to {lengths}")
    return replace(input.forgotten(f"the reshape at {at.source}"), shape=lengths, ragged=())


@_named("ravel")
def _ravel(at: Recorder, x: Tile, can_reorder: bool = False) -> Any:
    return FUNCTIONS["reshape"](at, x, x.numel)


@_named("split")
def _split(at: Recorder, a: Tile) -> tuple[Tile, Tile]:
    return (half := replace(a.forgotten(f"the split at {at.source}"), shape=a.shape[:-1])), half


@_named("join")
def _join(at: Recorder, a: Tile, b: Tile) -> Tile:
    joined = a.forgotten(f"the join at {at.source}")
    return replace(joined, shape=(*a.shape, 2), made_by=a.made_by + b.made_by)


@_named("to", "cast")
def _cast(
    at: Recorder, input: Any, dtype: DType, fp_downcast_rounding: Any = None, bitcast: bool = False
) -> Tile:
    if bitcast:
        return replace(as_tile(input).forgotten(f"the bitcast at {at.source}"), dtype=dtype)
    return arithmetic.convert(at, input, dtype)


@_named("cdiv")
def _cdiv(at: Recorder, x: Any, div: Any) -> Any:
    if isinstance(x, int) and isinstance(div, int):
        return -(-x // div)
    return elementwise(at, "floordiv", elementwise(at, "sub", arithmetic.added(at, x, div), 1), div)


@_named("next_power_of_2")
def _next_power_of_2(at: Recorder, n: int) -> int:
    return 1 << (n - 1).bit_length()


@_named("swizzle2d")
def _swizzle2d(at: Recorder, i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> Any:
    row, column, rows, columns, group = (
        as_tile(each).needed("swizzle2d") for each in (i, j, size_i, size_j, size_g)
    )
    band, place = np.divmod(row * columns + column, group * columns)
    height = np.minimum(rows - band * group, group)
    return Tile((), INT32, band * group + place % height), Tile((), INT32, place // height)


@_named("multiple_of")
def _multiple_of(at: Recorder, input: Any, values: Any) -> Any:
    hint = max(values) if isinstance(values, tuple | list) else values
    return replace(input, divisor=divisor_of(hint)) if isinstance(input, Tile) else input


@_named("max_contiguous", "max_constancy", "constexpr")
def _hint(at: Recorder, input: Any, values: Any = None) -> Any:
    return input


@_named("assume", "static_print", "device_assert", "debug_barrier")
def _no_work(at: Recorder, *_: Any, **__: Any) -> None:
    return None


@_named("static_assert")
def _static_assert(at: Recorder, cond: Any, msg: str = "") -> None:
    if not (cond.needed("static_assert").all() if isinstance(cond, Tile) else cond):
        raise Uncompilable(f"a static assertion fails{msg and ': '}{msg}")


@_named("make_block_ptr")
def _make_block_ptr(
    at: Recorder, base: Tile, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any
) -> BlockPointer:
    def each(given: Any) -> tuple[Any, ...]:
        return tuple(given) if isinstance(given, tuple | list) else (given,)

    return BlockPointer(
        base, each(shape), each(strides), each(offsets), _lengths(each(block_shape))
    )


@_named("advance")
def _advance(at: Recorder, base: BlockPointer, offsets: Any) -> BlockPointer:
    steps = offsets if isinstance(offsets, tuple | list) else (offsets,)
    return base._replace(offsets=tuple(map(partial(elementwise, at, "add"), base.offsets, steps)))


def _access(
    at: Recorder, name: str, pointer: Any, mask: Any, checked: Any, value: Any = None
) -> Tile:
    if isinstance(pointer, BlockPointer):
        axes = (checked,) if isinstance(checked, int) else tuple(checked)
        pointer, mask = accesses.spread_out(at, pointer, axes)
    return accesses.access(at, name, pointer, mask, value)


@_named("load")
def _load(
    at: Recorder,
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    *_: Any,
    **__: Any,
) -> Tile:
    return _access(at, "load", pointer, mask, boundary_check)


@_named("store")
def _store(
    at: Recorder,
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    *_: Any,
    **__: Any,
) -> None:
    _access(at, "store", pointer, mask, boundary_check, value)


def _atomic(
    name: str, at: Recorder, pointer: Any, val: Any, mask: Any = None, *_: Any, **__: Any
) -> Tile:
    return _access(at, name, pointer, mask, (), val)


@_named("dot")
def _dot(
    at: Recorder,
    input: Tile,
    other: Tile,
    acc: Tile | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    **_: Any,
) -> Tile:
    return arithmetic.dot(at, input, other, acc, "ieee" if allow_tf32 is False else input_precision)


def _reduce(
    name: str, at: Recorder, input: Any, axis: int | None = None, *given: Any, **options: Any
) -> Any:
    order = {"sum": (), "xor_sum": (), "argmax": ("left",), "argmin": ("left",)}.get(
        name, ("return_indices", "left")
    )
    options |= dict(zip((*order, "keep_dims"), given, strict=False))
    has_indices, keep_dims = options.get("return_indices", False), options.get("keep_dims", False)
    cost = 3 if has_indices or name.startswith("arg") else 1
    found = arithmetic.reduction(at, name, input, axis, keep_dims, cost)
    return (found, replace(found, dtype=INT32)) if has_indices else found


def _scan(name: str, at: Recorder, input: Tile, axis: int = 0, **_: Any) -> Tile:
    return replace(arithmetic.reduction(at, name, input, axis, False, 2), shape=input.shape)


@_named("softmax")
def _softmax(at: Recorder, x: Tile, dim: int | None = None, **_: Any) -> Tile:
    top = arithmetic.reduction(at, "max", x, dim or 0, True)
    powers = elementwise(at, "exp", elementwise(at, "sub", x, top))
    return elementwise(at, "fdiv", powers, arithmetic.reduction(at, "sum", powers, dim or 0, True))


def _elementwise(name: str, at: Recorder, *given: Any, **options: Any) -> Tile:
    operands = [
        value for key, value in options.items() if key in ("condition", "x", "y", "z", "min", "max")
    ]
    return elementwise(at, name, *given, *operands)


FUNCTIONS["broadcast_to"] = _broadcast_to
for _function, _names in (
    (_elementwise, (*arithmetic.COSTS, "where", "minimum", "maximum", "add", "sub", "mul")),
    (_reduce, ("sum", "max", "min", "argmax", "argmin", "xor_sum")),
    (_scan, ("cumsum", "cumprod")),
    (_atomic, [f"atomic_{each}" for each in ("add", "max", "min", "and", "or", "xor", "xchg")]),
):
    FUNCTIONS.update({name: partial(_function, name) for name in _names})
