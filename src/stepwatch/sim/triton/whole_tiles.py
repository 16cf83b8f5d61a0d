"""The values of reductions, scans, sorts and reshapes, where every place of a tile is known.

Each function takes arrays whose first axis is the programs', and then Triton's own arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.values import Tile

Whole = NDArray[Any]


def own_axis(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def _reduced(how: Any, input: Whole, axis: int | None = None, *_: Any, **__: Any) -> Any:
    return how(input.reshape(len(input), -1), -1) if axis is None else how(input, own_axis(axis))


def _scanned(how: Any, input: Whole, axis: int = 0, reverse: bool = False, **_: Any) -> Any:
    turned = partial(np.flip, axis=own_axis(axis)) if reverse else np.asarray
    return turned(how(turned(input), own_axis(axis)))


def _sort(x: Whole, dim: int | None = None, descending: bool = False) -> Whole:
    return np.sort(x)[..., :: -1 if descending else 1]


def _histogram(input: Whole, num_bins: int, mask: Any = None) -> Whole:
    counts = (input >= 0) & (input < num_bins) & (True if mask is None else mask != 0)
    bins = input + num_bins * np.arange(len(input))[:, None]
    return np.bincount(bins[counts], minlength=num_bins * len(input)).reshape(len(input), -1)


def _as_it_lies(input: Whole, *_: Any, **__: Any) -> Whole:
    return input


def _joined(a: Whole, b: Whole) -> Whole:
    return np.stack([a, b], -1)


# A result is given the shape that its tile has.
ON_WHOLE_TILES: dict[str, Callable[..., Any]] = {
    **{n: partial(_reduced, getattr(np, n)) for n in ("sum", "max", "min", "argmax", "argmin")},
    **{name: partial(_scanned, getattr(np, name)) for name in ("cumsum", "cumprod")},
    **dict.fromkeys(("reshape", "view", "ravel"), _as_it_lies),
    **dict.fromkeys(("join", "interleave"), _joined),
    "xor_sum": partial(_reduced, np.bitwise_xor.reduce),
    "reduce_or": partial(_reduced, np.bitwise_or.reduce),
    "sort": _sort,
    "flip": lambda x, dim=None: np.flip(x, own_axis(-1 if dim is None else dim)),
    "gather": lambda src, index, axis: np.take_along_axis(src, index, own_axis(axis)),
    "split": lambda a: (a[..., 0], a[..., 1]),
    "histogram": _histogram,
}


def worked_out(
    at: Recorder, name: str, found: Any, given: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """The function's result, with its values if it works on integers that are all known."""
    inputs = [each for each in (*given, *options.values()) if isinstance(each, Tile)]
    results, count = found if isinstance(found, tuple) else (found,), len(at.runs)
    breaks_ties_otherwise = name.startswith("arg") and (
        len(given) > 2 or "tie_break_left" in options
    )
    if (
        breaks_ties_otherwise
        or len(results) != 1 + (name == "split")
        or not all(each.is_known and each.dtype.is_int() for each in inputs)
        or not at.sees_all_of({each.shape for each in (*inputs, *results)})
    ):
        return found

    def whole(value: Any) -> Any:
        return value.whole(count).astype(np.int64) if isinstance(value, Tile) else value

    def holding(tile: Tile, values: Whole) -> Tile:
        values = tile.dtype.wrapped(values).reshape(count, *tile.shape)
        return replace(tile, known=at.at_own_places(values), why_unknown="")

    values = ON_WHOLE_TILES[name](*map(whole, given), **{k: whole(v) for k, v in options.items()})
    return tuple(map(holding, found, values)) if name == "split" else holding(found, values)
