"""Loads and stores: how much they move, how it lies in memory, and who else moves it."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from stepwatch.sim.triton.arithmetic import elementwise, guessed
from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.records import Access, Op
from stepwatch.sim.triton.values import (
    BOOL,
    INT32,
    BlockPointer,
    Descriptor,
    Tile,
    Unsupported,
    as_tile,
    broadcast,
    divisor_of,
    indexed,
)

_WIDEST_BYTES, SECTOR_BYTES = 16, 32


def arange(at: Recorder, start: int, end: int) -> Tile:
    if not (isinstance(start, int) and isinstance(end, int)):
        raise Unsupported("arange needs constant bounds")
    if (length := end - start) < 1 or length & (length - 1):
        raise Unsupported(f"arange's length must be a power of 2, not {length}")
    return Tile((length,), INT32, start + at.places(length), divisor=divisor_of(start), is_run=True)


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


def _strides(offsets: Any, shape: tuple[int, ...]) -> dict[int, float]:
    """The first step along each axis or, where elements repeat, the mean step."""

    def step(axis: int, sample: int) -> Any:
        along = (sample * (each == axis) for each in range(len(shape)))
        return offsets[(slice(None), *along)] - offsets[(slice(None), *[0] * len(shape))]

    return {
        axis: float(np.median(abs(step(axis, 1)))) or 2 * abs(step(axis, 2)).mean() / (length - 1)
        for axis, length in enumerate(shape)
        if offsets.shape[1 + axis] > 1 and length > 1
    }


def _layout(
    at: Recorder, pointer: Tile, mask: Tile, shape: tuple[int, ...], access: Access
) -> None:
    offsets: Any = pointer.at_rank(len(shape))
    size, strides = pointer.dtype.item_bytes, _strides(offsets, shape)
    corner, access.vector_bytes = offsets[(slice(None), *[0] * len(shape))], size
    moving = {axis: stride for axis, stride in strides.items() if stride}
    rows, row_bytes = prod(shape[axis] for axis in moving), float(size)
    if (
        moving
        and (stride := moving[axis := min(moving, key=moving.__getitem__)]) * size < SECTOR_BYTES
    ):
        # Rows that follow on from each other are one long row.
        joined = [shape[other] for other, step in moving.items() if step == stride * shape[axis]][
            :1
        ]
        rows, row_bytes = (
            rows // shape[axis] // prod(joined),
            size * stride * shape[axis] * prod(joined),
        )
        is_ragged = (((1,) * len(shape) + mask.ragged)[-len(shape) :])[axis] > 1
        if stride == 1 and pointer.is_run and not is_ragged:
            access.vector_bytes = min(_WIDEST_BYTES, size * min(pointer.divisor, shape[axis]))
    access.row_bytes = max(SECTOR_BYTES if rows > 1 else size, round(row_bytes))
    access.waste = rows * access.row_bytes / (size * prod(shape))
    takes_part = at.runs[at.programs.in_order] > 0
    own, is_new = np.flatnonzero(takes_part), np.zeros(len(takes_part), bool)
    is_new[own[np.unique(np.broadcast_to(corner, at.runs.shape)[own], return_index=True)[1]]] = True
    access.distinct = np.maximum(np.cumsum(is_new), 1) / np.maximum(np.cumsum(takes_part), 1)


def _with_integers(at: Recorder, loaded: Tile, pointer: Tile, mask: Tile, other: Tile) -> Tile:
    """What a load finds, if the launcher's values are known."""
    buffer, rank, dtype = pointer.buffer, len(loaded.shape), loaded.dtype
    if (
        not buffer
        or (values := buffer.integers) is None
        or not (values.size and dtype.is_int() and values.itemsize == dtype.item_bytes)
        or not all(each.is_known for each in (pointer, mask, other))
        or any(each.memory == buffer.memory for each in at.written)
    ):
        return loaded.forgotten(pointer.why_unknown or f"the tensor values read at {at.source}")
    places, passes = pointer.at_rank(rank), mask.at_rank(rank) != 0
    is_read = passes & (at.runs > 0).reshape(-1, *[1] * rank)
    if (is_read & ((places < 0) | (places >= values.size))).any():
        return loaded.forgotten(f"a read outside {buffer.name} at {at.source}")
    found = np.where(passes, values.take(places, mode="clip").astype(np.int64), other.at_rank(rank))
    return replace(loaded, known=found.astype(bool if dtype == BOOL else np.int64))


def access(
    at: Recorder, name: str, pointer: Any, mask: Any, value: Any = None, other: Any = None
) -> Tile:
    """With a value it is a store. Gives what was in memory."""
    if not (isinstance(pointer, Tile) and pointer.buffer):
        raise Unsupported(f"{name} needs a pointer")
    mask, stored = (
        as_tile(True if mask is None else mask),
        [] if value is None else [as_tile(value)],
    )
    shape = broadcast(pointer.shape, mask.shape, *(each.shape for each in stored))
    buffer = pointer.buffer
    if not pointer.is_known:
        at.assume(f"this {name}'s address", pointer, "each index is taken to be the next one up")
    if not mask.is_known:
        at.assume(f"this {name}'s mask", mask, "what is not known of it is taken to be true")
    pointer, mask = guessed(at, pointer), guessed(at, mask)
    new = Op(name, "store" if stored else "load", at.source, shape, pointer.dtype.item_bytes)
    new.access = Access(buffer)
    op = at.record(new, stored)
    assert op.access
    op.inputs.update(dict.fromkeys(pointer.made_by + mask.made_by))
    if at.is_first_iteration or op.access.distinct is None:
        _layout(at, pointer, mask, shape, op.access)
    op.access.is_carried |= pointer.is_carried
    passes = mask.at_rank(len(shape))[(slice(None), *[-1] * len(shape))] != 0
    op.passed += at.programs.mean(at.runs * passes)
    loaded = Tile(shape, pointer.dtype.element_ty, made_by=(op,))
    if stored:
        at.written[buffer] = None
    return _with_integers(at, loaded, pointer, mask, as_tile(0 if other is None else other))


def through(at: Recorder, name: str, descriptor: Descriptor, offsets: Any, value: Any) -> Tile:
    """One thread asks the copy engine for the whole tile."""
    axes = tuple(range(len(descriptor.block_shape)))
    found = access(at, name, *spread_out(at, descriptor.at(offsets), axes), value)
    if own := found.made_by[0].access:
        own.vector_bytes, own.is_descriptor = found.numel * found.dtype.item_bytes, True
    return found
