"""Findings, lines, operators and modules in words, for every kind of report."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table

from stepwatch.analysis.attribution.places import NOWHERE, Place
from stepwatch.analysis.attribution.rows import Attribution, Finding, Operator
from stepwatch.analysis.summary import Summary
from stepwatch.recording.stacks import INSTALLED, Frame
from stepwatch.report.terminal import grid, text
from stepwatch.words import duration, in_its_unit, number

_MOST_LINES, _MOST_OPERATORS, _MOST_MODULES, _WORTH_A_ROW = 8, 6, 6, 0.01
LINE_HEADINGS = ("host", "GPU wait", "GPU", "GPU idle", "launches")


def gain(finding: Finding) -> str:
    if not finding.gain_ns:
        return "-"
    value, unit = in_its_unit(finding.gain_ns)
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{digits}f} {unit} ± {value * finding.error_ns / finding.gain_ns:.{digits}f}"


def named(place: Place) -> str:
    return str(place) or "(no line)"


def in_a_library(place: Place) -> str:
    path = Frame(place.file or "", 0, "", INSTALLED).package_path
    return f"in {path.partition('/')[0]}: {place}" if re.match(r"[^/]+/", path) else f"in {place}"


def whereabouts(finding: Finding) -> list[str]:
    """Its place, and then what says more about that."""
    inside = [in_a_library(finding.inside)] if finding.inside != NOWHERE else []
    return [named(finding.place), *inside, *(f"from {each}" for each in finding.callers[:1])]


def rate(row: Operator) -> str:
    if row.flops and row.known_ns:
        return f"{number(row.flops / row.known_ns / 1e3)} TFLOP/s"
    return f"{number(row.bytes / row.known_ns)} GB/s" if row.bytes and row.known_ns else "-"


def count(amount: float) -> str:
    return "-" if amount < 0.05 else f"{amount:,.0f}" if amount >= 9.5 else f"{amount:.2g}"


def passes(found: Attribution) -> str:
    whole, backward, optimizer = (
        sum(getattr(row, f"{part}_ns") for row in found.operators)
        for part in ("gpu", "backward", "optimizer")
    )
    if not backward:
        return ""
    shares = {"forward": whole - backward - optimizer, "backward": backward, "optimizer": optimizer}
    return ", ".join(f"{name} {ns / whole:.0%}" for name, ns in shares.items())


def _time(ns: float) -> str:
    return duration(ns) if ns >= 5 else "-"


def findings_table(findings: Sequence[Finding]) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    table.add_column("", justify="right", no_wrap=True)
    table.add_column("gain", no_wrap=True)
    table.add_column("where", overflow="fold", max_width=44)
    table.add_column("why, and what to try", overflow="fold", max_width=70)
    for at, finding in enumerate(findings, 1):
        place, *more = whereabouts(finding)
        where = text(place, "bold")
        for each in more:
            where.append("\n").append(text(each, "not bold dim"))
        table.add_row(str(at), gain(finding), where, text(finding.message))
    return table


def _operators(title: str, rows: Sequence[Operator], most: int) -> Table:
    table = grid(title, "GPU time", "of it backward", "calls", "rate", "roofline")
    for row in rows[:most]:
        roofline = "-" if row.roofline is None else f"{row.roofline:.0%}"
        table.add_row(
            text(row.name),
            _time(row.gpu_ns),
            _time(row.backward_ns),
            count(row.calls),
            rate(row),
            roofline,
        )
    return table


def tables(summary: Summary) -> Iterator[RenderableType]:
    found, least = summary.attribution, _WORTH_A_ROW * summary.total
    lines = [each for each in found.lines if max(each.host_ns + each.wait_ns, each.gpu_ns) >= least]
    if lines:
        columns = len(LINE_HEADINGS) if summary.gpu is not None else 2
        table = grid("line", *LINE_HEADINGS[:columns])
        for line in lines[:_MOST_LINES]:
            times = map(_time, (line.host_ns, line.wait_ns, line.gpu_ns, line.gpu_idle_ns))
            table.add_row(text(named(line.place)), *[*times, count(line.launches)][:columns])
        yield from ("", table)
    if found.operators:
        yield from ("", _operators("operator", found.operators, _MOST_OPERATORS))
        yield from [text(f"  {passes(found)}", "dim")] if passes(found) else []
    if found.modules:
        yield from ("", _operators("module", found.modules, _MOST_MODULES))
