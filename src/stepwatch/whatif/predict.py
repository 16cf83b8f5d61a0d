"""`stepwatch.whatif`."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real

from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.report.inputs import FilePath, Record, as_path, files_of, open_file
from stepwatch.whatif.forecast import HOW_TO_RECORD, forecast
from stepwatch.whatif.outcome import Change
from stepwatch.whatif.prediction import Prediction

_LARGEST_FACTOR, _LONGEST_STEP_US = 1_000, 1e12


def whatif(
    trace: FilePath,
    *,
    graph: bool = False,
    no_sync: bool = False,
    scale: Mapping[str, float] | None = None,
    step_us: float | None = None,
) -> Prediction:
    """Predicts a step's time after a change. With none, it tries the likely ones.

    Args:
        trace: A trace of a few steps, with the host's calls.
        graph: Launch the work from CUDA graphs.
        no_sync: Do not wait for the device, or read values back.
        scale: A factor for the time of the kernels whose names contain each key.
        step_us: The loop's time per step with no profiler, to take the profiler's cost out first.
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
    path, *others = files_of([as_path(trace)])
    if others:
        raise BadArgumentError(f"{trace} holds several files: give one rank's, such as {path}")
    if isinstance(found := open_file(path), Record):
        raise BadFileError(f"{path} is a perf record, which holds no calls: {HOW_TO_RECORD}")
    factors = tuple((name, float(factor)) for name, factor in (scale or {}).items())
    step_ns = None if step_us is None else 1e3 * float(step_us)
    return Prediction(forecast(found, Change(bool(graph), bool(no_sync), factors), step_ns))
