"""The work that a launcher gives to PyTorch or cuBLAS, which is named but not simulated."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.tile.language.recording import shown_path
from stepwatch.words import duration, first_few

_PRODUCTS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "addmm": 1, "baddbmm": 1}  # where A is
_FREE = ("_unsafe_view", "lift_fresh", "arange", "detach")


def callers_line() -> str:
    frame, torch = sys._getframe(1), os.path.dirname(sys.modules["torch"].__file__ or "")
    while frame.f_back and frame.f_code.co_filename.startswith(
        (os.path.dirname(__file__) + os.sep, torch + os.sep)
    ):
        frame = frame.f_back
    return f"{shown_path(frame.f_code.co_filename)}:{frame.f_lineno}"


def multiplications(name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
    return int(inputs[_PRODUCTS[name]].shape[-1] * outputs[0].numel()) if name in _PRODUCTS else 0


class TorchWork:
    """Each operator at the machine's best rate. Making the inputs is not counted."""

    def __init__(self, gpu: Gpu, library: str = "PyTorch") -> None:
        self._gpu, self._library, self._ns = gpu, library, Counter[str]()

    def add(self, op: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        name, gpu = op.overloadpacket.__name__, self._gpu
        is_random = "nondeterministic_seeded" in str(op.tags) and "dropout" not in name
        is_upload = inputs and inputs[-1].is_cpu and name in ("_to_copy", "copy_")
        if "empty" in name or name in _FREE or "inplace_view" in str(op.tags):
            return
        if is_random or is_upload:
            return
        # Only what is written is sure: a gather reads little of its tensor.
        written = sum(each.nbytes for each in outputs)
        moving = written / (1e3 * gpu.timing.hbm_tb_per_s)
        multiplying = multiplications(name, inputs, outputs) / (
            gpu.timing.macs * gpu.cores * gpu.clock_ghz
        )
        self._ns[f"{name.strip('_')} at {callers_line()}"] += 1 + round(max(moving, multiplying))

    def notes(self) -> list[str]:
        if not self._ns:
            return []
        largest, total = [name for name, _ in self._ns.most_common()], self._ns.total()
        least = f", {duration(total)} or more," if total >= 1_000 else ""
        return [f"{self._library}'s own work{least} is left out of the time: {first_few(largest)}."]
