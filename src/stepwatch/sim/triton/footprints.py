"""What one program's loads and stores ask of the caches, from every one of their addresses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.sim.triton.records import BURST, LINE, SECTOR, WARP, Footprint, Op

_MASKED = np.iinfo(np.int64).min // 2


class Touch(NamedTuple):
    """One execution, which stands for `runs` of them."""

    op: Op
    offsets: NDArray[Any]
    passes: NDArray[Any]
    runs: float
    stretch: int  # the same for touches with no start or end of a loop between them


def _by_instruction(op: Op, touch: Touch, vector: int) -> NDArray[Any]:
    """A row for each instruction of each warp, of its lanes' addresses in order."""
    assert op.access
    rank, layout = len(op.shape), op.layout
    firsts = tuple(slice(None, None, vector if i == op.access.inner else 1) for i in range(rank))
    offsets, passes = (np.broadcast_to(e, op.shape)[firsts] for e in (touch.offsets, touch.passes))
    found = np.where(passes, offsets.astype(np.int64) * op.item_bytes, _MASKED)
    split = []
    for axis, length in enumerate(found.shape):
        own = min(length, max(1, layout.own[axis] // (vector if axis == op.access.inner else 1)))
        lanes = min(layout.lanes[axis], length // own)
        split += [length // own // lanes, lanes, own]
    order = sorted(range(3 * rank), key=lambda axis: axis % 3 == 1)
    return np.sort(found.reshape(split).transpose(order).reshape(-1, prod(split[1::3])))


def _starts(ordered: NDArray[Any]) -> NDArray[Any]:
    """Where the value changes along the last axis."""
    found = np.ones(ordered.shape, bool)
    found[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    return found


def _repeats(rows: NDArray[Any], passes: NDArray[Any], sectors: NDArray[Any]) -> int:
    """A sector takes one turn for each lane that meets at its most wanted address."""
    firsts = np.flatnonzero(_starts(rows))
    lanes = np.diff(firsts, append=rows.size) * passes.flat[firsts]
    return int(np.maximum.reduceat(lanes, np.flatnonzero(sectors.flat[firsts])).sum())


def measure(touches: Sequence[Touch]) -> None:
    seen: defaultdict[object, list[tuple[int, NDArray[Any]]]] = defaultdict(list)
    totals: defaultdict[Op, NDArray[Any]] = defaultdict(lambda: np.zeros(1))
    last: dict[Op, tuple[int, int]] = {}
    for touch in touches:
        op, access = touch.op, touch.op.access
        assert access
        width = min(access.vector_bytes, 16, op.item_bytes * (op.layout.own or (1,))[access.inner])
        rows = _by_instruction(op, touch, vector := max(1, width // op.item_bytes))
        if not (passes := rows != _MASKED).any():
            continue
        starts = _starts(rows // SECTOR)
        asked = rows[starts & passes] // SECTOR
        sectors = (ordered := np.sort(asked))[_starts(ordered)]
        earlier, fresh, far = seen[access.buffer, op.kind], sectors, 0
        for stretch, others in reversed(earlier[-WARP:]):
            if len(fresh) and others[0] <= fresh[-1] and fresh[0] <= others[-1]:
                is_old = others.take(np.searchsorted(others, fresh), mode="clip") == fresh
                fresh, far = fresh[~is_old], far + is_old.sum() * (stretch != touch.stretch)
        earlier.append((touch.stretch, sectors))
        counts = Footprint(
            lines=(_starts(rows // LINE) & passes).sum(),
            requests=len(asked),
            turns=_repeats(rows, passes, starts) if op.name.startswith("atomic") else 0,
            sectors=len(sectors),
            fresh=len(fresh),
            far=far,
            bursts=_starts(fresh * SECTOR // BURST).sum(),
            fresh_lines=_starts(fresh * SECTOR // LINE).sum(),
        )
        stretch, start = last.get(op, (-1, 0))
        last[op] = touch.stretch, (here := int(rows[passes].min()))
        if stretch == touch.stretch and 0 < (step := abs(here - start)) < LINE and counts.far == 0:
            # Only every few iterations does such a small step reach a new sector.
            runs = 1 + np.count_nonzero(np.diff(sectors) > 1)
            new = min(len(sectors), runs * step / SECTOR)
            bursts, lines = runs * min(1, step / BURST), runs * step / LINE
            counts = counts._replace(fresh=new, bursts=max(bursts, new / 2), fresh_lines=lines)
        tiles = passes.sum() * vector / prod(op.shape)
        totals[op] = totals[op] + touch.runs * np.array([tiles, *counts], float)
    for op, (tiles, *sums) in totals.items():
        assert op.access
        op.access.footprint = Footprint(*(float(each / tiles) for each in sums))
