"""One of asv's result files, `results/MACHINE/COMMIT-ENVIRONMENT.json`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import isnan, prod
from pathlib import Path
from typing import Any

import msgspec

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import brief, converted
from stepwatch.gate.readers.collecting import Reading, collected
from stepwatch.gate.series import Results
from stepwatch.recording.readers.documents import read_document

_UNITS = {"time": "seconds", "mem": "bytes", "peakmem": "bytes"}  # by a function's first word


class _Benchmark(msgspec.Struct):
    result: list[float | None] | float | None = None
    params: list[list[str | int | float]] | None = None


class _File(msgspec.Struct):
    results: dict[str, Any]
    result_columns: list[str] = []
    params: dict[str, Any] = {}


def _declared_units(path: Path | None) -> dict[str, str]:
    """Only `benchmarks.json`, beside the machines' folders, has the unit of a `track_` function."""
    if path is None or not (index := path.resolve().parent.parent / "benchmarks.json").is_file():
        return {}
    document = read_document(index)
    rows = document.items() if isinstance(document, dict) else ()
    return {k: v["unit"] for k, v in rows if isinstance(v, dict) and isinstance(v.get("unit"), str)}


def _unit_by_name(name: str) -> str:
    function = name.rpartition(".")[2].lower()
    return next((unit for start, unit in _UNITS.items() if function.startswith(start)), "")


def _readings(file: _File, units: dict[str, str], where: str) -> Iterator[Reading]:
    for name, row in file.results.items():
        if isinstance(row, list):  # its trailing columns may be left off
            row = dict(zip(file.result_columns, row, strict=False))
        place, fields = f"{where}, {brief(name)}", row if isinstance(row, dict) else {"result": row}
        found = converted(fields, _Benchmark, place, strict=False)
        if found.result is None:
            yield Reading(name, None, failure="it failed")
            continue
        values, axes = (
            found.result if isinstance(found.result, list) else [found.result],
            found.params or [],
        )
        if len(values) != prod(map(len, axes)):
            raise BadFileError(f"{place}: it should have a result for each mix of its parameters")
        unit = units.get(name, _unit_by_name(name))
        for settings, value in zip(product(*axes), values, strict=True):
            if value is None or not isnan(value):  # NaN is a case that its setup skipped
                series = f"{name}({', '.join(map(str, settings))})" if settings else name
                failure = "it failed" if value is None else ""
                yield Reading(series, value, "" if unit == "unit" else unit, failure)


def read_asv(document: dict[str, Any], where: str, path: Path | None) -> Results:
    file = converted(document, _File, where)
    hardware = {"machine": file.params.get("arch"), "cpu": file.params.get("cpu")}
    return collected(_readings(file, _declared_units(path), where), where, hardware)
