"""A launch's registers, spills and shared memory, from Triton's own compiler. It needs no GPU."""

from __future__ import annotations

import inspect
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from stepwatch.errors import KernelError
from stepwatch.sim.triton.launcher.diagnostics import quietly
from stepwatch.sim.triton.records import Compiled
from stepwatch.sim.triton.stand_in import Empty


def _argument(value: Any) -> Any:
    if isinstance(value, Empty):
        return import_module("triton.runtime.jit").MockTensor(value.dtype)
    return tuple(map(_argument, value)) if type(value) in (tuple, list) else value


def _usage(cubin: bytes) -> tuple[int, int]:
    """Registers, and words of local memory, which is what Triton calls spills."""
    nvidia = Path(import_module("triton.backends.nvidia").__path__[0])
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        command = [str(nvidia / "bin" / "cuobjdump"), "--dump-resource-usage", file.name]
        listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", listed)[0]
    return int(registers), int(stack) // 4


class CompiledKernel:
    """What a launch or a `warmup` returns. It is compiled only if someone asks about it."""

    def __init__(self, kernel: Any, given: tuple[Any, ...], options: Mapping[str, Any]) -> None:
        self._kernel, self._given, self._options = kernel, given, options

    @property
    def has_a_compiler(self) -> bool:
        return hasattr(self._kernel, "do_not_specialize_on_alignment")

    @cached_property
    def _binary(self) -> Any:
        if not self.has_a_compiler:
            raise KernelError("only Triton's compiler can answer that: install triton")
        kernel = self._kernel
        # A copy, so that the program never finds this build among the kernel's own.
        copy = type(kernel)(
            kernel.fn,
            do_not_specialize=kernel.do_not_specialize,
            do_not_specialize_on_alignment=kernel.do_not_specialize_on_alignment,
        )
        options = {name: _argument(value) for name, value in self._options.items()}
        run = inspect.unwrap(type(kernel).run)
        with quietly(kernel.fn.__name__):
            return run(copy, *_argument(self._given), **options | {"warmup": True})

    @cached_property
    def resources(self) -> Compiled:
        return Compiled(*_usage(self._binary.asm["cubin"]), self._binary.metadata.shared)

    @property
    def n_regs(self) -> int:
        return self.resources.registers

    @property
    def n_spills(self) -> int:
        return self.resources.spills

    def _init_handles(self) -> None:
        """Triton's loads the binary onto the GPU."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._binary, name)

    def __getitem__(self, grid: Any) -> Callable[..., object]:
        """Before Triton 3.3 the constants were not passed again."""
        parameters = inspect.signature(self._kernel.fn).parameters
        variables = [name for name, p in parameters.items() if "constexpr" not in str(p.annotation)]

        def launch(*given: Any, stream: object = None) -> object:
            names = parameters if len(given) == len(parameters) else variables
            options = {**dict(zip(parameters, self._given, strict=False)), **self._options}
            options |= dict(zip(names, given, strict=False))
            return self._kernel.run(**options | {"grid": grid, "warmup": False})

        return launch
