"""Where the interpreter is, and the instructions that it has met."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepwatch.recording.timeline import Column, Floats
from stepwatch.sim.triton.footprints import Touch
from stepwatch.sim.triton.records import Buffer, Loop, Op, Programs, ops_in
from stepwatch.sim.triton.values import Tile, Uncompilable, Unsupported

T = TypeVar("T", Op, Loop)
_MOST_INSTRUCTIONS = 20_000
_MOST_ELEMENTS = 1 << 20
_UNMEASURED = {"gather", "histogram", "flip", "fp64", "tf32x3", "bf16x3", "bf16x6"}
_SAMPLES = 2  # along an axis: its first place, and one that differs between programs
_LONGEST_WHOLE = 1_024


class Care(NamedTuple):
    """Slower ways to follow a kernel, which are taken once the quick ones have failed."""

    stepped: frozenset[int] = frozenset()  # loops, through each iteration
    whole: frozenset[int] = frozenset()  # lengths of vectors, with every place


class Recorder:
    """A loop's body is run more than once, and `place` tells that an instruction is the same."""

    is_timed = True

    def __init__(
        self, grid: tuple[int, int, int], care: Care, programs: Programs | None = None
    ) -> None:
        self.grid, self.programs = grid, programs or Programs.of(prod(grid))
        self.care = self.wanted = care
        self.uneven: dict[str, int] = {}  # why a value is not known, and the loop that is to blame
        self.body: list[Op | Loop] = []
        self.runs: Floats = np.ones(len(self.programs.ids))  # of this place, in each program
        self.is_first_iteration = True  # of every loop round this place
        self.source = ""
        self.place: tuple[Hashable, ...] = ()
        self.notes: dict[str, None] = {}
        self.written: dict[Buffer, None] = {}
        self.addressed: dict[Hashable, Buffer] = {}  # for pointers that are made from numbers
        self.is_guessed = False
        self.unmeasured: dict[str, None] = {}
        self.touches: list[Touch] = []
        self.stretch = 0  # counts the starts and ends of loops
        self.asks_for_specialised_warps = False
        self._met: dict[Hashable, Any] = {}
        self._first_values: dict[Hashable, Any] = {}
        self._dice = np.random.default_rng(0)

    def fractions(self) -> Floats:
        """One for each program, spread evenly from 0 to 1."""
        count = len(self.programs.ids)
        return np.asarray((self._dice.permutation(count) + 0.5) / count)

    def places(self, length: int, rank: int = 1) -> Column:
        """Those that each program follows along an axis. The last is the sample."""
        count = length + 1 if rank == 1 and length in self.care.whole else _SAMPLES
        found = np.tile(np.arange(count if length > 1 else 1), (len(self.programs.ids), 1))
        found[:, -1] = self.fractions() * length
        return found

    def sees_all_of(self, shapes: set[tuple[int, ...]]) -> bool:
        """If it does not but could, it asks to."""
        if any(len(each) > 1 or prod(each) > _LONGEST_WHOLE for each in shapes):
            return False
        lengths = {each[0] for each in shapes if each}
        self.wanted = self.wanted._replace(whole=self.wanted.whole | lengths)
        return lengths <= self.care.whole

    def at_own_places(self, whole: NDArray[Any]) -> NDArray[Any]:
        return (
            np.take_along_axis(whole, self.places(whole.shape[1]), 1) if whole.ndim == 2 else whole
        )

    def integers(self, buffer: Buffer) -> NDArray[Any] | None:
        is_stale = any(each.memory == buffer.memory for each in self.written)
        return None if is_stale else buffer.integers

    def is_hoisted(self, values: Any) -> bool:
        """Whether this place gave the same in the first iteration, so the loop need not redo it."""
        first = self._first_values.setdefault(self.place, values)
        return first is not values and first.shape == values.shape and bool((first == values).all())

    def missed(self, why: str) -> None:
        """Asks to step through a loop, if that is why a value was wanted in vain."""
        blamed = {loop for words, loop in self.uneven.items() if words in why}
        self.wanted = self.wanted._replace(stepped=self.wanted.stepped | blamed)

    def assume(self, what: str, unknown: Tile, assumption: str) -> None:
        words = f"{self.source}: {what} depends on {unknown.why_unknown}, so {assumption}."
        self.notes[words], self.is_guessed = None, True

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
        if new.name in _UNMEASURED or new.operand_type in _UNMEASURED:
            self.unmeasured[f"{new.operand_type} {new.name}".strip()] = None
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


class CloseRecorder(Recorder):
    """Follows one typical program again, with every place of its tiles."""

    is_timed = False

    def __init__(self, sampled: Recorder) -> None:
        programs, runs = sampled.programs, [op.runs for op in ops_in(sampled.body) if op.access]
        table = np.array([np.zeros(len(programs.ids)), *runs])
        reach, work = (table > 0).sum(axis=0), table.sum(axis=0)
        able = reach == reach.max()
        able &= work >= np.median(work[able])  # a short one shows no steady state
        typical = np.sort(programs.ids[able])[able.sum() * 3 // 7]  # away from edges and halves
        super().__init__(
            sampled.grid, sampled.care, Programs(np.array([typical]), slice(1), np.ones(1))
        )
        self._sampled = sampled
        self.originals: dict[Op | Loop, Op] = {}

    def fractions(self) -> Floats:
        return np.zeros(1)

    def places(self, length: int, rank: int = 1) -> Column:
        return np.arange(length)[None, :]

    def meet(self, new: T, *part: Hashable) -> T:
        found = super().meet(new, *part)
        if original := self._sampled._met.get((self.place, part)):
            self.originals[found] = original
        return found


class ExactRecorder(Recorder):
    """Follows every place of every program, for the integers they store. It guesses nothing."""

    is_timed = False

    def __init__(
        self,
        grid: tuple[int, int, int],
        storages: dict[int, NDArray[Any]],
        views: dict[Buffer, NDArray[Any]],
    ) -> None:
        count = prod(grid)
        super().__init__(grid, Care(), Programs(np.arange(count), slice(count), np.ones(count)))
        self._storages, self._views, self.statements = storages, views, 0
        self._any = Op("any", "elementwise", "")  # just one, or a tile's makers would pile up

    def places(self, length: int, rank: int = 1) -> Column:
        return np.arange(length)[None, :]

    def sees_all_of(self, shapes: set[tuple[int, ...]]) -> bool:
        return True

    def integers(self, buffer: Buffer) -> NDArray[Any] | None:
        return self._views.get(buffer)

    def forget(self, buffer: Buffer) -> None:
        if buffer.memory in self._storages:
            np.ma.getmaskarray(self._storages[buffer.memory]).fill(True)

    def assume(self, what: str, unknown: Tile, assumption: str) -> None:
        raise Unsupported(f"{what} depends on {unknown.why_unknown}")

    def meet(self, new: T, *part: Hashable) -> T:
        return new

    def record(self, new: Op, inputs: Iterable[Tile]) -> Op:
        return self._any
