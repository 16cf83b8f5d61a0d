"""Say where the time of a step loop on an accelerator goes, without slowing it."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from stepwatch import kernels
from stepwatch.errors import LostWorkError, StepwatchError
from stepwatch.version import __version__ as __version__

if TYPE_CHECKING:
    from stepwatch import sim
    from stepwatch.collect.watch import Watch, watch
    from stepwatch.gate.compare_report import Comparison
    from stepwatch.gate.comparing import compare
    from stepwatch.gate.gate_report import GateReport
    from stepwatch.gate.gating import gate
    from stepwatch.pace.loop import Loop
    from stepwatch.pace.status import Status
    from stepwatch.report.explain import RecordReport, TraceReport, report
    from stepwatch.report.report import Report
    from stepwatch.whatif.predict import whatif
    from stepwatch.whatif.prediction import Prediction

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
    "watch": "collect.watch",
    "Watch": "collect.watch",
    "Report": "report.report",
    "report": "report.explain",
    "RecordReport": "report.explain",
    "TraceReport": "report.explain",
    "whatif": "whatif.predict",
    "Prediction": "whatif.prediction",
    "gate": "gate.gating",
    "GateReport": "gate.gate_report",
    "compare": "gate.comparing",
    "Comparison": "gate.compare_report",
    "Loop": "pace.loop",
    "Status": "pace.status",
}


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """`report`, `whatif` and `gate` are functions, which importing their folders would hide."""
        if not (name in _LAZY and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def __getattr__(name: str) -> Any:
    if name == "sim":
        return import_module("stepwatch.sim")
    if name not in _LAZY:
        raise AttributeError(f"module 'stepwatch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"stepwatch.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
