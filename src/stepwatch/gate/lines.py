"""Which of a program's lines changed between runs, though an edit may have renumbered them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from statistics import median

from stepwatch.analysis.attribution.places import Place
from stepwatch.analysis.summary import Summary
from stepwatch.gate.series import LineTime

_LINES_KEPT, _WORTH_KEEPING = 30, 0.002
_Functions = defaultdict[tuple[str, str], list[LineTime]]


def line_times(summary: Summary) -> list[LineTime]:
    """A checkout's folder differs from run to run, so files go by their names."""
    return [
        LineTime(
            PurePath(file).name, line, function or "", round(host / 1e3, 3), round(gpu / 1e3, 3)
        )
        for (file, line, function), host, _, gpu, *_ in summary.attribution.lines
        if file and line and max(host, gpu) > _WORTH_KEEPING * summary.total
    ][:_LINES_KEPT]


def _by_function(lines: Sequence[LineTime]) -> _Functions:
    found: _Functions = defaultdict(list)
    for each in sorted(lines):
        found[each.file, each.function].append(each)
    return found


def _most_changed(
    before: list[LineTime], after: list[LineTime], side: str
) -> tuple[LineTime, float, float]:
    """With its two times. Lines are paired in their order, so as to leave the least difference."""
    old, new = ([getattr(each, side) for each in lines] for lines in (before, after))
    if (sum(new), len(new)) < (sum(old), len(old)):
        line, less, more = _most_changed(after, before, side)
        return line, more, less
    # For the first i of the old and j of the new: that difference, the largest growth, and whose.
    best = {(0, 0): (0.0, 0.0, 0)}
    for i in range(len(old) + 1):
        for j in range(not i, len(new) + 1):
            ways = []
            for back_i, back_j in ((1, 1), (1, 0), (0, 1)):
                if found := best.get((i - back_i, j - back_j)):
                    growth = (new[j - 1] if back_j else 0) - (old[i - 1] if back_i else 0)
                    ways.append((found[0] + abs(growth), *max(found[1:], (growth, j - 1))))
            best[i, j] = min(ways)
    _, growth, at = best[len(old), len(new)]
    return after[at], new[at] - growth, new[at]


def changed_lines(
    before: Sequence[Sequence[LineTime]], after: Sequence[LineTime]
) -> list[tuple[str, float, float]]:
    """For each function, the line that changed most, and its time before and after.

    That is on the host or on the GPU, whichever changed more. The largest change comes first.
    """
    earlier, later = [_by_function(each) for each in before if each], _by_function(after)
    found = []
    for key in {**earlier[-1], **later} if earlier and later else ():
        times = {
            side: (
                median(sum(getattr(line, side) for line in run[key]) for run in earlier),
                sum(getattr(line, side) for line in later[key]),
            )
            for side in ("host", "gpu")
        }
        side, (old, new) = max(times.items(), key=lambda each: abs(each[1][1] - each[1][0]))
        if old != new and (later[key] or earlier[-1][key]):
            line, was, now = _most_changed(earlier[-1][key], later[key], side)
            # Time that has only moved between a function's lines is no change.
            change = min(now - was, new - old, key=abs)
            found.append((str(Place(*line[:3])), now - change, now))
    return sorted(found, key=lambda each: -abs(each[2] - each[1]))
