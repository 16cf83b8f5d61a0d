"""The page's findings, annotated source, flame graphs and tables of lines and operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.attribution.places import Place
from stepwatch.analysis.attribution.rows import Attribution, Flame, Operator
from stepwatch.analysis.names import abridged
from stepwatch.analysis.summary import Summary
from stepwatch.report import attribution_text as words
from stepwatch.report import phrases
from stepwatch.report.page import parts
from stepwatch.report.page.model import (
    Cell,
    FindingRow,
    FlameBox,
    Listing,
    ListingRow,
    Query,
    Table,
)
from stepwatch.words import duration

_AROUND, _WHOLE_FILE, _MOST_FILES, _LONGEST_LINE = 3, 24, 8, 240
_WORTH_SHOWING, _NARROWEST, _DEEPEST = 0.002, 0.004, 40


def _anchors(found: Attribution) -> dict[tuple[str | None, int | None], str]:
    return {
        each.place[:2]: f"finding-{at}" for at, each in list(enumerate(found.findings, 1))[::-1]
    }


def findings(summary: Summary) -> list[FindingRow]:
    found, anchors = summary.attribution, _anchors(summary.attribution)
    shown = {(each.file, row.number) for each in listings(summary) for row in each.rows}
    return [
        FindingRow(
            each.cause,
            words.gain(each),
            each.gain_ns / (summary.step_ns or summary.total),
            words.whereabouts(each),
            each.message,
            anchors[each.place[:2]] if each.place[:2] in shown else "",
        )
        for each in found.findings
    ]


def listings(summary: Summary) -> list[Listing]:
    """The lines that took time, with a few round each. The heaviest file comes first."""
    found, step_ns = summary.attribution, summary.total
    times = defaultdict[str, dict[int, np.ndarray]](dict)
    for line in found.lines:
        file, number, _ = line.place
        if file in found.sources and file and number:
            amounts = np.array([line.host_ns, line.wait_ns, line.gpu_ns, line.gpu_idle_ns])
            times[file][number] = times[file].get(number, 0) + amounts
    anchors, result = _anchors(found), []
    called_from = {caller[:2] for each in found.findings for caller in each.callers}
    for file, _ in called_from:
        if file and file in found.sources:
            times.setdefault(file, {})
    for file in sorted(times, key=lambda each: -sum(map(sum, times[each].values())))[:_MOST_FILES]:
        texts = found.sources[file].rstrip().expandtabs(4).split("\n")
        marked = [
            n for n, amounts in times[file].items() if amounts.max() > _WORTH_SHOWING * step_ns
        ]
        marked += [n for f, n in (*anchors, *called_from) if f == file and n]
        near = {n + offset for n in marked for offset in range(-_AROUND, _AROUND + 1)}
        numbers = [n for n in range(1, len(texts) + 1) if n in near or len(texts) <= _WHOLE_FILE]
        rows = [
            ListingRow(
                n,
                texts[n - 1][:_LONGEST_LINE],
                [
                    (duration(ns) if ns > _WORTH_SHOWING * step_ns else "", min(1, ns / step_ns))
                    for ns in times[file].get(n, np.zeros(4))
                ],
                anchors.get((file, n), ""),
                n - 1 not in near and n != numbers[0] and len(texts) > _WHOLE_FILE,
            )
            for n in numbers
        ]
        result += [Listing(file, rows)] if marked and rows else []
    return result


def _box(flame: Flame, parent_ns: float, whole_ns: float, depth: int) -> FlameBox:
    wide = [
        each
        for each in flame.children.values()
        if each.ns >= _NARROWEST * whole_ns and depth < _DEEPEST
    ]
    children = [
        _box(each, flame.ns, whole_ns, depth + 1)
        for each in sorted(wide, key=lambda each: -each.ns)
    ]
    return FlameBox(
        flame.name,
        f"{duration(flame.ns)}, {flame.ns / whole_ns:.1%}",
        flame.ns / parent_ns,
        flame.is_own,
        children,
    )


def flames(summary: Summary) -> list[FlameBox]:
    return [_box(each, each.ns, each.ns, 0) for each in summary.attribution.flames if each.ns]


def _operators(title: str, rows: Sequence[Operator], note: str) -> list[Table]:
    are_operators = title == "Operator"
    cells = [
        [
            Cell(row.name, finds=Query(operator=abridged(row.name)) if are_operators else None),
            *map(parts.time_cell, (row.gpu_ns, row.backward_ns)),
            Cell(words.count(row.calls), row.calls),
            Cell(words.rate(row), (row.flops or row.bytes or 0) / max(1, row.known_ns)),
            Cell("-", 0) if row.roofline is None else parts.share_cell(row.roofline, 1),
        ]
        for row in rows
    ]
    headings = (title, "GPU time", "Of it backward", "Calls", "Rate", "Roofline")
    return [Table(f"{title}s", headings, cells, 1, note)] if rows else []


def _line_cell(place: Place) -> Cell:
    finds = Query(line=abridged(str(place))) if place.file else None
    return Cell(words.named(place), hint=place.file or "", finds=finds)


def tables(summary: Summary) -> list[Table]:
    found, per = summary.attribution, phrases.per(summary)
    per_step = "Over the whole trace." if per == "trace" else f"Per {per}."
    cells = [
        [
            _line_cell(line.place),
            *map(parts.time_cell, (line.host_ns, line.wait_ns, line.gpu_ns, line.gpu_idle_ns)),
            Cell(words.count(line.launches), line.launches),
        ]
        for line in found.lines
    ]
    headings = ("Line", *(each[0].upper() + each[1:] for each in words.LINE_HEADINGS))
    return [
        *([Table("Lines", headings, cells, None, per_step)] if cells else []),
        *_operators("Operator", found.operators, f"{per_step} {words.passes(found).capitalize()}"),
        *_operators("Module", found.modules, f"{per_step} Each includes the modules inside it."),
    ]
