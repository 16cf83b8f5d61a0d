"""The gate's page: each series against its noise band."""

from __future__ import annotations

from math import log
from typing import NamedTuple

from stepwatch.gate.decision import Decision, Point, Series
from stepwatch.gate.gate_report import amount, moves, signed
from stepwatch.report.page.model import Cell, Table
from stepwatch.report.page.render import render_template

_WIDTH, _HEIGHT, _MARGIN = 360, 110, 8
_MOST_POINTS = 80


class _Dot(NamedTuple):
    x: float
    y: float
    kind: str
    words: str


class _Plot(NamedTuple):
    series: Series
    caption: str
    ends: tuple[str, str]  # the least and the greatest value
    band: str
    level: str
    dots: list[_Dot]


def _plot(series: Series) -> _Plot:
    """On a logarithmic scale. The band is the limit, round what each run was expected to be."""
    points, unit = series.past[-_MOST_POINTS:], series.unit
    reach = max(log(1 + (series.limit or 0)) - series.runner, 0)
    is_judged = series.baseline and series.limit is not None
    expected = (
        log(series.baseline or 1) + series.direction.sign * series.runner if is_judged else None
    )
    levels = [log(p.level) if p.level else None for p in points] + [expected]
    points = [*points, Point("this run", series.value, None, False)]
    heights = [log(point.value) for point in points]
    heights += [level + side * reach for level in levels if level is not None for side in (-1, 1)]
    low, high = min(heights) - 0.005, max(heights) + 0.005
    room = (_WIDTH - 2 * _MARGIN) / len(points)

    def y(height: float) -> float:
        return round(_MARGIN + (high - height) / (high - low) * (_HEIGHT - 2 * _MARGIN), 1)

    known = [
        (round(_MARGIN + i * room, 1), level) for i, level in enumerate(levels) if level is not None
    ]
    wide, tall = round(room + 0.1, 1), round(y(0) - y(2 * reach), 1)
    kinds = ["out" if point.is_left_out else "past" for point in points[:-1]] + ["now"]
    dots = [
        _Dot(
            round(_MARGIN + (i + 0.5) * room, 1),
            y(log(point.value)),
            kind,
            f"{point.label}: {amount(point.value, unit)}"
            + (", left out" if point.is_left_out else ""),
        )
        for i, (point, kind) in enumerate(zip(points, kinds, strict=True))
    ]
    values = [point.value for point in points]
    return _Plot(
        series,
        ", limit ".join(map(signed, moves(series))),
        (amount(min(values), unit), amount(max(values), unit)),
        "".join(f"M{x} {y(level + reach)}h{wide}v{tall}h-{wide}z" for x, level in known),
        "".join(f"M{x} {y(level)}h{wide}" for x, level in known),
        dots,
    )


def gate_page(decision: Decision, verdict: str, sentences: list[str], warnings: list[str]) -> str:
    rows = [
        [
            Cell(each.name, hint=each.name),
            Cell(each.status),
            Cell(f"{each.runs:,}", each.runs),
            *(Cell(amount(v, each.unit), v or 0) for v in (each.baseline, each.value)),
            *(Cell(signed(share), share or 0) for share in moves(each)),
        ]
        for each in decision.series
    ]
    headings = ("Series", "Status", "Runs", "Baseline", "Now", "Change", "Limit")
    headline, _, detail = verdict.partition(": ")
    return render_template(
        "gate.html",
        ("common.js", "tables.js", "gate.js"),
        headline=headline,
        detail=detail if decision.verdict == "regression" else detail[:1].upper() + detail[1:],
        data="",
        decision=decision,
        sentences=sentences,
        warnings=warnings,
        size=(_WIDTH, _HEIGHT),
        plots=[_plot(each) for each in decision.series],
        table=Table("All series", headings, rows),
    )
