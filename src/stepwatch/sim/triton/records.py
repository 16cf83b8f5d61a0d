"""What one launch of a Triton kernel does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.recording.timeline import Column, Floats

IN_ORDER, _SPREAD = 1_056, 512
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
    integers: NDArray[Any] | None = None  # its values before the launch


@dataclass
class Access:
    buffer: Buffer
    row_bytes: int = 0  # that lie together in memory
    waste: float = 1  # bytes moved for each that is wanted, since memory comes in sectors
    vector_bytes: int = 16  # that a thread moves at once
    is_descriptor: bool = False  # the copy engine works its addresses out
    is_carried: bool = False  # its addresses stay in registers through a loop
    distinct: Floats | None = None  # at n - 1, the share of n programs' tiles that are different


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


class Compiled(NamedTuple):
    """As Triton's compiler has them. Registers and spills are one thread's."""

    registers: int
    spills: int
    shared_bytes: int


@dataclass(frozen=True)
class Launch:
    name: str
    blocks: int
    warps: int
    stages: int
    most_registers: int | None
    programs: Programs
    body: list[Op | Loop]
    notes: tuple[str, ...] = ()  # what had to be assumed
    written: tuple[object, ...] = ()  # the tensors that it may write to
    compiled: Compiled | None = None
