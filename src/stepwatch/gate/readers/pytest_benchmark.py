"""pytest-benchmark's `--benchmark-json`."""

from __future__ import annotations

from typing import Any

from stepwatch.errors import BadFileError
from stepwatch.gate.readers.collecting import Reading, collected
from stepwatch.gate.series import Results


def read_pytest_benchmark(document: dict[str, Any], where: str) -> Results:
    try:
        times = {
            str(each.get("fullname") or each["name"]): each["stats"].get(
                "median", each["stats"].get("mean")
            )
            for each in document["benchmarks"]
        }
        readings = [Reading(k, None if v is None else float(v), "s") for k, v in times.items()]
        machine = document.get("machine_info") or {}
        hardware = {
            "machine": machine.get("machine"),
            "cpu": (machine.get("cpu") or {}).get("brand_raw"),
        }
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        raise BadFileError(
            f"{where}: each of its `benchmarks` needs a `name`, and `stats` with a median"
        ) from None
    return collected(readings, where, hardware)
