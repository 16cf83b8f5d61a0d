"""What `report --json` prints for a run, or for the ranks of a job."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from stepwatch.analysis.kernel_table import KernelRow, over_all
from stepwatch.analysis.ranks import (
    job_verdict,
    late_place,
    lateness,
    leading_rank,
    own_time_ns,
    slowest_rank,
)
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.detail import Usage
from stepwatch.analysis.traces.idle import Idle
from stepwatch.analysis.traces.steps import WHOLE_TRACE
from stepwatch.analysis.verdict import bound
from stepwatch.files.formats import FORMAT
from stepwatch.report import phrases
from stepwatch.report.attribution_json import attribution_json
from stepwatch.report.record import perf_record

_MOST_NAMES = 20


def _us(ns: float | None) -> float | None:
    return None if ns is None else ns / 1e3


def _kernels(rows: Iterable[KernelRow]) -> list[dict[str, Any]]:
    return [
        {"name": row.full_name, "count": row.count, "total_ns": row.total_ns}
        | ({"grid": list(row.grid)} if row.grid else {})
        for row in rows
    ]


def usage(used: Usage) -> dict[str, Any]:
    return {key: getattr(used, key) for key in ("id", "activities", "span_ns", "busy_ns")}


def _idle(idle: Idle, times: float = 1) -> dict[str, int]:
    return {f"{cause}_ns": round(times * ns) for cause, ns in idle._asdict().items()}


def whole_device(summary: Summary, id: str) -> list[Usage]:
    """A measured run's device, over all of that run."""
    if summary.gpu is None:
        return []
    idle = Idle(*(ns * summary.steps for ns in summary.idle or (0, 0, 0, 0, 0)))
    activities, busy_ns = (
        sum(row.count for row in summary.table.rows),
        round(summary.gpu * summary.steps),
    )
    return [
        Usage(
            id,
            summary.device.name,
            activities,
            summary.wall_ns,
            min(summary.wall_ns, busy_ns),
            idle,
        )
    ]


def _by_device(summary: Summary) -> dict[str, list[dict[str, Any]]]:
    detail, devices = summary.detail, whole_device(summary, str(summary.device.number or 0))
    devices = detail.devices if detail and summary.is_trace else devices
    streams = [(id, each) for id, own in detail.streams.items() for each in own] if detail else []
    return {
        "devices": [usage(each) for each in devices],
        "streams": [{"device": id, **usage(each)} for id, each in streams],
        "idle": [{"device": each.id, "stream": None, **_idle(each.idle)} for each in devices]
        + [{"device": id, "stream": each.id, **_idle(each.idle)} for id, each in streams],
        "communication": [
            {"device": id, **each._asdict(), "exposed_ns": each.exposed_ns}
            for id, each in (detail.communication.items() if detail else ())
            if each.busy_ns
        ],
    }


def _steady(summary: Summary) -> dict[str, Any] | None:
    steady = summary.steady
    if not (steady and summary.idle):
        return None
    steps = steady.steps if summary.is_trace else summary.steps - summary.warmup_steps
    return {
        "device": steady.device,
        "steps": steps,
        "span_ns": round(summary.total * steps),
        "busy_ns": round((summary.gpu or 0) * steps),
        **_idle(summary.idle, steps),
    }


def _critical_path(summary: Summary) -> dict[str, Any] | None:
    def named(times: dict[str, int]) -> list[dict[str, Any]]:
        return [{"name": name, "total_ns": ns} for name, ns in list(times.items())[:_MOST_NAMES]]

    if not (steady := summary.steady):
        return None
    return {
        "steps": steady.steps,
        "causes": steady.path.causes,
        "kernels": named(steady.path.work),
        "operators": named(steady.path.operators),
        "profiler_ns": steady.path.profiler_ns,
    }


def _rank(ranks: Sequence[Summary], summary: Summary, late_ns: float) -> dict[str, Any]:
    return {
        "rank": summary.rank,
        "file": summary.file,
        "steps": summary.steps,
        "us_per_step": _us(summary.step_ns),
        "own_us": _us(own_time_ns(summary)),
        "late_us": late_ns / 1e3,
        **late_place(ranks, summary, late_ns)._asdict(),
        "bound": bound(summary),
    }


def report_json(ranks: Sequence[Summary], warnings: Sequence[str] = ()) -> dict[str, Any]:
    """A measured run's also has every key of its perf record."""
    lead, table = leading_rank(ranks), over_all([each.table for each in ranks])
    lists: dict[str, list[dict[str, Any]]] = {}
    for summary in ranks:
        whose = {"rank": summary.rank} if len(ranks) > 1 else {}
        for key, rows in _by_device(summary).items():
            lists.setdefault(key, []).extend(row | whose for row in rows)
    slowest = slowest_rank(ranks)
    return {
        "format": FORMAT,
        "bound": bound(lead),
        "steps": lead.steps,
        "step_source": None if lead.step_source == WHOLE_TRACE else lead.step_source,
        "us_per_step": _us(lead.step_ns),
        **attribution_json(lead),
        **lists,
        "steady": _steady(lead),
        "critical_path": _critical_path(lead),
        "ranks": [_rank(ranks, *each) for each in zip(ranks, lateness(ranks), strict=True)],
        "slowest_rank": slowest.summary.rank if slowest else None,
        "kernels": _kernels(table.kernels),
        "transfers": _kernels(table.transfers),
        "skipped": phrases.skipped_events(ranks),
        **({} if lead.is_trace else perf_record(replace(lead, table=table))),
    } | {"verdict": job_verdict(ranks), "warnings": [*warnings, *phrases.warnings(ranks)]}
