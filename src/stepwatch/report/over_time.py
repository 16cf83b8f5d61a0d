"""Slow steps and drift in words, for every kind of report."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from stepwatch.analysis.attribution.places import NOWHERE
from stepwatch.analysis.attribution.rows import SlowStepRow
from stepwatch.analysis.names import brief
from stepwatch.analysis.summary import Summary
from stepwatch.report.attribution_text import in_a_library, named
from stepwatch.words import counted, duration

_MOST_GROUPS, _MOST_NUMBERS, _WORTH_TELLING = 4, 4, 0.01


def _when(numbers: list[int], unit: str) -> str:
    gaps = np.diff(numbers)
    if len(gaps) > 1 and 4 * (gaps == np.median(gaps)).sum() >= 3 * len(gaps):
        return f"every {np.median(gaps):,.0f} {unit}s, from {unit} {numbers[0]:,}"
    listed = ", ".join(f"{each:,}" for each in numbers[:_MOST_NUMBERS])
    more = " and others" if len(numbers) > _MOST_NUMBERS else ""
    return f"{unit}{'s' if len(numbers) > 1 else ''} {listed}{more}"


def _group(summary: Summary, rows: list[SlowStepRow]) -> str:
    first, lost = max(rows, key=lambda row: row.lost_ns), sum(row.lost_ns for row in rows)
    within = "" if first.inside == NOWHERE else f", {in_a_library(first.inside)}"
    return (
        f"{counted(len(rows), f'slow {summary.unit}')} lost {duration(lost)}, "
        f"{lost / summary.wall_ns:.0%} of the run: {first.kind} at {named(first.place)}{within} "
        f"({_when([row.number for row in rows], summary.unit)})."
    )


def sentences(summary: Summary) -> list[str]:
    found, groups = summary.attribution, defaultdict[object, list[SlowStepRow]](list)
    for row in found.slow_steps:
        groups[row.kind, row.place].append(row)
    by_loss = [(sum(row.lost_ns for row in own), own) for own in groups.values()]
    by_loss.sort(key=lambda each: -each[0])
    told = [own for lost, own in by_loss if lost >= _WORTH_TELLING * summary.wall_ns > 0]
    lines = [_group(summary, own) for own in told[:_MOST_GROUPS]]
    if drift := found.drift:
        what = f"the kernel {brief(drift.kernel)}" if drift.kernel else drift.kind
        lines.append(
            f"The loop slows down: a {summary.unit} took {duration(drift.first_ns)} in the first "
            f"quarter and {duration(drift.last_ns)} in the last. What grew is {what} at "
            f"{named(drift.place)}."
        )
    return lines
