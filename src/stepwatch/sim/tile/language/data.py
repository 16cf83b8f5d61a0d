"""Tensors in global memory and tiles in a unit's buffers. They have addresses but no data."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any, NamedTuple

from stepwatch.errors import BadArgumentError
from stepwatch.sim.machine import GLOBAL, ITEM_BYTES
from stepwatch.sim.tile.language.recording import (
    Recording,
    Storage,
    current,
    current_or_none,
    issue,
)
from stepwatch.sim.tile.language.unknown import Unknown
from stepwatch.sim.tile.program import LARGEST_ADDRESS, Access, Form

_TYPE_NAMES = {
    "float16": "f16",
    "fp16": "f16",
    "half": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "fp32": "f32",
    "float": "f32",
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "int32": "i32",
    "uint16": "u16",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
}


class Block(NamedTuple):
    """What an instruction sees of a tile, or of a tensor but for its place."""

    space: str
    address: int
    rows: int
    columns: int
    pitch: int  # in bytes
    dtype: str

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def access(self) -> Access:
        size = self.columns * ITEM_BYTES[self.dtype]
        if self.rows == 1 or size == self.pitch:
            return Access(self.space, self.address, self.rows * size)
        return Access(self.space, self.address, size, self.rows, self.pitch)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} {self.dtype} in {self.space}"


def _dtype(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if (name := _TYPE_NAMES.get(name, name)) not in ITEM_BYTES:
        raise BadArgumentError(f"unknown dtype {dtype!r}: choose from {', '.join(ITEM_BYTES)}")
    return name


def _shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(index, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        sizes = ()
    if not sizes or min(sizes) < 1 or prod(sizes) > LARGEST_ADDRESS // 8:
        raise BadArgumentError(
            f"a shape is whole numbers from 1 up, of a size that fits memory, not {shape!r}"
        )
    return sizes


def _address(address: Any) -> int:
    if not hasattr(address, "__index__") or not 0 <= address < LARGEST_ADDRESS // 2:
        raise BadArgumentError(f"an address is a number of bytes from 0 up, not {address!r}")
    return index(address)


def aligned(address: Any, burst: int = 0) -> int:
    """A tile's."""
    if _address(address) % (burst := burst or current().machine.memory.burst_bytes):
        raise ValueError(f"a tile must be aligned to {burst} bytes, and address {address:,} is not")
    return index(address)


def _cut(part: int | slice, size: int) -> tuple[int, int]:
    """The start and the length. A slice stops at the end, as in NumPy."""
    if isinstance(part, slice):
        start, stop, step = part.indices(size)
        if step != 1 or stop <= start:
            raise ValueError(
                f"[{part.start}:{part.stop}] of {size} must be neither empty nor stepped"
            )
        return start, stop - start
    if not hasattr(part, "__index__"):
        raise ValueError(f"an index is a whole number or a slice, not {part!r}")
    if not -size <= index(part) < size:
        raise ValueError(f"index {part} is outside a dimension of {size}")
    return index(part) % size, 1


class Tensor:
    """Row-major, in global memory. Index it as in NumPy, down to two dimensions, to move a part.

    One that a kernel makes is the same on every unit and core that gives it that name or, with no
    name, that reaches that line by the same calls.
    """

    __slots__ = ("dtype", "offset", "shape", "storage", "strides")

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: object = "f16",
        name: str = "",
        address: int | None = None,
    ) -> None:
        self.shape, self.dtype, self.offset = _shape(shape), _dtype(dtype), 0
        item = ITEM_BYTES[self.dtype]
        self.strides = tuple(item * prod(self.shape[i + 1 :]) for i in range(len(self.shape)))
        frame = sys._getframe(1)
        label = str(name) or f"the tensor made on line {frame.f_lineno}"
        self.storage = Storage(
            label, item * prod(self.shape), None if address is None else _address(address)
        )
        if recording := current_or_none():
            self.storage = recording.share(self.storage, str(name), frame)

    def __getitem__(self, parts: Any) -> Tensor:
        parts = parts if isinstance(parts, tuple) else (parts,)
        if parts and parts[-1] is ...:
            parts = parts[:-1]
        if len(parts) > len(self.shape):
            raise ValueError(
                f"{len(parts)} indices are too many for a tensor of shape {self.shape}"
            )
        view = object.__new__(Tensor)
        shape, strides, offset = [], [], self.offset
        for part, size, stride in zip(parts, self.shape, self.strides, strict=False):
            start, length = _cut(part, size)
            offset += start * stride
            if isinstance(part, slice):
                shape.append(length)
                strides.append(stride)
        view.shape, view.strides = (
            (*shape, *self.shape[len(parts) :]),
            (*strides, *self.strides[len(parts) :]),
        )
        view.dtype, view.offset, view.storage = self.dtype, offset, self.storage
        return view

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {self.dtype!r})"


def block_of(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Block:
    """A tensor's, at address 0."""
    item = ITEM_BYTES[dtype]
    if not shape or strides[-1] != item:  # its last dimension was indexed away
        shape, strides = (*shape, 1), (*strides, item)
    if len(shape) > 2:
        raise ValueError(f"a transfer has two dimensions at most, and this tensor has {shape}")
    rows, pitch = (shape[0], strides[0]) if len(shape) == 2 else (1, shape[0] * item)
    return Block(GLOBAL, 0, rows, shape[-1], pitch, dtype)


class Operand:
    """One for each distinct block, so that an instruction is recognised by identity alone."""

    __slots__ = ("block", "parts")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.parts: dict[tuple[Any, ...], Operand] = {}


def operand_for(block: Block) -> Operand:
    known: Operand = current().tiles.setdefault(block, Operand(block))
    return known


class Tile:
    """Row-major, in one of a unit's buffers: after the unit's last tile there, or at `address`."""

    __slots__ = ("operand",)

    def __init__(
        self,
        space: str,
        shape: int | Sequence[int],
        dtype: object = "f16",
        address: int | None = None,
    ) -> None:
        recording, sizes, name = current(), _shape(shape), _dtype(dtype)
        machine = recording.machine
        spaces = [each for unit in machine.units.values() for each in unit.buffers_kib]
        if space not in spaces:
            raise ValueError(f"a tile lies in one of {', '.join(spaces)}, not in {space!r}")
        if len(sizes) > 2:
            raise ValueError(f"a tile has two dimensions at most, not {sizes}")
        rows, columns = (1, *sizes)[-2:]
        pitch, burst = columns * ITEM_BYTES[name], machine.memory.burst_bytes
        start = recording.used_bytes[space] if address is None else aligned(address)
        end = -(-(start + rows * pitch) // burst) * burst
        recording.used_bytes[space] = max(recording.used_bytes[space], end)
        self.operand = operand_for(Block(space, start, rows, columns, pitch, name))

    @property
    def shape(self) -> tuple[int, int]:
        return self.operand.block.shape

    @property
    def dtype(self) -> str:
        return self.operand.block.dtype

    @property
    def space(self) -> str:
        return self.operand.block.space

    @property
    def address(self) -> int:
        return self.operand.block.address

    def __getitem__(self, parts: Any) -> Tile:
        """`[rows, columns]`. One index alone is of rows, or of columns if there is only one row."""
        whole = self.operand
        if not isinstance(parts, tuple):
            parts = (slice(None), parts) if whole.block.rows == 1 else (parts, slice(None))
        if len(parts) != 2:
            raise ValueError("a tile takes one index or two")
        view = object.__new__(Tile)
        rows, columns = parts
        try:
            key: tuple[Any, ...] = (
                rows.start,
                rows.stop,
                rows.step,
                columns.start,
                columns.stop,
                columns.step,
            )
        except AttributeError:
            key = (repr(parts),)
        if key not in whole.parts:
            block = whole.block
            whole.parts[key] = operand_for(
                part_of(block, _cut(rows, block.rows), _cut(columns, block.columns))
            )
        view.operand = whole.parts[key]
        return view

    def GetValue(self, index: int) -> Unknown:
        """Reads an element on the scalar pipe. Elements are counted row by row."""
        recording = issue(scalar_access, "GetValue", self.operand, self._offset(index))
        return Unknown(recording.forms[recording.issued[-1]].source)

    def SetValue(self, index: int, value: object) -> None:
        issue(scalar_access, "SetValue", self.operand, self._offset(index))

    def _offset(self, element: int) -> int:
        block = self.operand.block
        row, column = divmod(_cut(index(element), block.rows * block.columns)[0], block.columns)
        return row * block.pitch + column * ITEM_BYTES[block.dtype]

    def __repr__(self) -> str:
        return f"Tile({self.space!r}, {self.shape}, {self.dtype!r}, address={self.address})"


def scalar_access(recording: Recording, op: str, tile: Operand, offset: int) -> Form:
    block, unit = tile.block, recording.unit
    element = (Access(block.space, block.address + offset, ITEM_BYTES[block.dtype]),)
    reads, writes = (element, ()) if op == "GetValue" else ((), element)
    cycles = recording.machine.pipes[unit.dispatcher].startup_cycles
    return Form(unit.name, op, unit.dispatcher, cycles=cycles, reads=reads, writes=writes)


def TRESHAPE(dst: Tile, src: Tile) -> None:
    """Makes `dst` another view of the bytes of `src`. It takes no time."""
    own, other = dst.operand.block, src.operand.block
    if (
        own.space != other.space
        or own.access().end - own.address != other.access().end - other.address
    ):
        raise ValueError(f"TRESHAPE cannot view {other} as {own}: they differ in space or size")
    dst.operand = operand_for(own._replace(address=other.address))


def part_of(block: Block, rows: tuple[int, int], columns: tuple[int, int]) -> Block:
    """Each pair is a start and a length."""
    address = block.address + rows[0] * block.pitch + columns[0] * ITEM_BYTES[block.dtype]
    return block._replace(address=address, rows=rows[1], columns=columns[1])


def TASSIGN(tile: Tile, address: int) -> None:
    """Moves a tile to another address in its buffer. It takes no time."""
    tile.operand = operand_for(tile.operand.block._replace(address=aligned(address)))
