"""`stepwatch.sim.launch`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from msgspec import structs

from stepwatch.errors import BadArgumentError
from stepwatch.files.defaults import OUTPUT_FOLDER
from stepwatch.files.writing import check_folder
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu_result import run_triton
from stepwatch.sim.kernel_files import (
    Function,
    Kernel,
    check_no_clash,
    check_parameters,
    find,
    name_of,
)
from stepwatch.sim.machine import Machine, load_gpu, load_machine
from stepwatch.sim.result import Result
from stepwatch.sim.tile.autosync import with_sync
from stepwatch.sim.tile.language.recording import record
from stepwatch.sim.tile.simulate import simulate
from stepwatch.sim.tile.streams import read_stream
from stepwatch.sim.triton.launches import is_triton


@dataclass(frozen=True)
class Settings:
    machine: Machine | Gpu
    cores: int | None = None
    l2: bool = False
    warm: bool = False
    auto_sync: bool = False

    def __post_init__(self) -> None:
        cores, most = self.cores, self.machine.cores
        if cores is not None and not (isinstance(cores, Integral) and 1 <= cores <= most):
            raise BadArgumentError(
                f"cores must be from 1 to {self.machine.name}'s {most}, not {cores!r}"
            )


def machine_for(kernel: Function | Path, given: str | os.PathLike[str] | None) -> Machine | Gpu:
    if callable(kernel) and is_triton(kernel):
        return load_gpu("h100" if given is None else given)
    return load_machine("ascend910b" if given is None else given)


def run(
    kernel: Function | Path, settings: Settings, arguments: Sequence[Any], values: Mapping[str, Any]
) -> Result:
    machine, cores = settings.machine, settings.cores
    check_parameters(kernel, arguments, values)
    if isinstance(machine, Gpu):
        if isinstance(kernel, Path) or settings.auto_sync:
            raise BadArgumentError(f"{machine.name} runs Triton kernels, with no streams or flags")
        gpu = structs.replace(machine, cores=cores or machine.cores)
        return run_triton(
            partial(kernel, *arguments, **values), name_of(kernel), gpu, settings.warm
        )
    if isinstance(kernel, Path):
        program = read_stream(kernel, machine)
        if program.cores > (cores or machine.cores):
            raise BadArgumentError(
                f"{kernel} uses {program.cores} cores, and only {cores or machine.cores} are given"
            )
        program = replace(program, cores=cores or program.cores)
    else:
        program = record(
            partial(kernel, *arguments, **values), name_of(kernel), machine, cores or 1
        )
    if settings.auto_sync:
        program = with_sync(program, machine)
    return Result(program, simulate(program, machine, settings.l2, settings.warm))


def launch(
    kernel: Kernel,
    /,
    *arguments: Any,
    machine: str | os.PathLike[str] | None = None,
    cores: int | None = None,
    l2: bool = False,
    warm: bool = False,
    auto_sync: bool = False,
    out: str | os.PathLike[str] | None = OUTPUT_FOLDER,
    **parameters: Any,
) -> Result:
    """Simulates one launch. A faulty kernel gives `problems`, and a malformed one an error.

    Args:
        kernel: A function, a built-in name, a stream's path or "file.py:function". A function is
            called once for each unit of each core, with `arguments` and `parameters`. One
            that launches Triton kernels is called once.
        machine: A built-in name or a TOML file. By default ascend910b, or h100 for Triton.
        cores: By default 1, as many as a stream uses, or all of a GPU's SMs.
        l2: Model the cache, starting empty. Otherwise every byte crosses HBM.
        warm: Model the cache, starting as an earlier launch of the same kernel left it.
        auto_sync: Insert the flags and barriers that each unit's data dependencies need.
        out: The folder for the trace and the summary CSV. None writes nothing.
    """
    found = find(kernel)
    settings = Settings(machine_for(found, machine), cores, l2, warm, auto_sync)
    given = {"machine": machine not in (None, "ascend910b"), "cores": cores, "l2": l2, "warm": warm}
    given |= {"auto_sync": auto_sync, "out": out not in (None, OUTPUT_FOLDER)}
    check_no_clash(found, len(arguments), [name for name, is_given in given.items() if is_given])
    if out is not None:
        check_folder(out)
    result = run(found, settings, arguments, parameters)
    if out is not None:
        result.write(out)
    return result
