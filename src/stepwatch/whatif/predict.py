"""`stepwatch.whatif`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real

from stepwatch.analysis.findings.diagnosis import Diagnosis
from stepwatch.analysis.replay.baseline import HOW_TO_RECORD, Baseline, HostUnseenError
from stepwatch.analysis.replay.pace import Pace, measured_pace
from stepwatch.analysis.summarise import evidence_of, summarise
from stepwatch.analysis.summary import Summary
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.writing import FilePath
from stepwatch.recording.measurement import BY_THE_CLOCK
from stepwatch.recording.run import Run
from stepwatch.recording.trace import Trace
from stepwatch.report.inputs import Record, as_path, files_of, open_file
from stepwatch.whatif.device_only import forecast_on_the_device
from stepwatch.whatif.forecast import estimated, forecast
from stepwatch.whatif.outcome import Change, Forecast
from stepwatch.whatif.prediction import Prediction

_LARGEST_FACTOR, _LONGEST_STEP_US = 1_000, 1e12


def whatif(
    trace: FilePath,
    *,
    graph: bool = False,
    no_sync: bool = False,
    scale: Mapping[str, float] | None = None,
    step_us: float | None = None,
    fix: int | Iterable[int] = (),
) -> Prediction:
    """Predicts a step's time after a change. With none, it tries the likely ones.

    Args:
        trace: A recording, or a trace of a few steps with the host's calls.
        graph: Launch the work from CUDA graphs.
        no_sync: Do not wait for the device, or read values back.
        scale: A factor for the time of the kernels that each key names or, if it is no whole
            name, of those whose names contain it.
        step_us: The loop's time per step with no profiler, to take the profiler's cost out first.
            A recording knows it.
        fix: Findings to fix, by their numbers in the report.
    """
    if not isinstance(scale, Mapping | None):
        raise BadArgumentError(f"scale must be like {{'gemm': 0.5}}, not {scale!r}")
    for name, factor in (scale or {}).items():
        if not (isinstance(name, str) and name):
            raise BadArgumentError(f"a scale needs part of a kernel's name, not {name!r}")
        if not (isinstance(factor, Real) and 0 <= float(factor) <= _LARGEST_FACTOR):
            raise BadArgumentError(
                f"the factor for {name!r} must be from 0 to {_LARGEST_FACTOR:,}, not {factor!r}"
            )
    if step_us is not None and not (isinstance(step_us, Real) and 0 < step_us < _LONGEST_STEP_US):
        raise BadArgumentError(f"--step-us must be a time above 0, not {step_us!r}")
    numbers = tuple(fix) if isinstance(fix, Iterable) else (fix,)
    if not all(isinstance(each, Integral) and each > 0 for each in numbers):
        raise BadArgumentError(f"--fix takes a finding's number, from 1, not {fix!r}")
    path, *others = files_of([as_path(trace)])
    if others:
        raise BadArgumentError(f"{trace} holds several files: give one rank's, such as {path}")
    if isinstance(found := open_file(path), Record):
        raise BadFileError(f"{path} is a perf record, which holds no calls: {HOW_TO_RECORD}")
    factors = tuple((name, float(factor)) for name, factor in (scale or {}).items())
    change = Change(bool(graph), bool(no_sync), factors, tuple(dict.fromkeys(map(int, numbers))))
    return Prediction(_forecast(found, change, step_us))


def _forecast(run: Run, change: Change, step_us: float | None) -> Forecast:
    """Findings are replayed on the steps that the report priced them on, so their numbers agree."""
    summary = summarise(run, with_findings=False)[0]
    evidence = evidence_of(summary, whole=not change.fix) if summary.total else None
    diagnosis = None
    if change.fix:
        diagnosis = Diagnosis(summary, evidence) if evidence and not summary.pacing else None
        count = len(diagnosis.rank()) if diagnosis else 0
        if not diagnosis or max(change.fix) > count:
            raise BadArgumentError(
                f"there is no finding {max(change.fix)}: `stepwatch report {run.file}` lists "
                f"{count or 'none'}"
            )
        is_alone = change == Change(fix=change.fix) and step_us is None
        if is_alone and not diagnosis.baseline and summary.step_source != BY_THE_CLOCK:
            return estimated(summary, diagnosis.findings, change)
    trace, pace = _steps_to_replay(run, summary)
    if evidence and evidence.trace:
        trace = replace(evidence.trace, warnings=trace.warnings)
    if step_us is not None:
        pace = (pace or Pace(0))._replace(step_ns=1e3 * float(step_us), stall_ns=0)
    try:
        baseline = Baseline(trace, pace, unprofiled=bool(change.fix))
    except HostUnseenError:
        only_scales = change == Change(scale=change.scale) and not pace
        if not (only_scales and (change.scale or len(trace.timeline.dependencies))):
            raise
        return forecast_on_the_device(trace, change, summary.busy)
    if not diagnosis and evidence and evidence.trace:
        diagnosis = Diagnosis(summary, evidence, baseline)
    own_work, causes = (diagnosis.own_work, diagnosis.causes) if diagnosis else (0.0, [])
    return forecast(baseline, change, causes, own_work)


def _steps_to_replay(run: Run, summary: Summary) -> tuple[Trace, Pace | None]:
    if isinstance(run.evidence, Trace):
        return summary.trace or run.evidence, None
    if not summary.total or summary.step_source == BY_THE_CLOCK:
        raise BadFileError(
            f"no steps were found in {run.file}: mark them with stepwatch.watch, or use --step"
        )
    if not (summary.trace and summary.detail and summary.detail.steps and summary.steady):
        why = "; ".join(summary.warnings[:2]) or "it ran on the CPU, or with kernels off"
        raise BadFileError(f"{run.file} holds no whole step's launches: {why}")
    warnings = [*summary.warnings, *summary.trace.warnings]
    return replace(summary.trace, warnings=warnings), measured_pace(summary)
