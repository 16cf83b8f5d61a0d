"""What loads find in tensors of integers, and what stores and atomics leave there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.sim.triton.recorder import ExactRecorder, Recorder
from stepwatch.sim.triton.records import ANY_ADDRESS
from stepwatch.sim.triton.values import BOOL, Tile, Unsupported

_ATOMICS: dict[str, np.ufunc] = {
    "atomic_add": np.add,
    "atomic_max": np.maximum,
    "atomic_min": np.minimum,
    "atomic_and": np.bitwise_and,
    "atomic_or": np.bitwise_or,
    "atomic_xor": np.bitwise_xor,
}


def _integers(at: Recorder, pointer: Tile) -> NDArray[Any] | None:
    assert pointer.buffer
    values, dtype = at.integers(pointer.buffer), pointer.dtype.element_ty
    fits = values is not None and values.size and values.itemsize == dtype.item_bytes
    return values if fits and dtype.is_int() else None


def _running(at: Recorder, mask: Tile, rank: int) -> NDArray[Any]:
    return np.asarray((mask.at_rank(rank) != 0) & (at.runs > 0).reshape(-1, *[1] * rank))


def read(at: Recorder, loaded: Tile, pointer: Tile, mask: Tile, other: Tile) -> Tile:
    """`loaded`, with its values if they are known."""
    values, rank = _integers(at, pointer), len(loaded.shape)
    unknown = loaded.forgotten(pointer.why_unknown or f"the tensor values read at {at.source}")
    if values is None or not all(each.is_known for each in (pointer, mask, other)):
        return unknown
    places, is_read = pointer.at_rank(rank), _running(at, mask, rank)
    if (is_read & ((places < 0) | (places >= values.size))).any():
        assert pointer.buffer
        return loaded.forgotten(f"a read outside {pointer.buffer.name} at {at.source}")
    if np.ndim(gaps := np.ma.getmask(values)) and (is_read & gaps.take(places, mode="clip")).any():
        return unknown
    found = np.ma.getdata(values).take(places, mode="clip").astype(np.int64)
    found = np.where(mask.at_rank(rank) != 0, found, other.at_rank(rank))
    return replace(loaded, known=found.astype(bool if loaded.dtype == BOOL else np.int64))


def _added_before(places: NDArray[Any], amounts: NDArray[Any]) -> NDArray[Any]:
    """What the earlier lanes add at each lane's own place."""
    order = np.argsort(places, kind="stable")
    totals, found = np.cumsum(amounts[order]) - amounts[order], np.empty(len(order), np.int64)
    found[order] = totals - totals[np.searchsorted(places[order], places[order])]
    return found


def write(at: ExactRecorder, name: str, old: Tile, pointer: Tile, mask: Tile, value: Tile) -> Tile:
    """Programs take turns in their order. Gives what an atomic finds, from what was there."""
    assert pointer.buffer
    if pointer.buffer.tensor is ANY_ADDRESS:
        raise Unsupported("a store through an address may reach any tensor")
    values, rank = _integers(at, pointer), len(old.shape)
    unknown = old.forgotten(f"the atomic at {at.source}")
    if values is None or not (pointer.is_known and mask.is_known):
        at.forget(pointer.buffer)
        return unknown
    whole = (len(at.runs), *old.shape)
    running = np.broadcast_to(_running(at, mask, rank), whole)
    places = np.broadcast_to(pointer.at_rank(rank), whole)[running]
    if ((places < 0) | (places >= values.size)).any():
        raise Unsupported(f"this writes outside {pointer.buffer.name}")
    cells, gaps = np.ma.getdata(values), np.ma.getmaskarray(values)
    if not (value.is_known and name in ("store", *_ATOMICS)):
        gaps[places] = True
        return unknown
    given = np.broadcast_to(value.at_rank(rank), whole)[running]
    if name == "store":
        cells[places], gaps[places] = given, False
        return unknown
    _ATOMICS[name].at(cells, places, given.astype(cells.dtype))
    if name != "atomic_add" or not old.is_known:
        return unknown
    found = np.broadcast_to(old.at_rank(rank), whole).copy()
    found[running] += _added_before(places, given)
    return replace(old, known=found)
