"""A step's phases, kernels and lines, and which of them changed."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from stepwatch.analysis.summary import HOST_WORK, WAIT, Summary
from stepwatch.gate.lines import changed_lines, line_times
from stepwatch.gate.series import Parts

_WORTH_NAMING, _MOST_NAMED = 0.2, 3


class Growth(NamedTuple):
    kind: str  # "kernel", "phase" or "line"
    name: str
    before_us: float
    after_us: float

    @property
    def change_us(self) -> float:
        return self.after_us - self.before_us


def parts_of(summary: Summary) -> Parts:
    host = {HOST_WORK: summary.host, WAIT: summary.wait, **summary.phases}
    kernels: dict[str, float] = {}
    for row in summary.table.rows:
        kernels[row.label] = kernels.get(row.label, 0) + row.total_ns / 1e3 / (summary.steps or 1)
    gpu = None if summary.gpu is None else summary.gpu / 1e3
    return Parts({name: ns / 1e3 for name, ns in host.items()}, gpu, kernels, line_times(summary))


def _grown(kind: str, before: Sequence[dict[str, float]], after: dict[str, float]) -> list[Growth]:
    found = (
        Growth(kind, name, median(each.get(name, 0) for each in before), us)
        for name, us in after.items()
    )
    return sorted(found, key=lambda each: -each.change_us)


def what_grew(before: Sequence[Parts], after: Parts) -> list[Growth]:
    """Kernels first if the GPU's time explains the growth, since the host then only waits."""
    if not before:
        return []
    phases = _grown("phase", [each.host for each in before], after.host)
    total, timed = sum(each.change_us for each in phases), [e for e in before if e.gpu is not None]
    kernels = []
    if timed and after.gpu is not None:
        on_the_gpu = after.gpu - median(each.gpu or 0 for each in timed)
        if on_the_gpu >= _WORTH_NAMING * total:
            kernels = _grown("kernel", [each.kernels for each in timed], after.kernels)
            total = min(total, on_the_gpu)
        if kernels and on_the_gpu >= sum(each.change_us for each in phases) / 2:
            phases = [each for each in phases if each.name not in (HOST_WORK, WAIT)]
        elif kernels:
            phases, kernels = phases + kernels, []
    found = kernels + phases
    named = [each for each in found if each.change_us >= _WORTH_NAMING * total > 0]
    lines = [
        Growth("line", *each) for each in changed_lines([e.lines for e in before], after.lines)
    ]
    lines = [each for each in lines if each.change_us >= _WORTH_NAMING * total > 0]
    named = named or [each for each in found[:1] if each.change_us > 0]
    return named[:_MOST_NAMED] + lines[:_MOST_NAMED]
