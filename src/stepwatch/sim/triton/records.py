"""What one launch of a Triton kernel does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.recording.timeline import Column, Floats

WARP = 32
SECTOR, BURST, LINE = 32, 64, 128  # the bytes that a cache moves, that HBM moves, and under a tag
IN_ORDER, _SPREAD = 1_056, 512
ANY_ADDRESS = object()  # stands for each tensor whose address the launcher has taken
_GOLDEN = 0.6180339887498949


class Programs(NamedTuple):
    """The programs that are followed: the first ones in order, then a fair sample of them all.

    The first and the last often do something of their own, so each counts only for itself.
    """

    ids: Column
    in_order: slice
    weights: Floats

    @staticmethod
    def of(count: int) -> Programs:
        if count <= IN_ORDER:
            ids = np.tile(np.arange(count), -(-_SPREAD // count))
            return Programs(ids, slice(count), np.full(len(ids), 1 / len(ids)))
        spread = 1 + (np.arange(1, _SPREAD + 1) * _GOLDEN % 1 * (count - 2)).astype(np.int64)
        weights = np.r_[1, np.zeros(IN_ORDER - 1), np.full(_SPREAD, (count - 2) / _SPREAD), 1]
        return Programs(
            np.r_[np.arange(IN_ORDER), spread, count - 1], slice(IN_ORDER), weights / count
        )

    def mean(self, values: Floats) -> float:
        return float((values * self.weights).sum())


@dataclass(eq=False)
class Buffer:
    name: str
    size: int | None  # bytes
    tensor: object = None  # as the launcher gave it
    memory: int = 0  # the same for views of one storage
    integers: NDArray[Any] | None = None  # its values before the launch, masked where not known
    is_of_integers: bool = False
    start: int = 0  # elements into its storage


class Layout(NamedTuple):
    """Along each axis: the neighbours that a thread owns, then lanes, then warps."""

    own: tuple[int, ...] = ()
    lanes: tuple[int, ...] = ()
    warps: tuple[int, ...] = ()
    is_of_a_dot: bool = False


class Footprint(NamedTuple):
    """Of one whole tile. The first three are summed over the warps' instructions."""

    lines: float
    requests: float  # sectors
    turns: float  # an atomic's, at a sector
    sectors: float
    fresh: float  # sectors that this program has not touched before
    far: float  # sectors that it last touched in another loop
    bursts: float  # that the fresh sectors lie in
    fresh_lines: float

    @staticmethod
    def dense(size: int) -> Footprint:
        sectors, bursts, lines = (-(-size // unit) for unit in (SECTOR, BURST, LINE))
        return Footprint(lines, sectors, sectors, sectors, sectors, 0, bursts, lines)


@dataclass
class Access:
    buffer: Buffer
    footprint: Footprint
    inner: int = -1  # the axis along which the compiler knows that it lies in memory
    aligned: int = 1  # elements along it that could move at once, but for the mask
    vector_bytes: int = 16  # that a thread moves at once
    is_descriptor: bool = False  # the copy engine works its addresses out
    is_carried: bool = False  # its addresses stay in registers through a loop
    is_of_floats: bool = False
    is_fenced: bool = False  # an atomic that orders the accesses round it
    distinct: Floats | None = None  # at n - 1, the share of n programs' tiles that are different
    lowest: float = np.inf  # of the offsets that were sampled
    highest: float = -np.inf


@dataclass(eq=False)
class Op:
    """An input that comes later in the same loop is the last iteration's."""

    name: str
    kind: Literal["load", "store", "dot", "elementwise", "reduce"]
    source: str
    shape: tuple[int, ...] = ()  # of its result, or of what it stores or reduces
    item_bytes: int = 4
    runs: Floats = field(default_factory=lambda: np.zeros(1))  # in each program
    passed: float = 0  # whole tiles that its mask lets through, in the mean program
    inputs: dict[Op, None] = field(default_factory=dict)
    instructions: float = 0  # for each element
    special: float = 0  # of which on the special-function unit
    length: int = 1  # of the axis that a dot or a reduction sums over
    operand_type: str = ""
    operands: tuple[tuple[Op, ...], ...] = ()  # a dot's two
    access: Access | None = None
    axes: tuple[int, ...] = ()  # along which a reduction or a scan works
    keeps_shape: bool = False  # as a scan does
    is_turned: bool = False  # a dot's second operand does not lie along the axis that is summed
    spread: dict[Op, tuple[int, ...]] = field(default_factory=dict)  # inputs that are broadcast
    repeated: float = 0  # elements a thread, where a vector is worked out in a matrix's layout
    layout: Layout = field(default_factory=Layout)
    converts: tuple[Op, ...] = ()  # inputs that come in another layout, through shared memory

    @property
    def result_shape(self) -> tuple[int, ...]:
        gone = () if self.keeps_shape else self.axes
        return tuple(length for axis, length in enumerate(self.shape) if axis not in gone)

    @property
    def result_size(self) -> int:
        return prod(self.result_shape)


@dataclass(eq=False)
class Loop:
    source: str
    body: list[Op | Loop] = field(default_factory=list)
    runs: Floats = field(default_factory=lambda: np.zeros(1))  # iterations in each program, in all
    stages: int | None = None  # its own, which pipeline every load


def items_in(body: list[Op | Loop]) -> Iterator[Op | Loop]:
    for each in body:
        yield each
        if isinstance(each, Loop):
            yield from items_in(each.body)


def ops_in(body: list[Op | Loop]) -> Iterator[Op]:
    return (each for each in items_in(body) if isinstance(each, Op))


def loops_in(body: list[Op | Loop]) -> Iterator[Loop]:
    return (each for each in items_in(body) if isinstance(each, Loop))


def looped_in(body: list[Op | Loop]) -> set[Op]:
    return {op for loop in body if isinstance(loop, Loop) for op in ops_in(loop.body)}


class Compiled(NamedTuple):
    """As Triton's compiler has them. Registers and spills are one thread's."""

    registers: int
    spills: int
    shared_bytes: int


class Call(NamedTuple):
    function: Callable[..., Any]
    names: dict[str, Any]  # its arguments, as the interpreter has them
    grid: tuple[int, int, int]
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Launch:
    name: str
    blocks: int
    warps: int
    stages: int
    most_registers: int | None
    programs: Programs
    body: list[Op | Loop]
    call: Call
    notes: tuple[str, ...] = ()  # what had to be assumed
    written: tuple[object, ...] = ()  # the tensors that it may write to
    compiled: Compiled | None = None
    is_guessed: bool = False  # an address, a mask or a branch of it
    unmeasured: tuple[str, ...] = ()  # what it uses, of which no kernel has been timed
    is_specialised: bool = False  # two groups of warps compute, and a third fetches

    @property
    def working_warps(self) -> int:
        return self.warps * (1 + self.is_specialised)
