"""Parts that several kinds of page have."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.kernel_table import KernelTable
from stepwatch.recording.timeline import Column
from stepwatch.report.page.model import Breakdown, Cell, Chart, Share, Table
from stepwatch.report.terminal import table_remarks
from stepwatch.words import duration

COLOURS = 10
MOST_ROWS, _MOST_POINTS, _LONGEST_HINT, _MOST_SHARES = 400, 600, 600, 5


class Colours:
    """The slowest names get a colour each, and the rest share the later ones."""

    def __init__(self, slowest_first: Sequence[str]) -> None:
        self._own = {name: i for i, name in enumerate(list(dict.fromkeys(slowest_first))[:COLOURS])}

    def __call__(self, name: str) -> int:
        shared = COLOURS // 2 + zlib.crc32(name.encode(errors="replace")) % (COLOURS // 2)
        return self._own.get(name, shared)


def colours_of(table: KernelTable) -> Colours:
    return Colours([row.full_name for row in table.rows])


def share_cell(part: float, whole: float) -> Cell:
    share = part / whole if whole else 0
    return Cell(f"{share:.1%}", share, bar=share)


def time_cell(ns: float, about: bool = False) -> Cell:
    return Cell(("~" if about else "") + duration(ns) if ns else "-", ns)


def kernel_tables(table: KernelTable) -> list[Table]:
    rows, colour, total = table.rows, colours_of(table), table.total_ns
    cells = [
        [
            Cell(
                row.label[:_LONGEST_HINT],
                None,
                row.full_name[:_LONGEST_HINT],
                None,
                colour(row.full_name),
            ),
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


def kernel_breakdown(table: KernelTable) -> list[Breakdown]:
    rows, colour = [row for row in table.rows if row.total_ns], colours_of(table)
    shares = [
        Share(row.label, row.total_ns, duration(row.total_ns), colour(row.full_name))
        for row in rows[:_MOST_SHARES]
    ]
    if rest := sum(row.total_ns for row in rows[_MOST_SHARES:]):
        shares.append(Share(f"{len(rows) - _MOST_SHARES:,} more", rest, duration(rest), "rest"))
    return [Breakdown("The GPU's work", shares, "Over the whole run.")] if shares else []


def step_chart(noun: str, edges: Column, times: Column, left_out: int, note: str) -> Chart | None:
    """`times` are nanoseconds per step, between edges that count steps."""
    if len(times) < 2:
        return None
    title, worst = f"{noun[:1].upper()}{noun[1:]} time over the run", []
    if len(times) > _MOST_POINTS:
        firsts = np.unique(
            np.r_[left_out, np.linspace(0, len(times), _MOST_POINTS, False).astype(int)]
        )
        firsts = firsts[firsts < len(times)]
        worst = np.maximum.reduceat(times, firsts).tolist()
        totals = np.add.reduceat(times * np.diff(edges), firsts)
        edges, left_out = edges[np.r_[firsts, len(times)]], int(firsts.searchsorted(left_out))
        times = totals // np.diff(edges)
    return Chart(title, noun, edges.tolist(), times.tolist(), "ns", worst, left_out, note)
