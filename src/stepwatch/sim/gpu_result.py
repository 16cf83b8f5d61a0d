"""Runs a Triton launcher on a described GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from stepwatch.errors import KernelError
from stepwatch.sim.analysis.explanation import Explanation
from stepwatch.sim.analysis.gpu_explanation import advise_gpu, busy_cycles, explain_gpu
from stepwatch.sim.analysis.pipe_usage import UnitUsage
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.simulate import simulate_gpu
from stepwatch.sim.machine import current
from stepwatch.sim.result import Result
from stepwatch.sim.simulation import Simulation
from stepwatch.sim.tile.language.recording import OutsideKernelError, failure
from stepwatch.sim.triton.launcher.capturing import capture


class GpuResult(Result):
    def __init__(self, simulation: Simulation, sms: int) -> None:
        super().__init__(None, simulation)
        self.cores, self.launches = sms, list(simulation.launches)

    @cached_property
    def _units(self) -> list[UnitUsage]:
        busy, total = busy_cycles(self._simulation), self.total_cycles
        pipes = {lane.label: busy[lane.label] for lane in self._simulation.lanes}
        return [UnitUsage(0, "SM", total, 0, total or 0, pipes)]

    @cached_property
    def explanation(self) -> Explanation | None:
        return explain_gpu(self._simulation)

    @property
    def advice(self) -> list[str]:
        found = self.explanation
        return advise_gpu(self._simulation, found, self.cores) if found else []

    def to_dict(self) -> dict[str, Any]:
        launches = [each._asdict() for each in self.launches]
        return super().to_dict() | {"error": self.error, "launches": launches}


def run_triton(
    launcher: Callable[[], object], name: str, gpu: Gpu, is_warm: bool, compiles: bool
) -> GpuResult:
    is_old, gpu = not gpu.details, current(gpu)
    try:
        launches, notes = capture(launcher, gpu, is_warm, compiles)
    except OutsideKernelError:
        raise KernelError(
            f"{name} is a tile kernel, and {gpu.name} is a GPU: use a machine such as ascend910b"
        ) from None
    except KernelError:
        raise
    except (Exception, SystemExit) as error:
        raise failure(error, name) from error
    if not launches:
        raise KernelError(f"{name} launches no Triton kernel, and {gpu.name} runs only those")
    if is_old:
        notes.append(f"{gpu.name} was fitted to an earlier model: run `stepwatch calibrate` again.")
    return GpuResult(simulate_gpu(name, launches, gpu, is_warm, notes), gpu.cores)
