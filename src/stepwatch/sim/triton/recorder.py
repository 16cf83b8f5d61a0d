"""Where the interpreter is, and the instructions that it has met."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from math import prod
from typing import Any, TypeVar

import numpy as np

from stepwatch.recording.timeline import Column, Floats
from stepwatch.sim.triton.records import Buffer, Loop, Op, Programs
from stepwatch.sim.triton.values import SAMPLES, Tile, Uncompilable, Unsupported

T = TypeVar("T", Op, Loop)
_MOST_INSTRUCTIONS = 20_000
_MOST_ELEMENTS = 1 << 20


class Recorder:
    """A loop's body is run more than once, and `place` tells that an instruction is the same."""

    def __init__(self, grid: tuple[int, int, int]) -> None:
        self.grid, self.programs = grid, Programs.of(grid[0] * grid[1] * grid[2])
        self.body: list[Op | Loop] = []
        self.runs: Floats = np.ones(len(self.programs.ids))  # of this place, in each program
        self.is_first_iteration = True  # of every loop round this place
        self.source = ""
        self.place: tuple[Hashable, ...] = ()
        self.notes: dict[str, None] = {}
        self.written: dict[Buffer, None] = {}
        self._met: dict[Hashable, Any] = {}
        self._dice = np.random.default_rng(0)

    def fractions(self) -> Floats:
        """One for each program, spread evenly from 0 to 1."""
        count = len(self.programs.ids)
        return np.asarray((self._dice.permutation(count) + 0.5) / count)

    def places(self, length: int) -> Column:
        """Those that each program samples along an axis."""
        found = np.zeros((len(self.programs.ids), SAMPLES), np.int64)
        found[:, 1], found[:, 2] = min(1, length - 1), self.fractions() * length
        return found

    def assume(self, what: str, unknown: Tile, assumption: str) -> None:
        words = f"{self.source}: {what} depends on {unknown.why_unknown}, so {assumption}."
        self.notes[words] = None

    def meet(self, new: T, *part: Hashable) -> T:
        found: T = self._met.setdefault((self.place, part), new)
        if found is new:
            self.body.append(new)
            if len(self._met) > _MOST_INSTRUCTIONS:
                raise Unsupported(f"this unrolls to over {_MOST_INSTRUCTIONS:,} instructions")
        return found

    def record(self, new: Op, inputs: Iterable[Tile]) -> Op:
        if prod(new.shape) > _MOST_ELEMENTS:
            raise Uncompilable(
                f"Triton allows a tile {_MOST_ELEMENTS:,} elements, and this is {new.shape}"
            )
        earlier = [op for at, tile in enumerate(inputs) for op in self._makers(tile, new.name, at)]
        return self._ran(self.meet(new, new.name), earlier)

    def _makers(self, tile: Tile, *part: Hashable) -> Iterable[Op]:
        """Integer work that was put off, in case it made an address, is now work on data."""
        if not tile.put_off:
            return tile.made_by
        new = Op("integer work", "elementwise", self.source, tile.shape, tile.dtype.item_bytes)
        new.instructions = tile.put_off
        return [self._ran(self.meet(new, *part), tile.made_by)]

    def _ran(self, op: Op, inputs: Iterable[Op]) -> Op:
        op.runs = op.runs + self.runs
        op.inputs.update(dict.fromkeys(inputs))
        return op
