"""Runs a launcher with no GPU, and catches the launches that it makes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from stepwatch.sim.triton import stand_in
from stepwatch.sim.triton.launches import (
    KINDS,
    NoBlocks,
    configurations,
    follow,
    named,
    source_function,
)
from stepwatch.sim.triton.records import Launch

_patching = threading.RLock()


@contextmanager
def replaced(owner: Any, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """For this thread only."""
    original, own, thread = getattr(owner, name), vars(owner).get(name), threading.get_ident()

    def choose(*given: Any, **options: Any) -> Any:
        return (function if threading.get_ident() == thread else original)(*given, **options)

    setattr(owner, name, choose)
    try:
        yield
    finally:
        setattr(owner, name, own) if own else delattr(owner, name)


@contextmanager
def _torch_without_a_gpu(torch: Any, properties: Any) -> Iterator[None]:
    """Tensors for a GPU become meta tensors, and questions about it are answered."""

    def meta(value: Any) -> Any:
        is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return "meta" if is_cuda else value

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, _: Any, given: Any = (), options: Any = None
        ) -> Any:
            if function is torch.Tensor.cuda:
                return given[0].to("meta")
            if getattr(function, "__self__", None) is torch.Tensor.is_cuda:
                return given[0].is_meta
            if function is torch.device:
                return function(*given, **options or {})
            return function(*map(meta, given), **{k: meta(v) for k, v in (options or {}).items()})

    answers = {
        "synchronize": None,
        "device": nullcontext(),
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_properties": properties,
    }
    with Mode(), ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(replaced(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        yield


def capture(
    launcher: Callable[[], object],
    best: Callable[[list[Launch]], int] = lambda launches: 0,
    properties: object = None,
) -> list[Launch]:
    """`best` stands in for an autotuner's timing, and `properties` for PyTorch's of the device."""
    launches: list[Launch] = []

    def launch(kernel: Any, *given: Any, **options: Any) -> None:
        with suppress(NoBlocks):
            launches.extend([] if options.get("warmup") else [follow(kernel, given, options)])

    def tune(kernel: Any, *given: Any, **options: Any) -> None:
        configs = kernel.configs
        if prune := getattr(kernel, "early_config_prune", None):
            configs = prune(configs, named(source_function(kernel), given, {}), **options)
        with suppress(NoBlocks):
            found = configurations(kernel, configs, given, options)
            kernel.best_config, chosen = found[best([each for _, each in found])]
            launches.append(chosen)

    def derive(kernel: Any, *given: Any, **options: Any) -> None:
        for name, rule in kernel.values.items():
            options[name] = rule(named(source_function(kernel), given, options))
        kernel.fn.run(*given, **options)

    modules = (sys.modules.get(f"triton.runtime.{n}") for n in ("jit", "autotuner", "interpreter"))
    homes = (stand_in, *modules)
    with _patching, ExitStack() as stack:
        for name, run in zip(KINDS, (launch, tune, derive, launch), strict=True):
            for owner in {getattr(home, name, None) for home in homes} - {None}:
                stack.enter_context(replaced(owner, "run", run))
        if torch := sys.modules.get("torch"):
            stack.enter_context(_torch_without_a_gpu(torch, properties))
        launcher()
    return launches
