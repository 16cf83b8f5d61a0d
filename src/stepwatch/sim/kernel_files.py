"""Finds what a KERNEL argument names: a built-in, a stream, `file.py:function` or C++."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from msgspec import structs

from stepwatch.errors import BadArgumentError, KernelError
from stepwatch.sim.cpp.entries import CppKernel, cpp_kernel
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.machine import Machine, load_gpu, load_machine
from stepwatch.sim.tile.language.recording import failure
from stepwatch.sim.triton.launcher.capturing import reading_a_file
from stepwatch.sim.triton.launcher.inductor_files import launcher_in
from stepwatch.sim.triton.launcher.recognising import is_of_tile_kernels
from stepwatch.sim.triton.launches import is_kernel

Function = Callable[..., object]
Kernel = Function | str | os.PathLike[str]
MachineGiven = Machine | Gpu | str | os.PathLike[str] | None
Found = Function | Path | CppKernel
BUILT_IN = {name: name for name in ("add", "softmax", "gemm", "attention")}  # each with its module
BUILT_IN |= dict.fromkeys(("triton_gemm", "triton_attention"), "triton_kernels")


def _gpu_to_show(machine: MachineGiven, cores: int | None) -> Gpu:
    found = load_machine(machine) if isinstance(machine, str | os.PathLike) else machine
    gpu = found if isinstance(found, Gpu) else load_gpu("h100")
    return structs.replace(gpu, cores=cores or gpu.cores)


def find(kernel: Kernel, machine: MachineGiven = None, cores: int | None = None) -> Found:
    """A function, a stream's path, or a C++ file. A Python file may ask about the machine."""
    if callable(kernel) or is_kernel(kernel):
        return _checked(kernel)
    if not isinstance(kernel, str | os.PathLike):
        raise BadArgumentError(f"a kernel is a function, a built-in name or a path, not {kernel!r}")
    words = os.fspath(kernel)
    if isinstance(kernel, str) and words in BUILT_IN:
        return _checked(getattr(import_module(f"stepwatch.sim.examples.{BUILT_IN[words]}"), words))
    if in_cpp := cpp_kernel(words):
        return in_cpp
    file, _, name = words.rpartition(":")
    if file.endswith(".py"):
        return _checked(_function_in(Path(file), name, _gpu_to_show(machine, cores)))
    if words.endswith(".py"):
        raise BadArgumentError(f"name the function too, as in {words}:my_kernel")
    if not os.path.exists(words):
        raise BadArgumentError(
            f"{words!r} is no file, and no built-in kernel: those are {', '.join(BUILT_IN)}"
        )
    return Path(words)


def _function_in(path: Path, name: str, gpu: Gpu) -> Function:
    if not path.is_file():
        raise BadArgumentError(f"there is no file {path}")
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)  # as for a script, so that it can import its neighbours
    try:
        with nullcontext() if is_of_tile_kernels(path) else reading_a_file(gpu):
            names = runpy.run_path(str(path), run_name=path.stem)
    except SyntaxError as error:
        raise KernelError(f"{error.filename}:{error.lineno}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        raise failure(error, str(path)) from error
    if is_kernel(names.get(name)):
        return _checked(names[name])
    if not callable(names.get(name)):
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == path.stem]
        raise BadArgumentError(
            f"{path} has no function {name!r}: it has {', '.join(own) or 'none'}"
        )
    function: Function = launcher_in(names, name)
    return function


def _checked(function: Any) -> Function:
    if is_kernel(function):
        raise BadArgumentError(
            "name the kernel's launcher: a function that makes its tensors and calls "
            "kernel[grid](...)"
        )
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise KernelError(f"{name_of(function)} must be a plain function, with no yield or async")
    return cast("Function", function)


def name_of(function: Function) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def check_no_clash(kernel: Found, positional: int, options: Sequence[str]) -> None:
    bound = getattr(kernel, "keywords", {})
    names = list(inspect.signature(kernel).parameters)[positional:] if callable(kernel) else []
    if clashes := [name for name in options if name in names and name not in bound]:
        raise BadArgumentError(
            f"{clashes[0]} is both launch's option and the kernel's parameter: "
            "give the kernel its own by position, or with functools.partial"
        )


def check_parameters(kernel: Found, arguments: Sequence[Any], values: Mapping[str, Any]) -> None:
    if isinstance(kernel, CppKernel):  # its names are checked once its file is read
        if arguments:
            raise BadArgumentError(f"give the arguments of {kernel.file} by name")
        return
    if isinstance(kernel, Path):
        if arguments or values:
            raise BadArgumentError(f"{kernel} is a stream, so it takes no parameters")
        return
    signature = inspect.signature(kernel)
    try:
        signature.bind(*arguments, **values)
    except TypeError as error:
        unknown = [name for name in values if name not in signature.parameters]
        close = get_close_matches(unknown[0], signature.parameters, 1) if unknown else []
        known = (
            f"did you mean {close[0]}?"
            if close
            else f"it takes {', '.join(signature.parameters) or 'none'}"
        )
        raise BadArgumentError(f"{name_of(kernel)}: {error}: {known}") from None
