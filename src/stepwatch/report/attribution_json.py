"""Findings, lines, operators and modules, as the perf record and `report --json` have them."""

from __future__ import annotations

from typing import Any

import msgspec

from stepwatch.analysis.attribution.places import NOWHERE
from stepwatch.analysis.attribution.rows import Drift, Finding, Line, Operator, SlowStepRow
from stepwatch.analysis.summary import Summary


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.cause,
        **finding.place._asdict(),
        "us": finding.ns / 1e3,
        "gain_us": finding.gain_ns / 1e3,
        "gain_error_us": finding.error_ns / 1e3,
        "message": finding.message,
        "callers": [each._asdict() for each in finding.callers],
        "inside": None if finding.inside == NOWHERE else finding.inside._asdict(),
    }


def _line(line: Line) -> dict[str, Any]:
    times = {
        f"{part}_us": getattr(line, f"{part}_ns") / 1e3
        for part in ("host", "wait", "gpu", "gpu_idle")
    }
    return {**line.place._asdict(), **times, "launches": line.launches}


def _operator(row: Operator) -> dict[str, Any]:
    def per_second(amount: float | None) -> float | None:
        return 1e9 * amount / row.known_ns if amount and row.known_ns else None

    return {
        "name": row.name,
        "gpu_us": row.gpu_ns / 1e3,
        "calls": row.calls,
        "forward_us": max(0, row.gpu_ns - row.backward_ns - row.optimizer_ns) / 1e3,
        "backward_us": row.backward_ns / 1e3,
        "optimizer_us": row.optimizer_ns / 1e3,
        "flops": row.flops,
        "bytes": row.bytes,
        "flops_per_s": per_second(row.flops),
        "bytes_per_s": per_second(row.bytes),
        "roofline_pct": None if row.roofline is None else 100 * row.roofline,
    }


def _slow_step(row: SlowStepRow) -> dict[str, Any]:
    return {
        "index": row.number,
        "us": row.ns / 1e3,
        "lost_us": row.lost_ns / 1e3,
        "cause": row.cause,
        "kind": row.kind,
        **row.place._asdict(),
        "inside": None if row.inside == NOWHERE else row.inside._asdict(),
    }


def _drift(drift: Drift) -> dict[str, Any]:
    times = {"first_us": drift.first_ns / 1e3, "last_us": drift.last_ns / 1e3}
    return {**times, "kind": drift.kind, "kernel": drift.kernel, **drift.place._asdict()}


def attribution_json(summary: Summary) -> dict[str, Any]:
    found = summary.attribution
    return {
        "findings": list(map(_finding, found.findings)),
        "lines": list(map(_line, found.lines)),
        "lines_method": found.method if found.lines and found.method else None,
        "operators": list(map(_operator, found.operators)),
        "modules": list(map(_operator, found.modules)),
        "mfu_pct": None if found.mfu is None else 100 * found.mfu,
        "mfu_precision": found.precision or None,
        f"slow_{summary.unit}s": list(map(_slow_step, found.slow_steps)),
        "drift": _drift(found.drift) if found.drift else None,
        "memory": msgspec.to_builtins(summary.health.memory),
        "gpu_health": msgspec.to_builtins(summary.health.gpu),
        "apart": [
            {"kind": each.kind, "total_us": each.ns / 1e3, "count": each.times, "steps": each.steps}
            for each in summary.apart
        ],
    }
