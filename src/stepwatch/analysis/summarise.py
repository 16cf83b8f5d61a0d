"""From a Run to its summaries."""

from __future__ import annotations

from dataclasses import replace

from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.of_a_run import host_evidence, range_evidence, unseen_wait
from stepwatch.analysis.attribution.of_a_trace import evidence_of_trace
from stepwatch.analysis.findings.diagnosis import Diagnosis, resource_finding
from stepwatch.analysis.findings.resources import resource_causes
from stepwatch.analysis.kernel_table import table_of
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.detail import Steady, detail_of
from stepwatch.analysis.traces.excerpt import last_steps
from stepwatch.analysis.traces.idle import Idle
from stepwatch.analysis.traces.inferred_waits import with_waits
from stepwatch.analysis.traces.processes import leading_process
from stepwatch.analysis.traces.steps import WHOLE_TRACE
from stepwatch.analysis.traces.window import steady_trace
from stepwatch.analysis.whole_run import summarise_totals
from stepwatch.log import debug
from stepwatch.recording.measurement import DeviceId
from stepwatch.recording.run import Run
from stepwatch.recording.trace import Trace

_WORTH_INFERRING, _NEVER_DRY = 0.02, 0.98


def summarise(run: Run, with_findings: bool = True) -> list[Summary]:
    """One for each device that was measured, or for a trace's busiest."""
    if isinstance(run.evidence, Trace):
        found = [_of_trace(run.evidence)]
    else:
        found = list(map(_with_window, summarise_totals(run.evidence, run.unit)))
    found = list(map(_with_findings, found)) if with_findings else found
    return [
        replace(each, file=run.file, rank=run.rank, warnings=[*run.warnings, *each.warnings])
        for each in found
    ]


def _of_trace(whole: Trace) -> Summary:
    detail = detail_of(trace := leading_process(whole))
    if trace is not whole:
        every = detail_of(whole)
        detail = replace(detail, devices=every.devices, streams=every.streams)
        detail = replace(detail, communication=every.communication, kernels=every.kernels)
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
        gpu_is_partial=detail.lacks_work,
        trace=trace,
        all_processes=None if trace is whole else whole,
        detail=detail,
        idle_causes=idle,
    )


def analysed(summary: Summary) -> Summary:
    """Adds what only a timeline and samples show. That takes a moment, so it waits until needed."""
    if summary.is_analysed or summary.is_trace or summary.stored_verdict:
        return summary
    return _with_findings(_with_window(summary))


def _or_warning(summary: Summary, what: str, error: Exception) -> Summary:
    """The totals are worth having without the rest."""
    debug("%s", what, exc_info=True)
    return replace(summary, warnings=[*summary.warnings, f"{what}: {error!r}"])


def _with_window(summary: Summary) -> Summary:
    summary = replace(summary, is_analysed=True)
    if not summary.window:
        return summary
    try:
        trace, host = steady_trace(summary), host_evidence(summary)
        wait_ns, stack = unseen_wait(host) if host else (0, 0)
        if (wait_ns := min(summary.host, wait_ns)) > _WORTH_INFERRING * summary.total:
            summary = replace(summary, host=summary.host - wait_ns, wait=summary.wait + wait_ns)
            trace = with_waits(trace, wait_ns, stack) if summary.busy < _NEVER_DRY else trace
        detail = detail_of(trace)
    except Exception as error:
        return _or_warning(summary, "no critical path, since a window could not be analysed", error)
    has_steps = detail.steady and detail.steps and summary.log
    idle = _idle_causes(summary, detail.steady) if detail.steady and has_steps else None
    return replace(summary, trace=trace, detail=detail, idle_causes=idle)


def evidence_of(summary: Summary, whole: bool = False) -> Evidence | None:
    """With the last steps of its trace or window, unless the `whole` is wanted."""
    trace, steps = summary.trace, 0
    if trace and summary.detail:
        trace, steps = (trace, summary.detail.steps) if whole else last_steps(trace, summary.detail)
    if summary.is_trace:
        return evidence_of_trace(trace, steps) if trace and trace.origin != "simulated" else None
    if host := host_evidence(summary):
        return replace(host, trace=trace if summary.steady else None)
    return range_evidence(summary, trace) if trace and summary.steady else None


def _with_findings(summary: Summary) -> Summary:
    try:
        if summary.pacing or not summary.total:
            return summary
        if not (evidence := evidence_of(summary)):
            findings = [resource_finding(summary, each) for each in resource_causes(summary)]
            return replace(summary, attribution=replace(summary.attribution, findings=findings))
        diagnosis = Diagnosis(summary, evidence)
        diagnosis.rank()
        return replace(summary, attribution=diagnosis.attribution())
    except Exception as error:
        return _or_warning(summary, "no findings, since the evidence could not be analysed", error)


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
