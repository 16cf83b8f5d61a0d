"""What lines, operators and findings are worked out from, whether measured or imported."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stepwatch.recording.host_log import Samples
from stepwatch.recording.stacks import Stacks
from stepwatch.recording.timeline import Column, Floats
from stepwatch.recording.trace import Trace

NO_SAMPLES = Samples(*np.zeros((len(Samples._fields), 0), np.int64))


class Labelled(NamedTuple):
    """Activities in launch order, each with the operator that launched it."""

    kernels: Sequence[str]
    operators: Sequence[str]  # a name, a tab and its inputs' sizes
    ns: Floats
    stack: Column
    backward: Column
    begins: Column  # it is the first of its operator's call
    weight: Floats  # those from before the loop count only where nothing else is known
    rows: Column | None = None  # in an imported trace
    has_borrowed_stack: Sequence[bool] = ()  # backward work whose forward operator was not found


@dataclass(frozen=True)
class Evidence:
    stacks: Stacks
    samples: Samples  # of the loop's threads in the steady steps
    ns_per_weight: float  # a step's time that one unit of their weight stands for
    trace: Trace | None = None  # some steps, with the columns `stack` and `size`
    close_ups: Samples = NO_SAMPLES  # those that lie in the trace
    in_slow_steps: Column = field(default_factory=lambda: np.zeros(0, int))  # rows of `samples`
    slow_share: float = 0  # of the steps
    is_exact: bool = False  # the samples are all of the trace's time, and no draw from it
    labelled: Labelled | None = None
    sources: dict[str, str] = field(default_factory=dict)
    method: str = ""

    def text_at(self, file: str | None, line: int | None) -> str:
        lines = self.sources.get(file or "", "").split("\n")
        return lines[line - 1].strip() if line and 0 < line <= len(lines) else ""
