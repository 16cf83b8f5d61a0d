"""Functions of `triton.language` in which a tile's elements meet: reductions, scans and sorts."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial
from math import log2
from typing import Any

from stepwatch.sim.triton import arithmetic
from stepwatch.sim.triton.arithmetic import elementwise
from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.sources import parsed
from stepwatch.sim.triton.values import INT32, Tile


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
    if name == "sum" and found.dtype.is_int() and found.dtype.bits < 32:
        found = replace(found, dtype=INT32)
    return (found, replace(found, dtype=INT32)) if has_indices else found


def _across(name: str, at: Recorder, tile: Tile, axis: int | None, cost: float) -> Tile:
    """Work along an axis that keeps the tile's shape."""
    found = arithmetic.reduction(at, name, tile, -1 if axis is None else axis, False, cost)
    found.made_by[0].keeps_shape = True
    return replace(found, shape=tile.shape)


def _scan(name: str, at: Recorder, input: Tile, axis: int = 0, *_: Any, **__: Any) -> Tile:
    return _across(name, at, input, axis, 2)


def _cost_of(combine: Any, operands: int) -> float:
    """An instruction for each operator or call in it, shared between its operands."""
    nodes = ast.walk(parsed(combine.fn)[0]) if hasattr(combine, "fn") else ()
    return max(1, sum(isinstance(n, ast.BinOp | ast.Compare | ast.Call) for n in nodes) / operands)


def _custom(
    name: str, at: Recorder, input: Any, axis: int, combine_fn: Any, *given: Any, **options: Any
) -> Any:
    tiles, found, place = input if isinstance(input, tuple) else (input,), [], at.place
    cost, keep_dims = _cost_of(combine_fn, len(tiles)), options.get("keep_dims", any(given))
    for number, tile in enumerate(tiles):
        at.place = (*place, number)
        if name == "reduce":
            found.append(arithmetic.reduction(at, name, tile, axis, keep_dims, cost))
        else:
            found.append(_across(name, at, tile, axis, 2 * cost))
    return tuple(found) if isinstance(input, tuple) else found[0]


def _sort(at: Recorder, x: Tile, dim: int | None = None, descending: bool = False) -> Tile:
    """A bitonic network, with four instructions at each of its steps."""
    levels = log2(x.shape[-1])
    return _across("sort", at, x, dim, 2 * levels * (levels + 1))


def _topk(at: Recorder, x: Tile, k: int, dim: int | None = None, **_: Any) -> Tile:
    return replace(_sort(at, x, dim), shape=(*x.shape[:-1], k))


def _flip(at: Recorder, x: Tile, dim: int | None = None) -> Tile:
    return _across("flip", at, x, dim, 1)


def _gather(at: Recorder, src: Tile, index: Tile, axis: int) -> Tile:
    return replace(_across("gather", at, src, axis, 2), shape=index.shape)


def _histogram(at: Recorder, input: Tile, num_bins: int, mask: Any = None) -> Tile:
    return replace(_across("histogram", at, input, 0, 1 + log2(num_bins)), shape=(num_bins,))


def _softmax(at: Recorder, x: Tile, dim: int | None = None, **_: Any) -> Tile:
    top = arithmetic.reduction(at, "max", x, dim or 0, True)
    powers = elementwise(at, "exp", elementwise(at, "sub", x, top))
    return elementwise(at, "fdiv", powers, arithmetic.reduction(at, "sum", powers, dim or 0, True))


COLLECTIVES: dict[str, Any] = {
    **{n: partial(_reduce, n) for n in ("sum", "max", "min", "argmax", "argmin", "xor_sum")},
    **{name: partial(_scan, name) for name in ("cumsum", "cumprod")},
    **{name: partial(_custom, name) for name in ("reduce", "associative_scan")},
    "reduce_or": partial(_reduce, "xor_sum"),
    "sort": _sort,
    "topk": _topk,
    "flip": _flip,
    "gather": _gather,
    "histogram": _histogram,
    "softmax": _softmax,
}
