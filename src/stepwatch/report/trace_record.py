"""A trace's summary, or a job's, as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from stepwatch.analysis.kernel_table import KernelRow, table_of
from stepwatch.analysis.traces.summary import TraceSummary, Usage
from stepwatch.analysis.traces.verdict import (
    bound,
    job_verdict,
    leading_rank,
    own_time_ns,
    slowest_rank,
)
from stepwatch.files.formats import FORMAT
from stepwatch.report import trace_words as words

_MOST_NAMES = 20


def _us(ns: float | None) -> float | None:
    return None if ns is None else ns / 1e3


def _kernels(rows: Iterable[KernelRow]) -> list[dict[str, Any]]:
    return [
        {"name": row.full_name, "count": row.count, "total_ns": row.total_ns}
        | ({"grid": list(row.grid)} if row.grid else {})
        for row in rows
    ]


def _usage(usage: Usage) -> dict[str, Any]:
    return {key: getattr(usage, key) for key in ("id", "activities", "span_ns", "busy_ns")}


def _idle(usage: Usage) -> dict[str, int]:
    return {f"{cause}_ns": ns for cause, ns in usage.idle._asdict().items()}


def _by_device(summary: TraceSummary) -> dict[str, list[dict[str, Any]]]:
    streams = [(id, each) for id, own in summary.streams.items() for each in own]
    return {
        "devices": [_usage(each) for each in summary.devices],
        "streams": [{"device": id, **_usage(each)} for id, each in streams],
        "idle": [{"device": each.id, "stream": None, **_idle(each)} for each in summary.devices]
        + [{"device": id, "stream": each.id, **_idle(each)} for id, each in streams],
        "communication": [
            {"device": id, **each._asdict(), "exposed_ns": each.exposed_ns}
            for id, each in summary.communication.items()
            if each.busy_ns
        ],
    }


def _steady(summary: TraceSummary) -> dict[str, Any]:
    if not (steady := summary.steady):
        return {"steady": None, "critical_path": None}

    def named(times: dict[str, int]) -> list[dict[str, Any]]:
        return [{"name": name, "total_ns": ns} for name, ns in list(times.items())[:_MOST_NAMES]]

    return {
        "steady": {
            "device": steady.device,
            "steps": steady.steps,
            "span_ns": steady.until - steady.since,
            "busy_ns": steady.busy_ns,
            **{f"{cause}_ns": ns for cause, ns in steady.idle._asdict().items()},
        },
        "critical_path": {
            "causes": steady.path.causes,
            "kernels": named(steady.path.work),
            "operators": named(steady.path.operators),
            "profiler_ns": steady.path.profiler_ns,
        },
    }


def _rank(summary: TraceSummary) -> dict[str, Any]:
    return {
        "rank": summary.rank,
        "file": summary.file,
        "steps": summary.steps,
        "us_per_step": _us(summary.step_ns),
        "own_us": _us(own_time_ns(summary)),
        "bound": bound(summary),
    }


def trace_record(ranks: Sequence[TraceSummary]) -> dict[str, Any]:
    lead, table = leading_rank(ranks), table_of(each.kernels for each in ranks)
    lists: dict[str, list[dict[str, Any]]] = {}
    for summary in ranks:
        whose = {"rank": summary.rank} if len(ranks) > 1 else {}
        for key, rows in _by_device(summary).items():
            lists.setdefault(key, []).extend(row | whose for row in rows)
    slowest = slowest_rank(ranks)
    return {
        "format": FORMAT,
        "verdict": job_verdict(ranks),
        "bound": bound(lead),
        "steps": lead.steps,
        "step_source": lead.step_source,
        "us_per_step": _us(lead.step_ns),
        **lists,
        **_steady(lead),
        "ranks": [_rank(each) for each in ranks],
        "slowest_rank": slowest.summary.rank if slowest else None,
        "kernels": _kernels(table.kernels),
        "transfers": _kernels(table.transfers),
        "skipped": words.skipped_events(ranks),
        "warnings": words.warnings(ranks),
    }
