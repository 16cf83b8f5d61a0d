"""A history of `series,index,value`, however a spreadsheet saved it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from stepwatch.errors import BadFileError
from stepwatch.gate.results import MOST_RUNS, is_a_time
from stepwatch.gate.series import Entry, Results

Row = tuple[int, list[str]]  # its line, and its three cells
_COLUMNS = ("series", "index", "value")
_SPACES = re.compile("[\\s'\u2019]")
_PLAIN = {mark: re.compile(rf"\d{{1,20}}([{mark}]\d*)?") for mark in ".,"}
_GROUPED = {mark: re.compile(rf"\+?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


def _cells(row: list[str], places: list[int], width: int, line: int, path: Path) -> list[str]:
    if any(cell.strip() for cell in row[width:]) and not row[0].startswith("#"):
        raise BadFileError(
            f"{path}, line {line}: it has more cells than the header: put quotes round a name or "
            "a number that holds the separator"
        )
    return [row[at].strip() if at < len(row) else "" for at in places]


def _rows(text: str, path: Path) -> tuple[str, list[Row]]:
    """The delimiter, and the rows under the header."""
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for row in reader:
                header = [cell.strip().lower() for cell in row]
                if set(_COLUMNS) <= set(header):
                    places = [header.index(name) for name in _COLUMNS]
                    return delimiter, [
                        (reader.line_num, _cells(row, places, len(header), reader.line_num, path))
                        for row in reader
                    ]
                if reader.line_num > 10:
                    break
        except csv.Error as error:
            raise BadFileError(f"{path}, line {reader.line_num}: {error}") from None
    raise BadFileError(
        f"{path} is neither JSON Lines nor a CSV with the columns series,index,value"
    )


def _shown_mark(cell: str) -> str | None:
    """The decimal mark, if this cell can be read in only one way."""
    marks: list[str] = re.findall("[.,]", cell)
    if len(set(marks)) == 2:
        return marks[-1]
    if len(marks) > 1:
        return "," if marks[0] == "." else "."
    return marks[0] if marks and not _GROUPED[marks[0]].fullmatch(cell) else None


def _decimal_mark(rows: Sequence[Row], delimiter: str, path: Path) -> tuple[str, list[str]]:
    """1,234 can be either, so the other cells decide. Also gives a warning if none does."""
    doubtful = None
    for line, row in rows:
        for cell in (_SPACES.sub("", each) for each in row[1:] if "." in each or "," in each):
            if mark := _shown_mark(cell):
                return mark, []
            if "," in cell or delimiter == ";":
                doubtful = doubtful or (line, cell)
    if not doubtful:
        return ".", []
    line, cell = doubtful
    mark = "," if "," in cell else "."
    problem = f"{path}, line {line}: the {mark!r} in {cell!r} may mark decimals or thousands"
    if delimiter != ";":
        raise BadFileError(f"{problem}: write {cell.replace(',', '.')} or {cell.replace(',', '')}")
    return mark, [f"{problem}, and is taken for decimals"]


def read_csv(text: str, path: Path) -> tuple[list[Entry], list[str]]:
    delimiter, rows = _rows(text, path)
    mark, warnings = _decimal_mark(rows, delimiter, path)

    def number(cell: str, column: str, line: int) -> float:
        if _PLAIN[mark].fullmatch(cell):
            return float(cell.replace(",", "."))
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
        if len(runs) > MOST_RUNS:
            raise BadFileError(f"{path}, line {line}: over the limit of {MOST_RUNS:,} runs")
    entries = [Entry(Results(runs[index]), f"run {index:.15g}") for index in sorted(runs)]
    return entries, warnings + (
        [f"{path}: rows with no value are left out ({blanks:,})"] if blanks else []
    )
