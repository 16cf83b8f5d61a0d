"""From measured cases to a machine file."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import structs

from stepwatch.sim.calibration.kernels import Case
from stepwatch.sim.gpu.fitting import fit, speeds_of
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.timing import Batch
from stepwatch.sim.gpu.workload import Workload, workload
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launcher.capturing import capture


def workload_of(case: Case, gpu: Gpu) -> Workload:
    return workload(capture(case.launch, gpu).launches[0], gpu)


def described(properties: Any) -> Gpu:
    """The H100, with what PyTorch says of this GPU."""
    h100 = load_gpu("h100")
    limits = structs.replace(
        h100.limits,
        registers=properties.regs_per_multiprocessor,
        shared_bytes=properties.shared_memory_per_multiprocessor,
        warps=properties.max_threads_per_multi_processor // 32,
    )
    clock_ghz = getattr(properties, "clock_rate", 0) / 1e6 or h100.clock_ghz
    cores = properties.multi_processor_count
    return structs.replace(
        h100, name=properties.name, cores=cores, clock_ghz=clock_ghz, limits=limits
    )


def calibrated(gpu: Gpu, measured: Sequence[tuple[Case, float]]) -> tuple[Gpu, float]:
    """The fitted machine, and its median error on those cases."""
    works, times = (
        [workload_of(case, gpu) for case, _ in measured],
        np.array([us for _, us in measured]),
    )
    problems = [case[:2] for case, _ in measured]
    found = fit(gpu, works, times, problems, speeds_of(times, problems))
    return found, float(np.median(np.abs(Batch(works, found).times_us(found.timing) / times - 1)))


def as_toml(gpu: Gpu, comment: str) -> str:
    lines, tables = [f"# {comment}"], []
    for key, value in structs.asdict(gpu).items():
        if hasattr(value, "__struct_fields__"):
            tables += ["", f"[{key}]", *(f"{k} = {v}" for k, v in structs.asdict(value).items())]
        elif value is not None:
            lines.append(f"{key} = {json.dumps(value)}")
    return "\n".join([*lines, *tables, ""])
