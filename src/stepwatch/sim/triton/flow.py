"""Values across branches and loops, for many programs at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.sim.triton.axes import either
from stepwatch.sim.triton.values import BlockPointer, Tile, as_tile


def paired(combine: Callable[[Tile, Tile], Tile], one: Any, other: Any) -> Any:
    """Combines the tiles and numbers of two values of the same make. What is equal stays."""
    if one is other:
        return one
    if isinstance(one, tuple | list) and isinstance(other, tuple | list) and len(one) == len(other):
        if not isinstance(one, BlockPointer) and type(one) not in (tuple, list):
            return other
        parts = [paired(combine, *pair) for pair in zip(one, other, strict=True)]
        return BlockPointer(*parts) if isinstance(one, BlockPointer) else tuple(parts)
    if not all(isinstance(each, Tile | int | float) for each in (one, other)):
        return other
    is_same = not isinstance(one, Tile) and not isinstance(other, Tile) and one == other
    return other if is_same else combine(as_tile(one), as_tile(other))


def _by_program(values: NDArray[Any], rank: int) -> NDArray[Any]:
    return values[(slice(None), *[None] * rank)]


def _mixed(one: Tile, other: Tile, why: str, mix: Callable[[Any, Any, int], Any]) -> Tile:
    # Each side of a branch may use a name for something of its own.
    is_unlike = one.buffer is not other.buffer or () != one.shape != other.shape != ()
    if one.known is None or other.known is None or is_unlike:
        made_by = tuple(dict.fromkeys(one.made_by + other.made_by))
        return replace(other.forgotten(one.why_unknown or why), made_by=made_by)
    rank = max(len(one.shape), len(other.shape))
    known, shape = (
        mix(one.at_rank(rank), other.at_rank(rank), rank),
        max(one.shape, other.shape, key=len),
    )
    proved = tuple(map(either, one.along(shape), other.along(shape)))
    return replace(
        other,
        shape=shape,
        axes=proved,
        is_constant=False,
        known=known,
        why_unknown=one.why_unknown or other.why_unknown,
        made_by=tuple(dict.fromkeys(one.made_by + other.made_by)),
        divisor=min(one.divisor, other.divisor),
    )


def chosen(is_taken: NDArray[Any], why: str, taken: Tile, other: Tile) -> Tile:
    return _mixed(taken, other, why, lambda a, b, rank: np.where(_by_program(is_taken, rank), a, b))


def extrapolated(iterations: NDArray[Any], why: str, before: Tile, after_one: Tile) -> Tile:
    """After that many iterations, if each adds what the first did."""
    if after_one.known is None:
        return after_one

    def mix(a: Any, b: Any, rank: int) -> Any:
        found = a + _by_program(iterations, rank) * (b - a.astype(np.result_type(a, np.int64)))
        return found.astype(b.dtype)

    return replace(_mixed(before, after_one, why, mix), is_carried=bool(after_one.shape))


def differs(expected: Any, found: Any, where: NDArray[Any]) -> bool:
    """In any of these programs."""
    seen = []

    def check(one: Tile, other: Tile) -> Tile:
        if one.known is not None:
            rank = max(len(one.shape), len(other.shape))
            is_wrong = True if other.known is None else one.at_rank(rank) != other.at_rank(rank)
            seen.append(bool(np.any(is_wrong & _by_program(where, rank))))
        return other

    paired(check, expected, found)
    return any(seen)
