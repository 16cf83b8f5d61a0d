"""Parts that several kinds of page have."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.kernel_table import KernelRow, KernelTable
from stepwatch.analysis.names import abridged_apart, brief
from stepwatch.recording.timeline import Column
from stepwatch.report.page.model import Breakdown, Cell, Chart, Query, Share, Table
from stepwatch.report.terminal import table_remarks
from stepwatch.words import duration

COLOURS, MOST_ROWS = 10, 400
_MOST_POINTS, _LONGEST_WHOLE_NAME, _MOST_SHARES = 600, 2_000, 5


class KernelStyles:
    """Each kernel's name and colour, which are the same all over a page. Keys are full names."""

    def __init__(self, table: KernelTable) -> None:
        names = {row.full_name: row.name for row in table.rows}
        short = abridged_apart(names.values())
        self._names = {full_name: short[name] for full_name, name in names.items()}
        self._colours = dict(zip(names, range(COLOURS), strict=False))
        self.estimated = {row.full_name for row in table.rows if row.estimated}

    def name(self, full_name: str) -> str:
        return self._names.get(full_name) or brief(full_name)

    def colour(self, full_name: str) -> int:
        """The slowest get one each, and the rest share the later ones."""
        shared = COLOURS // 2 + zlib.crc32(full_name.encode(errors="replace")) % (COLOURS // 2)
        return self._colours.get(full_name, shared)


def whole_name(name: str) -> str:
    """Only an endless one loses its middle."""
    half = _LONGEST_WHOLE_NAME // 2
    return name if len(name) <= _LONGEST_WHOLE_NAME else f"{name[:half]}…{name[-half:]}"


def grid_text(grid: Sequence[int]) -> str:
    return f"[{sizes}]" if (sizes := "x".join(str(size) for size in grid if size)) else ""


def share_cell(part: float, whole: float) -> Cell:
    share = part / whole if whole else 0
    return Cell(f"{share:.1%}", share, bar=share)


def time_cell(ns: float, about: bool = False) -> Cell:
    return Cell(("~" if about else "") + duration(ns) if ns else "-", ns)


def _kernel_cell(row: KernelRow, styles: KernelStyles) -> Cell:
    name, grid = styles.name(row.full_name), grid_text(row.grid)
    hint, colour = whole_name(row.full_name), styles.colour(row.full_name)
    return Cell(name, hint=hint, colour=colour, suffix=grid, finds=Query(name, grid))


def kernel_tables(table: KernelTable, styles: KernelStyles) -> list[Table]:
    rows, total = table.rows, table.total_ns
    cells = [
        [
            _kernel_cell(row, styles),
            Cell(f"{row.count:,}", row.count),
            time_cell(row.total_ns, row.estimated),
            time_cell(row.total_ns / row.count, row.estimated),
            share_cell(row.total_ns, total),
        ]
        for row in rows[:MOST_ROWS]
    ]
    notes = table_remarks(table, rows)
    if rest := rows[MOST_ROWS:]:
        notes.append(f"{len(rest):,} more, with {duration(sum(r.total_ns for r in rest))} in all")
    headings = ("Kernel", "Dispatches", "GPU time", "Each", "Share")
    return [Table("Kernels", headings, cells, 2, "; ".join(notes))] if cells else []


def kernel_breakdown(table: KernelTable, styles: KernelStyles) -> list[Breakdown]:
    rows = [row for row in table.rows if row.total_ns]
    shares = [
        Share(
            f"{styles.name(row.full_name)} {grid_text(row.grid)}".rstrip(),
            row.total_ns,
            duration(row.total_ns),
            styles.colour(row.full_name),
        )
        for row in rows[:_MOST_SHARES]
    ]
    if rest := sum(row.total_ns for row in rows[_MOST_SHARES:]):
        shares.append(Share(f"{len(rows) - _MOST_SHARES:,} more", rest, duration(rest), "rest"))
    return [Breakdown("The GPU's work", shares, "Over the whole run.")] if shares else []


def step_chart(
    noun: str, edges: Column, times: Column, median_ns: float, left_out: int, note: str
) -> Chart | None:
    """`times` are nanoseconds per step, between edges that count steps."""
    if len(times) < 2:
        return None
    title, worst = f"{noun[:1].upper()}{noun[1:]} time over the run", []
    if len(times) > _MOST_POINTS:
        evenly = edges.searchsorted(np.linspace(edges[0], edges[-1], _MOST_POINTS, False))
        firsts = np.unique(np.r_[left_out, evenly])
        firsts = firsts[firsts < len(times)]
        worst = np.maximum.reduceat(times, firsts).tolist()
        totals = np.add.reduceat(times * np.diff(edges), firsts)
        edges, left_out = edges[np.r_[firsts, len(times)]], int(firsts.searchsorted(left_out))
        times = totals // np.diff(edges)
        note += " A line is the mean of several, and the shade reaches the slowest."
    median = float(median_ns), duration(median_ns)
    return Chart(title, noun, edges.tolist(), times.tolist(), "ns", median, worst, left_out, note)
