"""What one launch of a Triton kernel does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.timeline.model import Column

Floats = NDArray[np.float64]
IN_ORDER, _SPREAD = 1_056, 512
_GOLDEN = 0.6180339887498949


class Programs(NamedTuple):
    """The programs that are followed: the first ones in order, and a fair sample of them all."""

    ids: Column
    in_order: slice
    fair: slice

    @staticmethod
    def of(count: int) -> Programs:
        if count <= IN_ORDER:
            return Programs(
                np.tile(np.arange(count), -(-_SPREAD // count)), slice(count), slice(None)
            )
        spread = (np.arange(_SPREAD) * _GOLDEN % 1 * count).astype(np.int64)
        return Programs(np.r_[np.arange(IN_ORDER), spread], slice(IN_ORDER), slice(IN_ORDER, None))

    def mean(self, values: Floats) -> float:
        return float(values[self.fair].mean())


@dataclass(eq=False)
class Buffer:
    name: str
    size: int | None  # bytes


@dataclass
class Access:
    buffer: Buffer
    active: float = 1  # the share of the tile that its mask lets through
    row_bytes: int = 0  # that lie together in memory
    vector_bytes: int = 16  # that a thread moves at once
    is_carried: bool = False  # its addresses stay in registers through a loop
    distinct: Column | None = None  # at n - 1, how many different tiles the first n programs touch


@dataclass(eq=False)
class Op:
    """An input that comes later in the same loop is the last iteration's."""

    name: str
    kind: Literal["load", "store", "dot", "elementwise", "reduce"]
    source: str
    shape: tuple[int, ...] = ()  # of its result, or of what it stores or reduces
    item_bytes: int = 4
    runs: Floats = field(default_factory=lambda: np.zeros(1))  # in each program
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


def ops_in(body: list[Op | Loop]) -> Iterator[Op]:
    for each in body:
        yield from ops_in(each.body) if isinstance(each, Loop) else (each,)


@dataclass(frozen=True)
class Launch:
    name: str
    blocks: int
    warps: int
    stages: int
    most_registers: int | None
    programs: Programs
    body: list[Op | Loop]
