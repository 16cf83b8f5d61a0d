"""Tiles whose indices are known and whose data is not."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import KernelError
from stepwatch.sim.triton.records import Buffer, Op

ALIGNED = 16
SAMPLES = 3  # along an axis: its first two places, and one that differs between programs
_TYPE = re.compile(r"(?:\w+\.)*(bool|u?int|b?float|fp|bf)(\d*)(\w*)")


class Unsupported(Exception):
    """The interpreter adds the source line."""


class Uncompilable(Unsupported):
    """Triton would refuse it too."""


class UncompilableError(KernelError):
    """An autotuner passes over such a configuration."""


class DType(NamedTuple):
    """`family` is "int", "fp" or "bf"."""

    family: str
    bits: int
    is_pointer: bool = False

    def __str__(self) -> str:
        return f"{'*' if self.is_pointer else ''}{self.family}{self.bits}"

    @property
    def item_bytes(self) -> int:
        return max(1, self.bits // 8)

    @property
    def itemsize(self) -> int:
        return self.item_bytes

    @property
    def element_ty(self) -> DType:
        return self._replace(is_pointer=False)

    @property
    def primitive_bitwidth(self) -> int:
        return self.bits

    def is_floating(self) -> bool:
        return self.family != "int" and not self.is_pointer

    def is_int(self) -> bool:
        return self.family == "int" and not self.is_pointer

    def is_ptr(self) -> bool:
        return self.is_pointer


BOOL, INT32, FP32 = DType("int", 1), DType("int", 32), DType("fp", 32)


def dtype_of(given: object) -> DType | None:
    """From Triton's, PyTorch's or NumPy's name for it."""
    if isinstance(given, DType):
        return given
    if not (found := _TYPE.fullmatch(str(given))) or not (found[2] or found[1] == "bool"):
        return None
    if found[1] == "bool":
        return BOOL
    return DType(
        "int" if "int" in found[1] else "bf" if found[1][0] == "b" else "fp", int(found[2])
    )


@dataclass(frozen=True)
class Tile:
    """`known` has an axis for the programs, and SAMPLES places along each of the tile's.

    A pointer's are offsets into its buffer. `divisor` is what the compiler can prove its values
    are a multiple of or, for a run of consecutive ones, the first. `ragged` has the lengths of the
    axes along which a mask may change anywhere. With both `known` and `why_unknown`, it is a guess.
    """

    shape: tuple[int, ...]
    dtype: DType
    known: NDArray[Any] | None = None
    why_unknown: str = ""
    made_by: tuple[Op, ...] = ()
    buffer: Buffer | None = None
    divisor: int = 1
    is_run: bool = False
    ragged: tuple[int, ...] = ()
    is_carried: bool = False  # from one iteration to the next, so it has to stay in registers
    put_off: int = 0  # instructions for each element, which an address would not cost

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def is_known(self) -> bool:
        return self.known is not None and not self.why_unknown

    def needed(self, what: str) -> NDArray[Any]:
        if self.known is None or self.why_unknown:
            raise Unsupported(
                f"{what} depends on {self.why_unknown}, which the simulator cannot follow"
            )
        return self.known

    def at_rank(self, rank: int) -> NDArray[Any]:
        assert self.known is not None
        return self.known[(slice(None), *[None] * (rank - len(self.shape)))]

    def forgotten(self, why: str) -> Tile:
        return replace(self, known=None, why_unknown=self.why_unknown or why)


class BlockPointer(NamedTuple):
    base: Tile
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offsets: tuple[Any, ...]
    block_shape: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.base.dtype


@dataclass(frozen=True)
class Descriptor:
    base: Tile
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    block_shape: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.base.dtype.element_ty

    def at(self, offsets: Any) -> BlockPointer:
        return BlockPointer(self.base, self.shape, self.strides, tuple(offsets), self.block_shape)


def divisor_of(number: int) -> int:
    return min(ALIGNED, number & -number) or ALIGNED


def as_tile(value: object) -> Tile:
    if isinstance(value, Tile):
        return value
    if isinstance(value, bool | int):
        dtype = BOOL if isinstance(value, bool) else INT32
        return Tile(
            (),
            dtype,
            np.array([value % 2**63 if value >= 2**63 else value]),
            divisor=divisor_of(value),
        )
    if isinstance(value, float):
        return Tile((), FP32, np.array([value]))
    raise Unsupported(f"a number or a tile is needed, not {value!r}")


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return shapes[0] if len(set(shapes)) == 1 else tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        raise Unsupported(f"the shapes {' and '.join(map(str, shapes))} do not fit") from None


def indexed(tile: Tile, index: tuple[Any, ...]) -> Tile:
    if any(each is not None and each != slice(None) for each in index):
        raise Unsupported("a tile can be indexed only with : and None")

    def expanded(lengths: tuple[int, ...]) -> tuple[int, ...]:
        rest = iter(lengths)
        return (*(1 if each is None else next(rest, 1) for each in index), *rest)

    known = None if tile.known is None else tile.known[(slice(None), *index)]
    ragged = tile.ragged and expanded(tile.ragged)
    return replace(tile, shape=expanded(tile.shape), known=known, ragged=ragged)


def permuted(tile: Tile, order: tuple[int, ...]) -> Tile:
    known = None if tile.known is None else tile.known.transpose(0, *(1 + at for at in order))
    return replace(tile, shape=tuple(tile.shape[at] for at in order), known=known, ragged=())
