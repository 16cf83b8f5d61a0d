"""The functions of `triton.language` that are known, by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle
from math import prod
from typing import Any

import numpy as np

from stepwatch.sim.triton import accesses, arithmetic
from stepwatch.sim.triton.arithmetic import elementwise
from stepwatch.sim.triton.axes import divisor_of
from stepwatch.sim.triton.collectives import COLLECTIVES
from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.values import (
    INT32,
    BlockPointer,
    Descriptor,
    DType,
    Tile,
    Uncompilable,
    Unsupported,
    as_tile,
    broadcast,
    indexed,
    permuted,
)

FUNCTIONS: dict[str, Callable[..., Any]] = {"arange": accesses.arange, **COLLECTIVES}
PROMISES = {"multiple_of": "divisor", "max_contiguous": "run", "max_constancy": "same"}
_ONE_INSTRUCTION = re.compile(
    r"(add|sub|mul|fma)_r.|\w+2\w+_r.|\w+_as_\w+|clz|popc|brev|ffs|byte_perm|mul(hi|24)|r?hadd|sad"
    r"|trunc|nearbyint|llrint|llround|saturatef|signbit|copysign|finitef|isfinited|fdim|f?m(ax|in)"
)
_GIVES_AN_INTEGER = re.compile(
    r"\w+(2|_as_)(u?int|u?ll|longlong)\w*|ll\w+|signbit|\w*finite.|ilogb"
)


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
    whole = broadcast(tile.shape, lengths)
    return replace(tile, shape=whole, known=known, axes=tuple(tile.along(whole)))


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
    return input.reshaped(lengths, f"the reshape at {at.source}")


@_named("ravel")
def _ravel(at: Recorder, x: Tile, can_reorder: bool = False) -> Any:
    return FUNCTIONS["reshape"](at, x, x.numel)


@_named("split")
def _split(at: Recorder, a: Tile) -> tuple[Tile, Tile]:
    return (half := a.reshaped(a.shape[:-1], f"the split at {at.source}")), half


@_named("join")
def _join(at: Recorder, a: Tile, b: Tile) -> Tile:
    joined = a.reshaped((*a.shape, 2), f"the join at {at.source}")
    return replace(joined, made_by=a.made_by + b.made_by)


@_named("interleave")
def _interleave(at: Recorder, a: Tile, b: Tile) -> Any:
    return replace(FUNCTIONS["join"](at, a, b), shape=(*a.shape[:-1], 2 * a.shape[-1]))


@_named("cat")
def _cat(at: Recorder, input: Tile, other: Tile, can_reorder: bool = False) -> Any:
    return FUNCTIONS["interleave"](at, input, other)


@_named("broadcast")
def _broadcast(at: Recorder, input: Tile, other: Tile) -> tuple[Tile, Tile]:
    shape = broadcast(input.shape, other.shape)
    return _broadcast_to(at, input, shape), _broadcast_to(at, other, shape)


@_named("to", "cast")
def _cast(
    at: Recorder, input: Any, dtype: DType, fp_downcast_rounding: Any = None, bitcast: bool = False
) -> Tile:
    if bitcast and not (as_tile(input).dtype.is_int() and dtype.is_int()):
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


def _promise(fact: str, at: Recorder, input: Any, values: Any) -> Any:
    """The kernel's word for what the compiler cannot prove."""
    if not isinstance(input, Tile):
        return input
    hints = [n & -n for n in (values if isinstance(values, tuple | list) else [values])]
    if not input.shape:
        return replace(input, divisor=divisor_of(hints[0])) if fact == "divisor" else input
    axes = zip(input.along(input.shape), cycle(hints))
    return input.proved(axis._replace(**{fact: hint}) for axis, hint in axes)


@_named("get_int_dtype")
def _get_int_dtype(at: Recorder, bitwidth: int, signed: bool) -> DType:
    return DType("int" if signed else "uint", bitwidth)


@_named("constexpr", "_unwrap_if_constexpr")
def _constexpr(at: Recorder, value: Any) -> Any:
    return value


@_named(
    "assume",
    "static_print",
    "device_assert",
    "debug_barrier",
    "device_print",
    "gdc_wait",
    "gdc_launch_dependents",
)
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


@_named("make_tensor_descriptor", "_experimental_make_tensor_descriptor")
def _make_tensor_descriptor(
    at: Recorder, base: Tile, shape: Any, strides: Any, block_shape: Any, padding_option: str = ""
) -> Descriptor:
    return Descriptor(base, tuple(shape), tuple(strides), _lengths((block_shape,)))


@_named("pointer_type")
def _pointer_type(at: Recorder, element_ty: DType) -> DType:
    return element_ty._replace(is_pointer=True)


@_named("advance")
def _advance(at: Recorder, base: BlockPointer, offsets: Any) -> BlockPointer:
    steps = offsets if isinstance(offsets, tuple | list) else (offsets,)
    return base._replace(offsets=tuple(map(partial(elementwise, at, "add"), base.offsets, steps)))


def _access(
    at: Recorder,
    name: str,
    pointer: Any,
    mask: Any,
    checked: Any,
    value: Any = None,
    other: Any = None,
) -> Tile:
    if isinstance(pointer, Descriptor):  # whose methods take offsets first, and then any value
        offsets, stored = (mask, None) if value is None else (value, mask)
        return accesses.through(at, name, pointer, offsets, stored)
    if isinstance(pointer, BlockPointer):
        axes = (checked,) if isinstance(checked, int) else tuple(checked)
        pointer, mask = accesses.spread_out(at, pointer, axes)
    return accesses.access(at, name, pointer, mask, value, other)


@_named("load", "load_tensor_descriptor")
def _load(
    at: Recorder,
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    *_: Any,
    **__: Any,
) -> Tile:
    return _access(at, "load", pointer, mask, boundary_check, None, other)


@_named("store", "store_tensor_descriptor")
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
    name: str,
    at: Recorder,
    pointer: Any,
    val: Any,
    mask: Any = None,
    sem: Any = None,
    *_: Any,
    **__: Any,
) -> Tile:
    found = _access(at, name, pointer, mask, (), val)
    if (access := found.made_by[0].access) and not access.is_descriptor:
        access.is_fenced, access.is_of_floats = sem != "relaxed", found.dtype.is_floating()
        if not (name == "atomic_add" and found.dtype.is_floating()):  # which alone has vectors
            access.vector_bytes = found.dtype.item_bytes
    return found


@_named("atomic_cas")
def _atomic_cas(
    at: Recorder, pointer: Any, cmp: Any, val: Any, sem: Any = None, *_: Any, **__: Any
) -> Tile:
    return _atomic("atomic_cas", at, pointer, val, None, sem)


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


@_named("dot_scaled")
def _dot_scaled(
    at: Recorder,
    lhs: Tile,
    lhs_scale: Any,
    lhs_format: str,
    rhs: Tile,
    rhs_scale: Any,
    rhs_format: str,
    acc: Tile | None = None,
    **_: Any,
) -> Tile:
    """Hopper has no such instruction, so each side is widened to bf16 and scaled first."""
    sides, place, at.unmeasured["dot_scaled"] = [], at.place, None
    for tile, scale, kind, axis in (
        (lhs, lhs_scale, lhs_format, 1),
        (rhs, rhs_scale, rhs_format, 0),
    ):
        at.place = (*place, axis)
        shape = tuple(n * (1 + (kind == "e2m1" and i == axis)) for i, n in enumerate(tile.shape))
        wide = tile.reshaped(shape, at.source)
        wide = arithmetic.convert(at, wide, DType("bf", 16))
        if scale is not None:
            wide = elementwise(at, "mul", wide, replace(wide, made_by=scale.made_by))
        sides.append(wide)
    return arithmetic.dot(at, sides[0], sides[1], acc, None)


@_named("inline_asm_elementwise")
def _inline_asm(
    at: Recorder, asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int
) -> Any:
    found = elementwise(at, "inline_asm", *args or (0,))
    found.made_by[0].instructions = max(1, asm.count(";")) / pack
    if isinstance(dtype, tuple) and not isinstance(dtype, DType):
        return tuple(replace(found, dtype=each) for each in dtype)
    return replace(found, dtype=dtype)


def from_libdevice(at: Recorder, name: str, *given: Any) -> Tile:
    """One with no cost of its own takes that of its kind."""
    is_cheap = _ONE_INSTRUCTION.fullmatch(name)
    like = "fma" if is_cheap else "fast_expf" if name.startswith("fast_") else "tanh"
    found = elementwise(at, like, *given)
    return replace(found, dtype=INT32) if _GIVES_AN_INTEGER.fullmatch(name) else found


def _elementwise(name: str, at: Recorder, *given: Any, **options: Any) -> Tile:
    operands = [
        value for key, value in options.items() if key in ("condition", "x", "y", "z", "min", "max")
    ]
    return elementwise(at, name, *given, *operands)


FUNCTIONS["broadcast_to"] = _broadcast_to
FUNCTIONS.update({name: partial(_promise, fact) for name, fact in PROMISES.items()})
for _function, _names in (
    (_elementwise, (*arithmetic.COSTS, "where", "minimum", "maximum", "add", "sub", "mul")),
    (_atomic, [f"atomic_{each}" for each in ("add", "max", "min", "and", "or", "xor", "xchg")]),
):
    FUNCTIONS.update({name: partial(_function, name) for name in _names})
