"""From a Run to its summaries."""

from __future__ import annotations

from dataclasses import replace

from stepwatch.analysis.kernel_table import table_of
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.detail import Steady, detail_of
from stepwatch.analysis.traces.idle import Idle
from stepwatch.analysis.traces.steps import WHOLE_TRACE
from stepwatch.analysis.traces.window import steady_trace
from stepwatch.analysis.whole_run import summarise_totals
from stepwatch.log import debug
from stepwatch.recording.measurement import DeviceId
from stepwatch.recording.run import Run
from stepwatch.recording.trace import Trace


def summarise(run: Run) -> list[Summary]:
    """One for each device that was measured, or for a trace's busiest."""
    if isinstance(run.evidence, Trace):
        found = [_of_trace(run.evidence)]
    else:
        found = list(map(with_window, summarise_totals(run.evidence, run.unit)))
    return [
        replace(each, file=run.file, rank=run.rank, warnings=[*run.warnings, *each.warnings])
        for each in found
    ]


def _of_trace(trace: Trace) -> Summary:
    detail = detail_of(trace)
    steady, total, wait, gpu, idle = detail.steady, detail.step_ns or 0, 0.0, None, None
    if steady:
        total, gpu = steady.length / steady.steps, steady.busy_ns / steady.steps
        wait = min(total, sum(steady.waits) / steady.steps)
        idle = Idle(*(ns / steady.steps for ns in steady.idle))
    label = next((d.label for d in detail.devices if steady and d.id == steady.device), "unknown")
    return Summary(
        device=DeviceId("unknown", None, label),
        steps=detail.steps,
        step_source=detail.step_source or WHOLE_TRACE,
        total=total,
        host=total - wait,
        wait=wait,
        gpu=gpu,
        table=table_of(detail.kernels.items(), from_a_trace=True),
        warnings=list(detail.warnings),
        shapes=bool(trace.grids),
        is_trace=True,
        trace=trace,
        detail=detail,
        idle_causes=idle,
    )


def with_window(summary: Summary) -> Summary:
    """Adds what only a timeline shows. That takes a moment, so it waits until it is needed."""
    if summary.detail or not summary.window:
        return summary
    try:
        trace = steady_trace(summary)
        detail = detail_of(trace)
    except Exception as error:  # the totals are worth having without it
        debug("a window could not be analysed", exc_info=True)
        warning = f"no critical path, since a window could not be analysed: {error!r}"
        return replace(summary, warnings=[*summary.warnings, warning])
    has_steps = detail.steady and detail.steps and summary.log
    idle = _idle_causes(summary, detail.steady) if detail.steady and has_steps else None
    return replace(summary, trace=trace, detail=detail, idle_causes=idle)


def _idle_causes(summary: Summary, window: Steady) -> Idle | None:
    """Recording slows the host, so a window is believed only about the device's own pauses.

    The rest is shared out by the run's waits, less those that were only for room in the queue.
    """
    if not summary.idle:
        return None
    idle, waits = sum(summary.idle), window.waits
    dependency, gaps = (ns / window.steps for ns in (window.idle.dependency, window.idle.gaps))
    fit = min(1, idle / max(1, dependency + gaps))
    rest = max(0, idle - fit * (dependency + gaps))
    sync = min(rest, summary.wait * (1 - waits.for_room / max(1, sum(waits))))
    return Idle(rest - sync, sync, fit * dependency, fit * gaps, 0)
