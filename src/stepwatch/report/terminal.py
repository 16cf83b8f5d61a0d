"""Reports as text."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from stepwatch.analysis.kernel_table import KernelRow, KernelTable
from stepwatch.analysis.summary import HOST_WORK, WAIT, Summary
from stepwatch.analysis.verdict import verdict
from stepwatch.recording.measurement import BY_THE_CLOCK, Pacing
from stepwatch.words import counted, duration, number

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


def _breakdown(summary: Summary, unit: str) -> Table:
    table = grid("host", f"µs/{unit}", "share")

    def add(name: str, ns: float, style: str = "") -> None:
        table.add_row(text(name), number(ns / 1e3), f"{ns / summary.total:.1%}", style=style)

    add(HOST_WORK, summary.host)
    add(WAIT, summary.wait)
    for name, ns in summary.phases.items():
        add(name, ns)
    add("total", summary.total, "bold")
    table.add_row()
    if summary.gpu is None:
        table.add_row("GPU execution", "unavailable", "")
    else:
        table.add_row(
            "GPU execution", number(summary.gpu / 1e3), f"{summary.busy:.1%} busy", style="bold"
        )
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


def _pacing(summary: Summary, pacing: Pacing) -> str:
    delays = [
        *((f"p{p}", ns) for p, ns in summary.delays.items()),
        ("worst", pacing.worst_delay_ns),
    ]
    target = "" if pacing.target_ns is None else f" (target {pacing.target_ns / 1e6:g} ms)"
    return (
        f"delay to other work: {', '.join(f'{name} {duration(ns)}' for name, ns in delays)}{target}"
        f"; mean batch {summary.steps / summary.batches:,.1f}"
        + (", from a graph" if pacing.graph else "")
    )


def warning(words: str) -> Text:
    return text(f"warning: {words}", "yellow")


def subject(summary: Summary, unit: str, process: str = "") -> str:
    run = duration(summary.wall_ns)
    if summary.step_source != BY_THE_CLOCK:
        run = f"{'' if summary.steps_exact else 'about '}{counted(summary.steps, unit)} in {run}"
    if 0 < summary.batches < summary.steps:
        run += f" ({counted(summary.batches, 'batch', 'batches')})"
    return f"{run} on {summary.device.name} ({summary.device.backend}{process and ', '}{process})"


def footnotes(summary: Summary, unit: str) -> list[str]:
    lines = []
    if summary.percentiles:
        figures = ", ".join(f"p{p} {duration(ns)}" for p, ns in summary.percentiles.items())
        averaged = "" if summary.single_steps else f" (of means over runs of {unit}s)"
        if summary.gpu and summary.percentiles[50] < summary.gpu / 2:
            averaged += " on the host, which runs ahead of the GPU"
        lines.append(f"{unit} time: {figures}{averaged}")
    if summary.pacing and summary.batches and summary.device.backend != "cpu":
        lines.append(_pacing(summary, summary.pacing))
    if summary.warmup_steps:
        warmup = f"{counted(summary.warmup_steps, unit)} in {duration(summary.warmup_ns)}"
        warmup += " with our first window" if summary.warmup_holds_window else ""
        lines.append(f"warm-up: {warmup}, left out of the times per {unit}")
    elif summary.percentiles:
        lines.append("warm-up: none seen")
    found = f"; a {unit} is {summary.step_source}" if "pattern" in summary.step_source else ""
    lines.append(f"method: {summary.method}{found}")
    attached = "; the profiler is still attached" if summary.still_attached else ""
    attached += ", until a second after the loop" if attached and summary.pacing else ""
    return [*lines, f"overhead of measuring: {summary.overhead:.2%}{attached}"]


def render(summary: Summary, unit: str, process: str = "") -> Group:
    parts: list[RenderableType] = [
        text(verdict(summary, unit), "bold"),
        text(subject(summary, unit, process)),
    ]
    if summary.total:
        parts += ["", _breakdown(summary, unit)]
    if summary.table.kernels or summary.table.transfers:
        parts += ["", kernel_table(summary.table)]
    return Group(*parts, "", *map(text, footnotes(summary, unit)), *map(warning, summary.warnings))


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
