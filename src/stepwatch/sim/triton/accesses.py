"""Loads and stores: how much they move, how it lies in memory, and who else moves it."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from stepwatch.sim.triton import stored_integers
from stepwatch.sim.triton.arithmetic import elementwise, guessed
from stepwatch.sim.triton.axes import Axis, divisor_of
from stepwatch.sim.triton.footprints import Touch
from stepwatch.sim.triton.recorder import CloseRecorder, ExactRecorder, Recorder
from stepwatch.sim.triton.records import BURST, Access, Footprint, Op
from stepwatch.sim.triton.values import (
    INT32,
    BlockPointer,
    Descriptor,
    Tile,
    Unsupported,
    as_tile,
    broadcast,
    indexed,
)

_WIDEST_BYTES = 16


def arange(at: Recorder, start: int, end: int) -> Tile:
    if not (isinstance(start, int) and isinstance(end, int)):
        raise Unsupported("arange needs constant bounds")
    if (length := end - start) < 1 or length & (length - 1):
        raise Unsupported(f"arange's length must be a power of 2, not {length}")
    axes = (Axis(length, divisor_of(start)),)
    return Tile((length,), INT32, start + at.places(length), axes=axes)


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


def _widths(pointer: Tile, mask: Tile, shape: tuple[int, ...], access: Access) -> None:
    """A loop's later iterations may prove less than its first."""
    size, vector = pointer.dtype.item_bytes, 1
    if shape:
        axes = pointer.along(shape)
        access.inner = max(range(len(shape)), key=lambda at: (axes[at].run, shape[at] > 1, -at))
        inner = axes[access.inner]
        access.aligned = max(1, min(inner.run, inner.divisor, _WIDEST_BYTES // size))
        vector = min(access.aligned, mask.along(shape)[access.inner].same)
    if not access.is_descriptor:
        access.vector_bytes = min(access.vector_bytes, size * vector)


def _sharing(at: Recorder, offsets: Any, size: int, access: Access) -> None:
    """Programs whose tiles start in the same burst are taken to share them."""
    corner = np.broadcast_to(offsets.reshape(len(offsets), -1)[:, 0], at.runs.shape) * size // BURST
    takes_part = at.runs[at.programs.in_order] > 0
    own, is_new = np.flatnonzero(takes_part), np.zeros(len(takes_part), bool)
    is_new[own[np.unique(corner[own], return_index=True)[1]]] = True
    access.distinct = np.maximum(np.cumsum(is_new), 1) / np.maximum(np.cumsum(takes_part), 1)


def _note(at: Recorder, op: Op, pointer: Tile, mask: Tile) -> None:
    rank, access = len(op.shape), op.access
    offsets, passes = pointer.at_rank(rank), mask.at_rank(rank) != 0
    assert access
    _widths(pointer, mask, op.shape, access)
    if isinstance(at, CloseRecorder):
        if original := at.originals.get(op):
            at.touches.append(Touch(original, offsets[0], passes[0], at.runs[0], at.stretch))
        return
    if at.is_first_iteration or access.distinct is None:
        _sharing(at, offsets, op.item_bytes, access)
    access.is_carried |= pointer.is_carried
    sampled: Any = (slice(None), *[-1] * rank)
    op.passed += at.programs.mean(passed := at.runs * passes[sampled])
    if len(reached := np.broadcast_to(offsets[sampled], passed.shape)[passed > 0]):
        access.lowest = min(access.lowest, float(reached.min()))
        access.highest = max(access.highest, float(reached.max()))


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
    buffer, other = pointer.buffer, as_tile(0 if other is None else other)
    new = Op(name, "store" if stored else "load", at.source, shape, pointer.dtype.item_bytes)
    if isinstance(at, ExactRecorder):
        found = Tile(shape, pointer.dtype.element_ty, made_by=(at.record(new, []),))
        found = stored_integers.read(at, found, pointer, mask, other)
        return stored_integers.write(at, name, found, pointer, mask, *stored) if stored else found
    if not pointer.is_known:
        at.assume(f"this {name}'s address", pointer, "each index is taken to be the next one up")
    if not mask.is_known:
        at.assume(f"this {name}'s mask", mask, "what is not known of it is taken to be true")
    pointer, mask = guessed(at, pointer), guessed(at, mask)
    new.access = Access(buffer, Footprint.dense(prod(shape) * new.item_bytes))
    op = at.record(new, stored)
    assert op.access
    op.inputs.update(dict.fromkeys(pointer.made_by + mask.made_by))
    _note(at, op, pointer, mask)
    pairs = zip(pointer.along(shape), mask.along(shape), strict=True)
    loaded = Tile(
        shape,
        pointer.dtype.element_ty,
        made_by=(op,),
        axes=tuple(Axis(same=min(one.same, other.same)) for one, other in pairs),
        inner=op.access.inner - len(shape) if shape else 0,
    )
    if stored and stored[0].dtype.is_floating() and stored[0].dtype != loaded.dtype:
        op.instructions = 0.5  # it narrows two at once
    if stored:
        at.written[buffer] = None
    return stored_integers.read(at, loaded, pointer, mask, other)


def through(at: Recorder, name: str, descriptor: Descriptor, offsets: Any, value: Any) -> Tile:
    """One thread asks the copy engine for the whole tile."""
    axes = tuple(range(len(descriptor.block_shape)))
    found = access(at, name, *spread_out(at, descriptor.at(offsets), axes), value)
    if own := found.made_by[0].access:
        own.inner, own.aligned = axes[-1], _WIDEST_BYTES // found.dtype.item_bytes
        own.vector_bytes, own.is_descriptor = found.numel * found.dtype.item_bytes, True
    return replace(found, inner=-1)
