"""Cuts memory into cells, each touched whole or not at all by every access."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import BadArgumentError
from stepwatch.recording.timeline import Column
from stepwatch.sim.machine import GLOBAL
from stepwatch.sim.tile.program import Access, Program, ragged_range, table

_MOST_RUNS = 30_000_000
_PAIRS_PER_LOT = 2_000_000


@dataclass(frozen=True)
class Footprints:
    """Every access to one space. An instruction's lie together, with its reads first."""

    space: str
    unit: str  # empty for global memory. Otherwise each core has a copy of its own
    row: Column
    is_write: NDArray[np.bool_]
    footprint: Column
    shapes: Column  # each footprint's offset, size, rows and pitch
    first_cell: Column  # where each footprint's cells begin in `cells`, and where the last's end
    cells: Column
    cell_bytes: Column
    cell_start: Column  # the first byte of each

    def access(self, index: int) -> Access:
        return Access(self.space, *self.shapes[self.footprint[index]].tolist())

    def shared_cells(self) -> Iterator[tuple[Column, Column]]:
        """(access, cell) columns in the order of access, for cells that are written and met twice.

        They come in lots of whole cells, to bound the memory that this takes.
        """
        owner = ragged_range(np.diff(self.first_cell))[0]
        uses, writes = (
            np.bincount(
                self.cells,
                np.bincount(each, minlength=len(self.shapes))[owner],
                len(self.cell_bytes),
            )
            for each in (self.footprint, self.footprint[self.is_write])
        )
        matters = (writes > 0) & (uses > 1)
        lot = np.where(matters, np.cumsum(uses * matters) // _PAIRS_PER_LOT, -1)[self.cells]
        for number in np.unique(lot[lot >= 0]):
            chosen = lot == number
            counts = np.bincount(owner[chosen], minlength=len(self.shapes))
            access, nth = ragged_range(counts[self.footprint])
            yield (
                access,
                self.cells[chosen][(np.cumsum(counts) - counts)[self.footprint[access]] + nth],
            )


def spaces_used(program: Program) -> list[tuple[str, str]]:
    """Each as (space, unit)."""
    found = (
        (access.space, "" if access.space == GLOBAL else form.unit)
        for form in program.forms
        for access in form.reads + form.writes
    )
    return list(dict.fromkeys(found))


def footprints(program: Program, space: str, unit: str = "") -> Footprints:
    by_form = [
        [
            (*access[1:], is_write)
            for is_write, accesses in enumerate((form.reads, form.writes))
            for access in accesses
            if access.space == space and access.size and unit in ("", form.unit)
        ]
        for form in program.forms
    ]
    counts = table(map(len, by_form))
    listed = np.array([each for accesses in by_form for each in accesses], np.int64).reshape(-1, 5)
    users = np.flatnonzero(counts[program.form])
    user, nth = ragged_range(counts[program.form[users]])
    row = users[user].astype(np.int32)
    entry = (np.cumsum(counts) - counts)[program.form[row]] + nth
    if space == GLOBAL:
        placed = listed[entry, :4]
        placed[:, 0] += program.base[row]
        shapes, footprint = _distinct_rows(placed)
    else:
        shapes, footprint = _distinct_rows(listed[:, :4])
        footprint = footprint[entry]
    cells = _cells(shapes, program.file or program.name)
    return Footprints(space, unit, row, listed[entry, 4] == 1, footprint, shapes, *cells)


def _distinct_rows(rows: Column) -> tuple[Column, Column]:
    order = np.lexsort(rows.T[::-1])
    rows, is_new = rows[order], np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    index = np.empty(len(rows), np.int32)
    index[order] = np.cumsum(is_new) - 1
    return rows[is_new], index


def _check_size(counts: Column, whose: str) -> Column:
    if counts.sum(dtype=float) > _MOST_RUNS:
        raise BadArgumentError(
            f"{whose}: the accesses cut memory into over {_MOST_RUNS:,} pieces: simulate a "
            "smaller problem"
        )
    return counts


def _cells(shapes: Column, whose: str) -> tuple[Column, Column, Column, Column]:
    """Pieces between neighbouring edges are one cell if the same footprints cover them."""
    offset, size, rows, pitch = shapes.T
    owner, nth = ragged_range(_check_size(rows, whose))
    start = offset[owner] + nth * pitch[owner]
    edges = _sorted_distinct(np.r_[start, start + size[owner]])
    first, last = edges.searchsorted(start), edges.searchsorted(start + size[owner])
    # A sum of random numbers names a set of footprints. Two sets share one about once in 2**64.
    names = np.random.default_rng(0).integers(1, 1 << 64, len(shapes), np.uint64)[owner]
    changes: NDArray[Any] = np.zeros(len(edges), np.uint64)
    np.add.at(changes, first, names)
    np.subtract.at(changes, last, names)
    covered_by, example, cell = np.unique(
        changes.cumsum()[:-1], return_index=True, return_inverse=True
    )
    cell_bytes = np.bincount(cell, np.diff(edges)).astype(np.int64) * (covered_by != 0)
    # A cell's first piece stands for it, so a footprint's cells are those whose first it covers.
    examples = np.sort(example)
    first, last = examples.searchsorted(first), examples.searchsorted(last)
    run, nth = ragged_range(_check_size(last - first, whose))
    first_cell = owner[run].searchsorted(np.arange(len(shapes) + 1))
    return first_cell, cell[examples[first[run] + nth]], cell_bytes, edges[example]


def _sorted_distinct(values: Column) -> Column:
    values = np.sort(values)
    return values.compress(np.diff(values, prepend=-1) != 0)
