"""A history of `series,index,value`, however a spreadsheet saved it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from stepwatch.errors import BadFileError
from stepwatch.regression.results import is_a_time
from stepwatch.timeline.results import Entry, Results

_COLUMNS = ("series", "index", "value")
_SPACES = re.compile("[\\s'\u2019]")
_GROUPED = {mark: re.compile(rf"\+?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


def _rows(text: str, path: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    """The delimiter, and each row's line and three cells."""
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for row in reader:
                header = [cell.strip().lower() for cell in row]
                if set(_COLUMNS) <= set(header):
                    places = [header.index(name) for name in _COLUMNS]
                    padded = ((reader.line_num, [*row, *[""] * len(header)]) for row in reader)
                    return delimiter, [(n, [row[at].strip() for at in places]) for n, row in padded]
                if reader.line_num > 10:
                    break
        except csv.Error as error:
            raise BadFileError(f"{path}, line {reader.line_num}: {error}") from None
    raise BadFileError(
        f"{path} is neither JSON Lines nor a CSV with the columns series,index,value"
    )


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str:
    """1,234 can be either, so the cells that cannot be grouped thousands decide."""
    for cell in cells:
        marks = re.findall("[.,]", cell)
        if len(set(marks)) == 2:
            return str(marks[-1])
        if len(marks) > 1:
            return "," if marks[0] == "." else "."
        if marks and not _GROUPED[marks[0]].fullmatch(cell):
            return str(marks[0])
    return "," if delimiter == ";" and any("," in cell for cell in cells) else "."


def read_csv(text: str, path: Path) -> tuple[list[Entry], list[str]]:
    delimiter, rows = _rows(text, path)
    mark = _decimal_mark([_SPACES.sub("", cell) for _, row in rows for cell in row[1:]], delimiter)

    def number(cell: str, column: str, line: int) -> float:
        whole, *fraction = _SPACES.sub("", cell).split(mark)
        grouping = "," if mark == "." else "."
        whole = whole.replace(grouping, "") if _GROUPED[grouping].fullmatch(whole) else whole
        try:
            if grouping not in whole and abs(found := float(".".join([whole, *fraction]))) < 1e100:
                return found
        except ValueError:
            pass
        raise BadFileError(
            f"{path}, line {line}: the {column} should be a number, not {cell[:40]!r}"
        )

    runs: dict[float, dict[str, float]] = {}
    blanks = 0
    for line, (name, index, value) in rows:
        if not (name or index or value) or (name.startswith("#") and not index):
            continue
        if [cell.lower() for cell in (name, index, value)] == list(_COLUMNS):
            continue  # files that were joined
        if value.lower() in ("", "nan", "n/a", "#n/a", "na") or not (
            time := number(value, "value", line)
        ):
            blanks += 1
            continue
        if not name or not is_a_time(time):
            raise BadFileError(f"{path}, line {line}: it needs a series and a time above 0")
        if runs.setdefault(number(index, "index", line), {}).setdefault(name, time) != time:
            raise BadFileError(
                f"{path}, line {line}: {name!r} has a second value for index {index}"
            )
    entries = [Entry(Results(runs[index]), f"run {index:.15g}") for index in sorted(runs)]
    return entries, [f"{path}: rows with no value are left out ({blanks:,})"] * bool(blanks)
