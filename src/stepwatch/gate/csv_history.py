"""A history of `series,index,value`, however a spreadsheet saved it."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from stepwatch.errors import BadFileError
from stepwatch.gate.readers.collecting import MOST_RUNS, is_a_time
from stepwatch.gate.series import Entry, Results
from stepwatch.words import first_few

Row = tuple[int, list[str]]  # its line, and its three cells
_COLUMNS = ("series", "index", "value")
_SPACES = re.compile("[\\s'\u2019]")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean|median):?", re.I)
_FIGURES = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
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
            if not _FIGURES.fullmatch(cell):
                continue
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


def _data_and_totals(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """A total may add up the indices too. A series of that name would be in several runs."""
    rows = [
        (line, cells)
        for line, cells in rows
        if any(cells)
        and not (cells[0].startswith("#") and not cells[1])
        and not (
            cells[2].lower() == "value" and cells[1].lower() == "index"
        )  # files that were joined
    ]
    uses = Counter(cells[0] for _, cells in rows)
    is_long = max(uses.values(), default=0) > 1
    totals = {name for name, n in uses.items() if is_long and n == 1 and _SUMMARY.fullmatch(name)}
    return [r for r in rows if r[1][0] not in totals], [r for r in rows if r[1][0] in totals]


def read_csv(text: str, path: Path) -> tuple[list[Entry], list[str]]:
    delimiter, rows = _rows(text, path)
    rows, totals = _data_and_totals(rows)
    mark, warnings = _decimal_mark(rows, delimiter, path)

    def number(cell: str, column: str) -> float:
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
        raise ValueError(f"the {column} should be a number, not {cell[:40]!r}")

    runs: dict[float, dict[str, float]] = {}
    blanks, problems, read = 0, [], 0
    for line, (name, index, value) in rows:
        if value.lower() in ("", "nan", "n/a", "#n/a", "na"):
            blanks += 1
            continue
        try:
            if not (time := number(value, "value")):
                blanks += 1
                continue
            at = number(index, "index")
            if not name or not is_a_time(time):
                raise ValueError("it needs a series and a time above 0")
        except ValueError as error:
            problems.append(f"line {line}: {error}")
            continue
        if runs.setdefault(at, {}).setdefault(name, time) != time:
            raise BadFileError(
                f"{path}, line {line}: {name!r} has a second value for index {index}"
            )
        if len(runs) > MOST_RUNS:
            raise BadFileError(f"{path}, line {line}: over the limit of {MOST_RUNS:,} runs")
        read += 1
    if len(problems) > read:  # then it is the file that is wrong, and not a few cells
        raise BadFileError(f"{path}, {problems[0]}")
    if skipped := [*problems, *(f"line {line}: {row[0]!r} is no series" for line, row in totals)]:
        warnings.append(f"{path}: rows are left out ({first_few(skipped, 5)})")
    if blanks:
        warnings.append(f"{path}: rows with no value are left out ({blanks:,})")
    return [Entry(Results(runs[index]), f"run {index:.15g}") for index in sorted(runs)], warnings
