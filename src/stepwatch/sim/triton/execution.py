"""Works out the integers that a launch writes, such as the tables of a mixture of experts.

All its programs run in step, through every iteration. So it is done only for a small launch, and
only once something asks for the values.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import KernelError
from stepwatch.sim.triton.interpreter import Interpreter
from stepwatch.sim.triton.recorder import ExactRecorder
from stepwatch.sim.triton.records import Buffer, Launch, ops_in
from stepwatch.sim.triton.sources import parsed
from stepwatch.sim.triton.values import Tile, Unsupported
from stepwatch.sim.triton.whole_tiles import own_axis

_MOST_AT_ONCE, _MOST_IN_ALL = 1 << 24, 1 << 29  # elements
_MOST_STATEMENTS = 100_000


class Executor(Interpreter):
    at: ExactRecorder
    _most_stepped = _MOST_STATEMENTS

    def _steps_through(self, node: ast.For | ast.While) -> bool:
        return True

    def _block(self, body: list[ast.stmt]) -> None:
        self.at.statements += len(body)
        if self.at.statements > _MOST_STATEMENTS:
            raise Unsupported("this takes too long to work out")
        super()._block(body)

    def binary(self, op: ast.AST, *operands: Any) -> Any:
        found = super().binary(op, *operands)
        if not (isinstance(found, Tile) and found.known is not None and found.dtype.is_int()):
            return found
        wrapped = found.dtype.wrapped(found.known)
        if found.dtype.is_int_unsigned():
            return replace(found, known=wrapped)
        overflows = (wrapped != found.known).reshape(len(wrapped), -1).any(1) & (self.at.runs > 0)
        return found.forgotten(f"an overflow at {self.at.source}") if overflows.any() else found

    def _language(self, name: str, *given: Any, **options: Any) -> Any:
        found = super()._language(name, *given, **options)
        return (self._scan(*given, **options) or found) if name == "associative_scan" else found

    def _scan(self, input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
        """Each round combines an element with the one that is twice as far back as the last."""
        tiles = list(input) if isinstance(input, tuple) else [input]
        if reverse or not all(each.is_known for each in tiles):
            return None
        length, index = tiles[0].shape[axis], np.indices(tiles[0].shape)[axis]
        for gap in 1 << np.arange((length - 1).bit_length()):
            values = [each.whole(len(self.at.runs)) for each in tiles]
            earlier = [
                replace(t, known=np.roll(v, gap, own_axis(axis)))
                for t, v in zip(tiles, values, strict=True)
            ]
            combined = self.called(combine_fn.fn, (*earlier, *tiles), {})
            combined = combined if isinstance(combined, tuple) else (combined,)
            if not all(each.is_known for each in combined):
                return None
            tiles = [
                replace(tile, known=np.where(index >= gap, new.known, old))
                for tile, new, old in zip(tiles, combined, values, strict=True)
            ]
        return tuple(tiles) if isinstance(input, tuple) else tiles[0]


def _is_small(launch: Launch) -> bool:
    ops = [op for op in ops_in(launch.body) if op.access or op.kind == "reduce"]
    sizes = np.array([launch.blocks * prod(op.shape) for op in ops], float)
    return bool(
        sizes.max(initial=0) <= _MOST_AT_ONCE
        and sizes @ [op.runs.max() for op in ops] <= _MOST_IN_ALL
    )


def promised(
    launch: Launch, copy_of: Callable[[Any], NDArray[Any] | None]
) -> list[tuple[Any, Callable[[], NDArray[Any]]]]:
    """Tensors that the launch writes, each with a way to get its storage as the launch leaves it.

    `copy_of` gives a tensor's whole storage as it is now, masked where it is not known.
    """
    function, names, grid, buffers = launch.call
    written = [each for each in buffers if any(each.tensor is t for t in launch.written)]
    if not (any(each.is_of_integers for each in written) and _is_small(launch)):
        return []
    storages: dict[int, NDArray[Any]] = {}
    views: dict[Buffer, NDArray[Any]] = {}
    for buffer in buffers:
        if buffer.is_of_integers and (copy := copy_of(buffer.tensor)) is not None:
            if (storage := storages.setdefault(buffer.memory, copy)).dtype == copy.dtype:
                views[buffer] = storage[buffer.start :]
        elif buffer.integers is not None and buffer not in written:
            views[buffer] = buffer.integers.copy()

    @cache
    def execute() -> dict[int, NDArray[Any]]:
        try:
            with np.errstate(all="ignore"):
                at = ExactRecorder(grid, storages, views)
                Executor(at, function, names.copy()).run(parsed(function)[0].body)
        except KernelError:
            for each in storages.values():
                np.ma.getmaskarray(each).fill(True)
        return storages

    return [
        (each.tensor, lambda memory=each.memory: execute()[memory])  # type: ignore[misc]
        for each in written
        if each in views
    ]
