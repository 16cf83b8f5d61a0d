"""Tiles whose indices are known and whose data is not."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import KernelError
from stepwatch.sim.triton.axes import Axis, divisor_of
from stepwatch.sim.triton.records import Buffer, Op

_TYPE = re.compile(r"(?:\w+\.)*(bool|u?int|b?float|fp|bf)(\d*)(\w*)")


class Unsupported(Exception):
    """The interpreter adds the source line."""


class Uncompilable(Unsupported):
    """Triton would refuse it too."""


class UncompilableError(KernelError):
    """An autotuner passes over such a configuration."""


class DType(NamedTuple):
    """`family` is "int", "uint", "fp" or "bf"."""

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
        return not (self.family.endswith("int") or self.is_pointer)

    def is_int(self) -> bool:
        return self.family.endswith("int") and not self.is_pointer

    def is_int_signed(self) -> bool:
        return self.is_int() and self.family == "int"

    def is_int_unsigned(self) -> bool:
        return self.is_int() and self.family == "uint"

    def wrapped(self, integers: NDArray[Any]) -> NDArray[Any]:
        """As a register of this type holds them."""
        if self.bits == 1:
            return integers.astype(bool)
        return integers.astype(np.int64).astype(f"{self.family}{self.bits}").astype(np.int64)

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
    family = found[1] if "int" in found[1] else "bf" if found[1][0] == "b" else "fp"
    return DType(family, int(found[2]))


@dataclass(frozen=True)
class Tile:
    """`known` has an axis for the programs, and the recorder's places along each of the tile's.

    A vector may have all its places, and then one more that is the sample.
    A pointer's are offsets into its buffer. With both `known` and `why_unknown`, it is a guess.
    """

    shape: tuple[int, ...]
    dtype: DType
    known: NDArray[Any] | None = None
    why_unknown: str = ""
    made_by: tuple[Op, ...] = ()
    buffer: Buffer | None = None
    divisor: int = 1  # of all its values, as far as the compiler can prove
    axes: tuple[Axis, ...] = ()  # if it can prove more
    is_constant: bool = False  # the compiler has its value
    inner: int = 0  # the axis along which it lay in memory, from the end. 0 if it was not loaded
    is_carried: bool = False  # from one iteration to the next, so it has to stay in registers
    put_off: int = 0  # instructions for each element, which an address would not cost

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def is_known(self) -> bool:
        return self.known is not None and not self.why_unknown

    @property
    def is_one(self) -> bool:
        return self.is_constant and self.known is not None and self.known.item() == 1

    def needed(self, what: str) -> NDArray[Any]:
        if self.known is None or self.why_unknown:
            raise Unsupported(
                f"{what} depends on {self.why_unknown}, which the simulator cannot follow"
            )
        return self.known

    def at_rank(self, rank: int) -> NDArray[Any]:
        known = (self.sampled() if rank > 1 else self).known
        assert known is not None
        return known[(slice(None), *[None] * (rank - len(self.shape)))]

    def sampled(self) -> Tile:
        """A matrix has no room for all of a vector's places."""
        if self.known is None or len(self.shape) != 1 or self.known.shape[1] <= self.numel:
            return self
        return replace(self, known=self.known[:, [0, -1]])

    def whole(self, programs: int) -> NDArray[Any]:
        known = self.needed("this tile")[(slice(None), *map(slice, self.shape))]
        return np.broadcast_to(known, (programs, *self.shape))

    def along(self, shape: tuple[int, ...]) -> list[Axis]:
        """Once it is broadcast to that shape."""
        new = len(shape) - len(self.shape)
        axes = self.axes or (Axis(1, self.divisor),) * len(self.shape)
        return [
            axes[at - new]
            if at >= new and self.shape[at - new] == length
            else Axis(1, self.divisor, length)
            for at, length in enumerate(shape)
        ]

    def proved(self, axes: Iterable[Axis]) -> Tile:
        axes = tuple(axes)
        return replace(self, axes=axes, divisor=min(each.common_divisor for each in axes))

    def reshaped(self, shape: tuple[int, ...], why: str) -> Tile:
        return replace(self.forgotten(why), shape=shape, axes=(), inner=0)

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
            is_constant=True,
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

    spare = [at for at, each in enumerate(index) if each is not None][len(tile.shape) :]
    index = tuple(each for at, each in enumerate(index) if at not in spare)  # as Triton allows

    def expanded(old: tuple[Any, ...], new: Any) -> tuple[Any, ...]:
        rest = iter(old)
        return (*(new if each is None else next(rest, new) for each in index), *rest)

    known = (tile.sampled() if None in index else tile).known
    known = None if known is None else known[(slice(None), *index)]
    axes = tile.axes and expanded(tile.axes, Axis(1, tile.divisor))
    return replace(tile, shape=expanded(tile.shape, 1), known=known, axes=axes)


def permuted(tile: Tile, order: tuple[int, ...]) -> Tile:
    rank = len(order)
    known = None if tile.known is None else tile.known.transpose(0, *(1 + at for at in order))
    return replace(
        tile,
        shape=tuple(tile.shape[at] for at in order),
        known=known,
        axes=tile.axes and tuple(tile.axes[at] for at in order),
        inner=tile.inner and order.index(rank + tile.inner) - rank,
    )
