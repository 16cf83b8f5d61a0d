"""A C++ call's tiles and tensors, and the bytes that their layouts give a part of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from stepwatch.sim.machine import GLOBAL, ITEM_BYTES
from stepwatch.sim.tile.language.data import Block
from stepwatch.sim.tile.program import LARGEST_ADDRESS, Access

_NUMBER, _TILE = 0, 1
_SPACES = ("UB", "L1", "L0A", "L0B", "L0C", "BT")
_KINDS, _COLUMN_MAJOR, _NZ = ("f", "i", "u", "bf"), 1, 2
_FRACTAL_ROWS, _FRACTAL_ROW_BYTES, _MOST_MATRICES = 16, 32, 256
Shape = tuple[int, int]


def strided(space: str, offset: int, size: int, rows: int, pitch: int) -> Access:
    if rows == 1 or pitch <= size:
        return Access(space, offset, (rows - 1) * pitch + size)
    return Access(space, offset, size, rows, pitch)


class Tile(NamedTuple):
    dtype: str
    space: str
    is_column_major: bool
    fractals: int  # 0 for none, 1 if each is row-major and 2 if column-major
    size: Shape
    valid: Shape
    address: int

    def block(self, shape: Shape) -> Block:
        """For the checks and the cost, which know no layouts."""
        return Block(
            self.space, self.address, *shape, shape[1] * ITEM_BYTES[self.dtype], self.dtype
        )

    def holds(self, shape: Shape) -> bool:
        return shape[0] <= self.size[0] and shape[1] <= self.size[1]

    def access(self, shape: Shape | None = None, corner: Shape = (0, 0)) -> Access:
        """By default, of its valid part."""
        item, is_turned = (
            ITEM_BYTES[self.dtype],
            self.fractals == 2 or (not self.fractals and self.is_column_major),
        )
        (height, width), (rows, columns), (top, left) = (
            each[::-1] if is_turned else each for each in (self.size, shape or self.valid, corner)
        )
        if not self.fractals:
            return strided(
                self.space,
                self.address + (top * width + left) * item,
                columns * item,
                rows,
                width * item,
            )
        across = _FRACTAL_ROWS if self.space == "L0C" else _FRACTAL_ROW_BYTES // item
        strips, row_bytes = -(-(left + columns) // across) - left // across, across * item
        if self.is_column_major != is_turned:  # a strip of fractals runs down the whole tile
            offset = (left // across * height + top) * row_bytes
            return strided(
                self.space, self.address + offset, rows * row_bytes, strips, height * row_bytes
            )
        bands, fractal = (
            -(-(top + rows) // _FRACTAL_ROWS) - top // _FRACTAL_ROWS,
            _FRACTAL_ROWS * row_bytes,
        )
        pitch = -(-width // across) * fractal
        offset = top // _FRACTAL_ROWS * pitch + left // across * fractal
        return strided(self.space, self.address + offset, strips * fractal, bands, pitch)


class Tensor(NamedTuple):
    dtype: str
    layout: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @property
    def matrix(self) -> Shape:
        """Its outer dimensions count as more rows or, if it is column-major, more columns."""
        outer, (rows, columns) = prod(self.shape[:3]), self.shape[3:]
        if self.layout == _NZ:
            return self.shape[2] * rows, self.shape[0] * self.shape[1] * columns
        return (rows, outer * columns) if self.layout == _COLUMN_MAJOR else (outer * rows, columns)

    def block(self, shape: Shape) -> Block:
        return Block(GLOBAL, 0, *shape, shape[1] * ITEM_BYTES[self.dtype], self.dtype)

    def accesses(self, shape: Shape) -> tuple[Access, ...]:
        """Of that much of its matrix."""
        item, outer = (
            ITEM_BYTES[self.dtype],
            list(zip(self.shape[:3], self.stride[:3], strict=True)),
        )
        inner = list(zip(self.shape[3:], self.stride[3:], strict=True))
        if prod(self.shape[:3]) == 1:
            inner = list(zip(shape, self.stride[3:], strict=True))
        # A row's own stride is taken to be 1, as the hardware takes it.
        *more, (run, _) = inner[::-1] if self.layout == _COLUMN_MAJOR else inner
        levels: list[tuple[int, int]] = []
        for count, stride in reversed([each for each in outer + more if each[0] > 1]):
            if not levels and stride == run:
                run *= count
            elif levels and stride == levels[-1][0] * levels[-1][1]:
                levels[-1] = (levels[-1][0] * count, levels[-1][1])
            else:
                levels.append((count, stride))
        (rows, pitch), *others = levels or [(1, 0)]
        if prod(count for count, _ in others) > _MOST_MATRICES or min(self.stride) < 0:
            raise ValueError(
                f"a tensor of shape {self.shape} with strides {self.stride} cannot be followed"
            )
        starts = map(sum, product(*(range(0, n * step or 1, step or 1) for n, step in others)))
        found = tuple(strided(GLOBAL, at * item, run * item, rows, pitch * item) for at in starts)
        if found[-1].end > LARGEST_ADDRESS:
            raise ValueError(f"a tensor with strides {self.stride} is larger than any memory")
        return found


def _dtype(code: int) -> str:
    size, kind = divmod(code, 4)
    if (name := f"{_KINDS[kind]}{8 * size}") not in ITEM_BYTES:
        raise ValueError(
            f"no tile or tensor has the type {name}: choose from {', '.join(ITEM_BYTES)}"
        )
    return name


def operands_of(words: Sequence[int]) -> Iterator[int | Tile | Tensor]:
    while words:
        if words[0] == _NUMBER:
            yield words[1]
            words = words[2:]
        elif words[0] == _TILE:
            code, space, outer, inner, *sizes, address = words[1:10]
            size, valid = (sizes[0], sizes[1]), (sizes[2], sizes[3])
            yield Tile(_dtype(code), _SPACES[space], bool(outer), inner, size, valid, address)
            words = words[10:]
        else:
            yield Tensor(_dtype(words[1]), words[2], tuple(words[3:8]), tuple(words[8:13]))
            words = words[13:]
