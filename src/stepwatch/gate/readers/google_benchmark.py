"""Google Benchmark's `--benchmark_out`."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import Any, Literal

import msgspec

from stepwatch.files.decoding import converted
from stepwatch.gate.readers.collecting import Reading, collected, is_a_time
from stepwatch.gate.series import Results
from stepwatch.gate.units import in_unit


class _Row(msgspec.Struct):
    name: str
    run_name: str = ""
    aggregate_name: str = ""
    real_time: float | None = None
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""

    def failure(self) -> str:
        if self.error_occurred:
            return f"it failed ({self.error_message})"
        return f"it was skipped ({self.skip_message})" if self.skipped else ""


class _File(msgspec.Struct):
    benchmarks: list[_Row]


def _reading(name: str, rows: Sequence[_Row]) -> Reading:
    """The median of its repetitions, which may be all that was kept of them."""
    timed = [row for row in rows if is_a_time(row.real_time) and not row.failure()]
    for aggregate in ("", "median", "mean"):
        if own := [row for row in timed if row.aggregate_name == aggregate]:
            unit = own[0].time_unit
            times = (in_unit(row.real_time or 0, row.time_unit, unit) or 0 for row in own)
            return Reading(name, median(times), unit)
    return Reading(name, rows[0].real_time, failure=rows[0].failure())


def read_google_benchmark(document: dict[str, Any], where: str) -> Results:
    """Wall-clock times: a GPU benchmark's manual time is there, and its rates follow from them."""
    runs: dict[str, list[_Row]] = {}
    for row in converted(document, _File, where, strict=False).benchmarks:
        if row.aggregate_name in ("", "median", "mean"):  # not spreads, nor fits of complexity
            runs.setdefault(row.run_name or row.name, []).append(row)
    return collected((_reading(name, rows) for name, rows in runs.items()), where)
