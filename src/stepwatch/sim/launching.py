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
from stepwatch.sim.cpp.entries import CppKernel
from stepwatch.sim.cpp.launches import MOST_BLOCKS
from stepwatch.sim.cpp.running import Launches, run_file
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu_result import run_triton
from stepwatch.sim.kernel_files import (
    Found,
    Kernel,
    check_no_clash,
    check_parameters,
    find,
    name_of,
)
from stepwatch.sim.machine import Machine, as_gpu, for_cpp, load_machine
from stepwatch.sim.result import Result
from stepwatch.sim.tile.autosync import with_sync
from stepwatch.sim.tile.language.recording import record
from stepwatch.sim.tile.program import Program
from stepwatch.sim.tile.simulate import simulate
from stepwatch.sim.tile.streams import read_stream
from stepwatch.sim.triton.launcher.recognising import is_triton


@dataclass(frozen=True)
class Settings:
    machine: Machine | Gpu
    cores: int | None = None
    l2: bool = False
    warm: bool = False
    auto_sync: bool = False
    compiles: bool = False  # Triton kernels, for their resources


def settings_for(
    kernel: Found,
    machine: str | os.PathLike[str] | None,
    cores: int | None,
    l2: bool,
    warm: bool,
    auto_sync: bool,
    is_sweep: bool = False,
) -> Settings:
    found = _machine_for(kernel, machine)
    # A C++ launch may have a block for each vector unit, or blocks that take turns.
    most = MOST_BLOCKS if isinstance(kernel, CppKernel) else found.cores
    if cores is not None and not (isinstance(cores, Integral) and 1 <= cores <= most):
        whose = "" if isinstance(kernel, CppKernel) else f"{found.name}'s "
        raise BadArgumentError(f"cores must be from 1 to {whose}{most}, not {cores!r}")
    compiles = os.environ.get("STEPWATCH_COMPILE", "0" if is_sweep else "1") != "0"
    return Settings(found, cores, l2, warm, auto_sync, compiles)


def _machine_for(kernel: Found, given: str | os.PathLike[str] | None) -> Machine | Gpu:
    if callable(kernel) and is_triton(kernel):
        return as_gpu(load_machine("h100" if given is None else given))
    return load_machine("ascend910b" if given is None else given)


def _simulated(settings: Settings, machine: Machine, program: Program, l2: bool = False) -> Result:
    program = with_sync(program, machine) if settings.auto_sync else program
    return Result(program, simulate(program, machine, l2 or settings.l2, settings.warm))


def run_all(kernel: Found, settings: Settings, values: Mapping[str, Any]) -> Launches:
    """Only a C++ file can make several launches."""
    if not isinstance(kernel, CppKernel):
        return Launches([run(kernel, settings, (), values)], False)
    machine = for_cpp(settings.machine)
    return run_file(kernel, values, machine, settings.cores, partial(_simulated, settings, machine))


def run(
    kernel: Found, settings: Settings, arguments: Sequence[Any], values: Mapping[str, Any]
) -> Result:
    machine, cores = settings.machine, settings.cores
    check_parameters(kernel, arguments, values)
    if isinstance(kernel, CppKernel):
        result, *others = run_all(kernel, settings, values).results
        if others:
            raise BadArgumentError(
                f"{kernel.file} makes {1 + len(others)} launches: choose a test with one, "
                f"as in {kernel.file}:Suite.Name"
            )
        return result
    if isinstance(machine, Gpu):
        if isinstance(kernel, Path) or settings.auto_sync:
            raise BadArgumentError(f"{machine.name} runs Triton kernels, with no streams or flags")
        gpu = structs.replace(machine, cores=cores or machine.cores)
        return run_triton(
            partial(kernel, *arguments, **values),
            name_of(kernel),
            gpu,
            settings.warm,
            settings.compiles,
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
    return _simulated(settings, machine, program)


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
        kernel: A function, a built-in name, a stream's path, "file.py:function" or
            "file.cpp:entry". A function is called once for each unit of each core, with
            `arguments` and `parameters`. One that launches Triton kernels is called once.
        machine: A built-in name or a TOML file. By default ascend910b, or h100 for Triton.
        cores: By default 1, as many as a stream uses, or all of a GPU's SMs.
        l2: Model the cache, starting empty. Otherwise every byte crosses HBM.
        warm: Model the cache, starting as an earlier launch of the same kernel left it.
        auto_sync: Insert the flags and barriers that each unit's data dependencies need.
        out: The folder for the trace and the summary CSV. None writes nothing.
    """
    found = find(kernel, machine, cores)
    settings = settings_for(found, machine, cores, l2, warm, auto_sync)
    given = {"machine": machine not in (None, "ascend910b"), "cores": cores, "l2": l2, "warm": warm}
    given |= {"auto_sync": auto_sync, "out": out not in (None, OUTPUT_FOLDER)}
    check_no_clash(found, len(arguments), [name for name, is_given in given.items() if is_given])
    if out is not None:
        check_folder(out)
    result = run(found, settings, arguments, parameters)
    if out is not None:
        result.write(out)
    return result
