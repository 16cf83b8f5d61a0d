"""Text, tables and warnings for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from stepwatch.analysis.kernel_table import KernelRow, KernelTable
from stepwatch.words import duration

_MOST_ROWS = 15
_PLAIN_WIDTH, _LONGEST_TEXT = 120, 4_000


def printable(words: str) -> str:
    """No control character reaches the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in words)


def text(words: str, style: str = "") -> Text:
    """No markup is read, and the middle of an endless name is left out."""
    if len(words) > _LONGEST_TEXT:
        words = f"{words[: _LONGEST_TEXT // 2]}...{words[-_LONGEST_TEXT // 2 :]}"
    return Text(printable(words), style)


def grid(*headings: str) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    table.add_column(text(headings[0]), overflow="fold")
    for heading in headings[1:]:
        table.add_column(text(heading), justify="right", no_wrap=True)
    return table


def kernel_table(table: KernelTable, most_rows: int | None = _MOST_ROWS) -> Group:
    rows = table.rows
    shown, rest = rows[:most_rows], rows[len(rows[:most_rows]) :]
    if rest:
        count, total_ns = sum(row.count for row in rest), sum(row.total_ns for row in rest)
        shown.append(KernelRow(f"({len(rest)} more)", "", (), count, total_ns, False))
    lines = grid("kernel", "dispatches", "GPU time", "each", "share")
    for row in shown:
        times = ["-"] * 3
        if row.total_ns:
            about = "~" if row.estimated else ""
            times = [about + duration(ns) for ns in (row.total_ns, row.total_ns / row.count)]
            times.append(f"{row.total_ns / table.total_ns:.1%}")
        lines.add_row(text(row.label), f"{row.count:,}", *times)
    return Group(lines, *(text(f"  {remark}", "dim") for remark in table_remarks(table, shown)))


def table_remarks(table: KernelTable, shown: list[KernelRow]) -> list[str]:
    remarks = []
    if any(row.estimated for row in shown):
        remarks.append("~ estimated: dispatches in one pass share its time equally")
    if 0 < table.coverage < 1:
        remarks.append(f"sampled: scaled up from {100 * table.coverage:.2g}% of the run")
    if table.incomplete:
        remarks.append(f"incomplete: {table.untimed:,} records untimed, {table.dropped:,} dropped")
    return remarks


def warning(words: str) -> Text:
    return text(f"warning: {words}", "yellow")


def as_text(content: RenderableType) -> str:
    console = Console(
        width=_PLAIN_WIDTH, color_system=None, force_jupyter=False, legacy_windows=False
    )
    with console.capture() as captured:
        console.print(content, soft_wrap=True)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def show(content: RenderableType) -> None:
    """Prints to standard error. A closed or narrow-minded one is no reason to fail."""
    stream = sys.stderr
    with suppress(OSError, ValueError, AttributeError):
        if stream.isatty():
            Console(file=stream).print(content)
        else:
            stream.write(as_text(content))
            stream.flush()


@contextmanager
def failure_as_warning() -> Iterator[None]:
    """Round the last report: no fault there may replace the program's own exception or status."""
    try:
        yield
    except OSError as error:
        show(warning(f"a file could not be written: {error}"))
    except Exception as error:
        show(warning(f"no report: {type(error).__name__}: {error}"))
