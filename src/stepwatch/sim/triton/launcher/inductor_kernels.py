"""A kernel in a file that Inductor wrote, as an ordinary autotuned one."""

from __future__ import annotations

import linecache
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from stepwatch.errors import KernelError
from stepwatch.sim.triton.launcher.replacing import replaced
from stepwatch.sim.triton.launcher.torch_cuda import giving

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
_HELPERS = "torch._inductor.runtime.triton_helpers"


class InductorKernel:
    """In place of Inductor's `CachingAutotuner`, with the configurations that it would time."""

    def __init__(
        self,
        configs: Sequence[Any],
        constants: Mapping[str, Any],
        inductor_meta: Mapping[str, Any],
        kernel: Any,
    ) -> None:
        self._meta = inductor_meta
        self._variables = [each.name for each in kernel.params if not each.is_constexpr]
        for config in configs:  # a kernel with no x dimension has no XBLOCK
            if "XBLOCK" not in kernel.arg_names:
                config.kwargs.pop("XBLOCK", None)
        fixed = set(kernel.arg_names) - set(self._variables)
        self._constants = {name: constants[name] for name in fixed & constants.keys()}
        self._tuner = import_module("triton").autotune(list(dict.fromkeys(configs)), [])(kernel)

    def run(self, *given: Any, stream: object = None) -> None:
        """After the kernel's variables come any that only its grid needs."""
        names = [*self._variables, *self._meta.get("extra_launcher_args", ())]
        values = dict(zip(names, given, strict=True))
        self._tuner[partial(self._grid, values)](
            **self._constants | {name: values[name] for name in self._variables},
            debug=self._meta.get("assert_indirect_indexing", True),
            sanitize_overflow=False,
        )

    def _grid(self, values: dict[str, Any], arguments: Mapping[str, Any]) -> Any:
        config = next(c for c in self._tuner.configs if c.kwargs.items() <= arguments.items())
        return import_module(_HEURISTICS).GridExpr.from_meta(self._meta, config).eval_slow(values)


def _decorator(
    size_hints: object,
    configs: Sequence[Any],
    triton_meta: Mapping[str, Any],
    *_: object,
    inductor_meta: Mapping[str, Any] | None = None,
    **__: object,
) -> partial[InductorKernel]:
    """In place of `cached_autotune`, in which each of Inductor's heuristics ends."""
    if not inductor_meta or "grid_type" not in inductor_meta:
        raise KernelError("Inductor's files are simulated from PyTorch 2.7 on, and this is older")
    return partial(InductorKernel, configs, triton_meta.get("constants", {}), inductor_meta)


def kernel_from(name: str, source: str, file: str) -> Any:
    """Its lines keep their numbers in `file`, where that holds the source with no escapes."""
    before, found, _ = "".join(linecache.getlines(file)).partition(source)
    if found:
        source = "\n" * before.count("\n") + source
    else:
        file = f"{file}:{name}"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"__name__": name, "__file__": file}
    with (
        replaced(import_module(_HEURISTICS), "cached_autotune", _decorator),
        replaced(import_module(_HELPERS), "set_driver_to_gpu", giving(None)),
    ):
        exec(compile(source, file, "exec", dont_inherit=True), names)
    return names[name]
