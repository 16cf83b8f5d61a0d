"""The perf record: a summary as flat JSON."""

from __future__ import annotations

from typing import Any

from stepwatch.analysis.kernel_table import KernelRow
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.verdict import bound, verdict
from stepwatch.errors import BadArgumentError
from stepwatch.files.formats import FORMAT
from stepwatch.recording.histogram import PERCENTILES
from stepwatch.recording.steps import OWN_PHASES
from stepwatch.report.attribution_json import attribution_json
from stepwatch.report.phrases import critical_path

_TAKEN_UNITS = ("kernel", "warning", "batche", "wall_second", "gpu_window")


def check_unit(unit: str) -> None:
    if not isinstance(unit, str) or not unit.strip():
        raise BadArgumentError(f"unit must be a word such as 'frame', not {unit!r}")
    if unit in _TAKEN_UNITS:
        raise BadArgumentError(f"unit cannot be {unit!r}: the perf record already has '{unit}s'")


def check_phase(name: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise BadArgumentError(f"a phase needs a name such as 'load', not {name!r}")
    if name in OWN_PHASES:
        raise BadArgumentError(f"a phase cannot be called {name!r}: the perf record uses that name")


def _kernel(row: KernelRow) -> dict[str, Any]:
    return {
        "name": row.label,
        "count": row.count,
        "total_ns": row.total_ns,
        "estimated": row.estimated,
        "full_name": row.full_name,
        **({"grid": list(row.grid)} if row.grid else {}),
    }


def _pacing(summary: Summary) -> dict[str, Any]:
    if not (pacing := summary.pacing):
        return {}
    return {
        "target_ms": None if pacing.target_ns is None else pacing.target_ns / 1e6,
        **{f"delay_p{p}_ms": summary.delays.get(p, 0) / 1e6 for p in PERCENTILES},
        "delay_max_ms": pacing.worst_delay_ns / 1e6,
        "budget_unreachable": pacing.unreachable,
        "paced_by": "device clock" if pacing.by_device_clock else "completion times",
        "submission_count": pacing.submissions,
        "graph": pacing.graph,
    }


def _idle(summary: Summary) -> dict[str, float]:
    causes = summary.idle._asdict() if summary.idle and summary.total else {}
    return {f"idle_{cause}_pct": 100 * ns / summary.total for cause, ns in causes.items()}


def perf_record(summary: Summary) -> dict[str, Any]:
    table, unit, per_unit = summary.table, summary.unit, f"_us_per_{summary.unit}"
    slowest_ns, slowest = summary.slowest or (0, 0)
    return {
        "format": FORMAT,
        "backend": summary.device.backend,
        "device": summary.device.name,
        **attribution_json(summary),  # with a unit such as "line", the count keeps its key
        "unit": unit,
        f"{unit}s": summary.steps,
        f"{unit}_source": summary.step_source,
        f"{unit}_count_exact": summary.steps_exact,
        "wall_seconds": summary.wall_ns / 1e9,
        f"warmup_{unit}s": summary.warmup_steps,
        "warmup_us": summary.warmup_ns / 1e3,
        f"total{per_unit}": summary.total / 1e3,
        f"cpu_encode{per_unit}": summary.host / 1e3,
        f"gpu_wait_spin{per_unit}": summary.wait / 1e3,
        **{f"{name}{per_unit}": ns / 1e3 for name, ns in summary.phases.items()},
        f"gpu_exec{per_unit}": (summary.gpu or 0) / 1e3,
        "gpu_util_pct": 100.0 * summary.busy,
        "gpu_exec_recorded": summary.gpu is not None,
        **_idle(summary),
        **{f"{unit}_p{p}_us": summary.percentiles.get(p, 0) / 1e3 for p in PERCENTILES},
        f"{unit}_max_us": slowest_ns / 1e3,
        f"slowest_{unit}": slowest,
        "batches": summary.batches,
        "mean_batch": summary.steps / summary.batches if summary.batches else 0.0,
        **_pacing(summary),
        "bound": bound(summary),
        "verdict": verdict(summary),
        "critical_path_text": "\n".join(critical_path(summary)),
        "gpu_method": summary.method,
        "gpu_windows": summary.windows,
        "overhead_pct": 100 * summary.overhead,
        "profiler_attached": summary.still_attached,
        "kernel_coverage_pct": 100.0 * table.coverage if summary.windows else 0.0,
        "kernels_incomplete": table.incomplete,
        "invalid_records": table.untimed,
        "dropped_records": table.dropped,
        "transfer_count": sum(row.count for row in table.transfers),
        "transfer_total_ns": sum(row.total_ns for row in table.transfers),
        "kernels": [_kernel(row) for row in table.kernels],
        "warnings": list(summary.warnings),
    }
