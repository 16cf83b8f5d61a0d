"""Say where the time of a step loop on an accelerator goes, without slowing it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stepwatch import kernels
from stepwatch.errors import LostWorkError, StepwatchError

if TYPE_CHECKING:
    from stepwatch import sim
    from stepwatch.api.explain import RecordReport, TraceReport, report
    from stepwatch.api.loop import Loop
    from stepwatch.api.predict import whatif
    from stepwatch.api.watch import Watch, watch
    from stepwatch.outputs.compare_report import Comparison
    from stepwatch.outputs.gate_report import GateReport
    from stepwatch.outputs.prediction_report import Prediction
    from stepwatch.outputs.report import Report
    from stepwatch.pace.status import Status
    from stepwatch.regression.comparing import compare
    from stepwatch.regression.gating import gate

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "GateReport",
    "Loop",
    "LostWorkError",
    "Prediction",
    "RecordReport",
    "Report",
    "Status",
    "StepwatchError",
    "TraceReport",
    "Watch",
    "compare",
    "gate",
    "kernels",
    "report",
    "sim",
    "watch",
    "whatif",
]

# These load NumPy, so they wait until they are used.
_LAZY = {
    "watch": "api.watch",
    "Watch": "api.watch",
    "Report": "outputs.report",
    "report": "api.explain",
    "RecordReport": "api.explain",
    "TraceReport": "api.explain",
    "whatif": "api.predict",
    "Prediction": "outputs.prediction_report",
    "gate": "regression.gating",
    "GateReport": "outputs.gate_report",
    "compare": "regression.comparing",
    "Comparison": "outputs.compare_report",
    "Loop": "api.loop",
    "Status": "pace.status",
}


def __getattr__(name: str) -> Any:
    if name == "sim":
        return import_module("stepwatch.sim")
    if name not in _LAZY:
        raise AttributeError(f"module 'stepwatch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"stepwatch.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
