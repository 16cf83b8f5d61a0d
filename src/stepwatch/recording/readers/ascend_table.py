"""Reads Ascend's `kernel_details.csv`, and msprof's `op_summary`, which has the same rows."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np

from stepwatch.errors import BadFileError
from stepwatch.files.reading import text_of
from stepwatch.recording.readers.building import Builder, numbering, numbers
from stepwatch.recording.readers.database import NO_VALUE
from stepwatch.recording.trace import Kind, Trace, Track

HEADER = re.compile(rb'(?i)([,;\t])[ "]*(?:Task )?Duration ?\(us\)')
_COLUMNS = {
    "name": ("name", "opname"),
    "start": ("starttime(us)", "taskstarttime(us)"),
    "duration": ("duration(us)", "taskduration(us)"),
    "stream": ("streamid",),
    "device": ("device_id", "deviceid"),
    "step": ("stepid",),
    "blocks": ("blockdim", "blocknum"),
}
_NEEDED = ("name", "start", "duration")
_TIME = re.compile(r"(\d{1,16})(?:[.,](\d*))?", re.ASCII)
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+?\d\d", re.ASCII)
_GROUPED = re.compile(r"\d{1,3}((\W\d{3}){1,5}\W\d+|[^\w.,]\d{3})")
_WHOLE = re.compile(r"(\d{1,12})(?:[.,]0*)?", re.ASCII)
_ROWS_AT_ONCE, _LINES_BEFORE_THE_HEADER = 50_000, 10
_DIGITS_IN_A_SPREADSHEET = 15


def _nanoseconds(microseconds: str) -> int:
    """From the text, since a float cannot hold a time since 1970."""
    if not (found := _TIME.fullmatch(microseconds)):
        return NO_VALUE
    ns = int(found[1]) * 1000 + (int((found[2] or "")[:4].ljust(4, "0")) + 5) // 10
    return ns if ns < -NO_VALUE else NO_VALUE


def _refuse_thousands(times: list[str], path: Path) -> None:
    """1,234 alone would pass for a decimal comma, unless other cells have a point."""
    odd = next(filter(_GROUPED.fullmatch, times), None)
    if not odd and any("." in each for each in times):
        odd = next((each for each in times if "," in each and _TIME.fullmatch(each)), None)
    if odd:
        raise BadFileError(
            f"{path}: the time {odd[:40]!r} has its thousands marked: save the numbers plain, or "
            "give the file as the profiler wrote it"
        )


def _whole(cell: str) -> int:
    """pandas writes 16 as 16.0 in a column that has blanks."""
    return int(found[1]) if (found := _WHOLE.fullmatch(cell)) else -1


class _Table:
    def __init__(self, header: list[str], builder: Builder) -> None:
        titles = ["".join(each.lower().split()) for each in header]
        self._builder, self._width = builder, len(header)
        self._places = {
            key: titles.index(title)
            for key, choices in _COLUMNS.items()
            for title in choices
            if title in titles
        }
        if "start" not in self._places or "name" not in self._places:
            raise BadFileError(
                f"{builder.path} has durations, but no kernels' names and start times: of an "
                "Ascend profile, give kernel_details.csv or trace_view.json"
            )
        self._steps: dict[int, tuple[int, int]] = {}
        self._has_fine_starts = False

    def _column(self, rows: list[list[str]], key: str) -> list[str]:
        at = self._places.get(key, self._width)
        return [row[at].strip() if at < min(len(row), self._width) else "" for row in rows]

    def add(self, rows: list[list[str]]) -> None:
        builder, needed = self._builder, max(self._places.get(key, 0) for key in _NEEDED)
        # The last cell of a file that was cut short may lack digits.
        whole = [row for row in rows if len(row) > min(needed + 1, self._width - 1)]
        builder.skipped["in rows that are cut short"] += len(rows) - len(whole)
        if any(cell.strip() for row in whole for cell in row[self._width :]):
            raise BadFileError(f"{builder.path}: a row has more cells than the header")
        names, starts, lengths, streams, devices, steps, blocks = (
            self._column(whole, key) for key in _COLUMNS
        )
        if rounded := next(filter(_ROUNDED.fullmatch, starts), None):
            if len(re.sub(r"\D", "", rounded)) - 2 < _DIGITS_IN_A_SPREADSHEET:
                raise BadFileError(
                    f"{builder.path}: a spreadsheet has rounded the start times, as in {rounded}: "
                    "give the file as the profiler wrote it"
                )
            starts = [_written_out(each) for each in starts]
        _refuse_thousands([*starts, *lengths], builder.path)
        start, length = (
            np.array([*map(_nanoseconds, each)], np.int64) for each in (starts, lengths)
        )
        is_timed = (start >= 0) & (length >= 0)
        end = np.where(is_timed, start + length, NO_VALUE)
        self._has_fine_starts |= bool((start[is_timed] % 10_000).any())
        which = numbers(places := numbering(), zip(devices, streams, strict=True), len(whole))
        tracks = np.array([builder.track(_track(*each)) for each in places], np.int32)
        name, size = numbers(builder.names, names), np.array([*map(_whole, blocks)], np.int64)
        builder.add(Kind.KERNEL, (start, end), tracks[which], name, size=size)
        for step, since, until in zip(steps, start.tolist(), end.tolist(), strict=True):
            if until >= 0 and (number := _whole(step)) >= 0:
                first, last = self._steps.get(number, (since, until))
                self._steps[number] = min(first, since), max(last, until)

    def finish(self) -> Trace:
        builder = self._builder
        if self._steps:
            start, end = np.array([*self._steps.values()], np.int64).T
            names = numbers(builder.names, (f"step {each}" for each in self._steps))
            builder.add(Kind.STEP, (start, end), builder.track(Track("steps", None)), names)
        trace = builder.finish()[0]
        if len(trace.work) > 10 and not self._has_fine_starts:
            trace.warnings.append(
                "every start time is a multiple of 10 µs, as a spreadsheet leaves them, so gaps "
                "and overlaps are rough: give the file as the profiler wrote it"
            )
        return trace


def _written_out(cell: str) -> str:
    return f"{Decimal(cell.replace(',', '.')):f}" if _ROUNDED.fullmatch(cell) else cell


def _track(device: str, stream: str) -> Track:
    """A collective has no stream of its own."""
    npu, number = max(0, _whole(device)), _whole(stream)
    return Track(f"stream {number}" if number >= 0 else "no stream", str(npu), f"NPU {npu}")


def read_table(blocks: Iterator[bytes], delimiter: str, builder: Builder) -> Trace:
    reader = csv.reader(text_of(blocks, "replace"), delimiter=delimiter, skipinitialspace=True)
    rows = (row for row in reader if any(map(str.strip, row)))
    try:
        firsts = islice(rows, _LINES_BEFORE_THE_HEADER)
        header = next((row for row in firsts if HEADER.search(delimiter.join(row).encode())), [])
        table = _Table(header, builder)
        while lot := [*islice(rows, _ROWS_AT_ONCE)]:
            table.add([row for row in lot if row != header])  # files that were joined
    except csv.Error as error:
        raise BadFileError(f"{builder.path}, line {reader.line_num}: {error}") from None
    return table.finish()
