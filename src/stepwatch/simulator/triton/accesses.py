"""Loads and stores: how much they move, how it lies in memory, and who else moves it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from stepwatch.simulator.triton.arithmetic import elementwise
from stepwatch.simulator.triton.recorder import Recorder
from stepwatch.simulator.triton.records import Access, Op
from stepwatch.simulator.triton.values import (
    INT32,
    SAMPLES,
    BlockPointer,
    Tile,
    Unsupported,
    as_tile,
    broadcast,
    divisor_of,
    indexed,
)

_WIDEST_BYTES = 16


def arange(at: Recorder, start: int, end: int) -> Tile:
    if not (isinstance(start, int) and isinstance(end, int)):
        raise Unsupported("arange needs constant bounds")
    if (length := end - start) < 1 or length & (length - 1):
        raise Unsupported(f"arange's length must be a power of 2, not {length}")
    places = np.zeros((len(at.runs), SAMPLES), np.int64)
    places[:, 1], places[:, 2] = min(1, length - 1), at.fractions() * length
    return Tile((length,), INT32, start + places, divisor=divisor_of(start), is_run=True)


def spread_out(at: Recorder, block: BlockPointer, checked: tuple[int, ...]) -> tuple[Tile, Any]:
    """A block pointer's addresses, and the mask of its boundary check."""
    pointer, mask, rank = block.base, None, len(block.block_shape)
    for axis, length in enumerate(block.block_shape):
        along = tuple(slice(None) if each == axis else None for each in range(rank))
        index = indexed(elementwise(at, "add", arange(at, 0, length), block.offsets[axis]), along)
        pointer = elementwise(
            at, "add", pointer, elementwise(at, "mul", index, block.strides[axis])
        )
        if axis in checked:
            inside = elementwise(at, "lt", index, block.shape[axis])
            mask = inside if mask is None else elementwise(at, "and_", mask, inside)
    return pointer, mask


def _layout(
    at: Recorder, pointer: Tile, mask: Tile, shape: tuple[int, ...], access: Access
) -> None:
    offsets: Any = pointer.at_rank(len(shape))
    size = pointer.dtype.item_bytes
    corner, access.row_bytes, access.vector_bytes = (
        offsets[(slice(None), *[0] * len(shape))],
        size,
        size,
    )
    strides = {
        axis: np.median(
            offsets[(slice(None), *(int(each == axis) for each in range(len(shape))))] - corner
        )
        for axis in range(len(shape))
        if offsets.shape[1 + axis] > 1
    }
    for axis, stride in strides.items():
        if stride == 1:
            access.row_bytes = size * shape[axis]
            # Rows that follow on from each other are one long row.
            rest = [
                other for other, step in strides.items() if other != axis and step == shape[axis]
            ]
            access.row_bytes *= shape[rest[0]] if rest else 1
            is_ragged = (((1,) * len(shape) + mask.ragged)[-len(shape) :])[axis] > 1
            elements = 1 if is_ragged else min(pointer.divisor, shape[axis])
            access.vector_bytes = min(_WIDEST_BYTES, size * elements)
    corners = np.broadcast_to(corner, at.runs.shape)[at.programs.in_order]
    is_new = np.zeros(len(corners), bool)
    is_new[np.unique(corners, return_index=True)[1]] = True
    access.distinct = np.cumsum(is_new)


def access(at: Recorder, name: str, pointer: Any, mask: Any, value: Any = None) -> Tile:
    """With a value it is a store. Gives what was in memory."""
    if not (isinstance(pointer, Tile) and pointer.buffer):
        raise Unsupported(f"{name} needs a pointer")
    mask, stored = (
        as_tile(True if mask is None else mask),
        [] if value is None else [as_tile(value)],
    )
    shape = broadcast(pointer.shape, mask.shape, *(each.shape for each in stored))
    pointer.needed(f"this {name}'s address")
    mask.needed(f"this {name}'s mask")
    new = Op(name, "store" if stored else "load", at.source, shape, pointer.dtype.item_bytes)
    new.access = Access(pointer.buffer)
    op = at.record(new, stored)
    assert op.access
    if at.is_first_iteration or op.access.distinct is None:
        _layout(at, pointer, mask, shape, op.access)
    op.access.is_carried = pointer.is_carried
    passes = mask.at_rank(len(shape))[(slice(None), *[-1] * len(shape))] != 0
    op.access.active = at.programs.mean(at.runs * passes) / (at.programs.mean(at.runs) or 1)
    loaded = Tile(shape, pointer.dtype.element_ty, None, f"the tensor values read at {at.source}")
    return replace(loaded, made_by=(op,))
