"""github-action-benchmark: the list that its custom tools take, and the `data.js` that it keeps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.decoding import brief, converted
from stepwatch.gate.readers.collecting import MOST_RUNS, Reading, collected
from stepwatch.gate.series import Direction, Entry, Results
from stepwatch.words import first_few

_ASSIGNMENT = re.compile(rb"\s*window\.BENCHMARK_DATA\s*=")
_DATA = re.compile(rb'\s*\{\s*(?:"(?:lastUpdate|repoUrl)"\s*:[^,]*,\s*){0,2}"entries"\s*:\s*\{')
_HIGHER_IS_BETTER = {"customBiggerIsBetter": True, "customSmallerIsBetter": False}


class _Bench(msgspec.Struct):
    name: str
    value: float | str | None
    unit: str = ""

    def reading(self) -> Reading:
        unit = self.unit.partition("\t")[0]  # Go's other measures follow it
        try:
            return Reading(self.name, float(self.value or 0), unit)
        except ValueError:
            return Reading(self.name, None, failure=f"its value is {brief(self.value)}")


class _Commit(msgspec.Struct):
    id: str = ""


class _Run(msgspec.Struct):
    benches: list[_Bench]
    date: float = 0
    tool: str = ""
    commit: _Commit | None = None


class _Data(msgspec.Struct):
    entries: dict[str, list[_Run]]


def is_data(start: bytes | bytearray) -> bool:
    return bool(_ASSIGNMENT.match(start) or _DATA.match(start))


def without_script(data: bytearray) -> bytearray:
    """`data.js` is JSON after an assignment. Spaces in its place keep the columns of errors."""
    if not (found := _ASSIGNMENT.match(data)):
        return data
    return bytearray(re.sub(rb"\S", b" ", found[0])) + data[found.end() :].rstrip(b"; \t\r\n")


def read_custom(document: list[Any], where: str) -> Results:
    return collected(map(_Bench.reading, converted(document, list[_Bench], where)), where)


def _run(run: _Run, suite: str, where: str) -> Results:
    """Its hardware is not known, and is not that of the machine that reads the file."""
    found = collected(map(_Bench.reading, run.benches), where, {"suite": suite})
    if run.tool in _HIGHER_IS_BETTER:
        declared = Direction(_HIGHER_IS_BETTER[run.tool], "file")
        found.directions.update(dict.fromkeys(found.times, declared))
    return found


def _suites(document: Any, suite: str | None, where: str) -> dict[str, list[_Run]]:
    entries = converted(document, _Data, where, strict=False).entries
    suites = {name: runs for name, runs in entries.items() if runs}
    if suite is not None and suite not in suites:
        raise BadArgumentError(f"{where} has no suite {suite!r}, only {_listed(list(suites))}")
    return suites if suite is None else {suite: suites[suite]}


def _listed(names: Sequence[str]) -> str:
    return first_few([*map(brief, names)], 12) or "empty ones"


def read_last_run(document: Any, where: str, suite: str | None) -> Results:
    if not (suites := _suites(document, suite, where)):
        return Results({})
    name = max(suites, key=lambda each: suites[each][-1].date)
    found = _run(suites.pop(name)[-1], name, where)
    if suites:
        found.warnings.append(
            f"only {brief(name)}, which ran last, is gated: --suite picks {_listed(list(suites))}"
        )
    return found


def read_runs(document: Any, where: str, suite: str | None, results: Results | None) -> list[Entry]:
    """Of the suite that is named, or else the one that has most of the result's series."""
    if not (suites := _suites(document, suite, where)):
        return []
    names = results.times.keys() if results else set()
    shared = {
        k: len(names & {each.name for each in runs[-1].benches}) for k, runs in suites.items()
    }
    name, *others = (each for each in suites if shared[each] == max(shared.values()))
    if results and results.hardware.get("suite") in suites:
        name = results.hardware["suite"]
    elif others:
        raise BadFileError(
            f"{where} has like suites: pick one of {_listed([name, *others])} with --suite"
        )
    entries = [
        Entry(
            _run(run, name, where), f"run {at}" + (f" ({run.commit.id[:10]})" if run.commit else "")
        )
        for at, run in list(enumerate(suites[name], 1))[-MOST_RUNS:]
    ]
    # The result may be this file's own last run, which is not its own history.
    is_own = results and "suite" in results.hardware and entries[-1].results.times == results.times
    return entries[:-1] if is_own else entries
