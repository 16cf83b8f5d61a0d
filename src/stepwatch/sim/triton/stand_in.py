"""Enough of Triton's outside to define a kernel and launch it, where Triton is not installed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

from stepwatch.errors import KernelError
from stepwatch.sim.triton.values import dtype_of


class Empty(NamedTuple):
    """A contiguous tensor that holds no data."""

    shape: tuple[int, ...]
    dtype: object

    def numel(self) -> int:
        return prod(self.shape)

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(prod(self.shape[at + 1 :]) for at in range(len(self.shape)))
        return strides if axis is None else strides[axis]


def empty(*shape: Any, dtype: object = "float32") -> Empty:
    """A tensor for a Triton launcher, where PyTorch's meta tensors are not at hand."""
    if not dtype_of(dtype):
        raise KernelError(f"{dtype!r} is no type: use a name such as 'float16'")
    return Empty(tuple(shape[0]) if shape and isinstance(shape[0], tuple | list) else shape, dtype)


class _Launchable:
    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return lambda *given, **options: self.run(*given, grid=grid, warmup=False, **options)

    def run(self, *given: Any, **options: Any) -> Any:
        raise KernelError(
            "Triton is not installed, so a kernel can only be launched by the simulator"
        )


class JITFunction(_Launchable):
    def __init__(self, fn: Callable[..., Any], **_: Any) -> None:
        self.fn = fn


class Autotuner(_Launchable):
    def __init__(self, configs: list[Config], fn: Any) -> None:
        self.configs, self.fn = configs, fn


class Heuristics(_Launchable):
    def __init__(self, values: dict[str, Callable[[dict[str, Any]], Any]], fn: Any) -> None:
        self.values, self.fn = values, fn


class Config:
    def __init__(
        self, kwargs: dict[str, Any], num_warps: int = 4, num_stages: int = 3, **more: Any
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages, self._more = (
            kwargs,
            num_warps,
            num_stages,
            more,
        )

    def all_kwargs(self) -> dict[str, Any]:
        more = {key: value for key, value in self._more.items() if key != "pre_hook"}
        return {**self.kwargs, "num_warps": self.num_warps, "num_stages": self.num_stages, **more}


class _Module(ModuleType):
    """Inside a kernel only names matter, so it has every one."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return dtype_of(name) or _Module(f"{self.__name__}.{name}")


def constexpr(value: Any) -> Any:
    return value


triton: Any = ModuleType("triton")
tl: Any = _Module("triton.language")
tl.constexpr = constexpr
vars(triton).update(
    language=tl,
    Config=Config,
    jit=lambda fn=None, **_: JITFunction(fn) if fn else JITFunction,
    autotune=lambda configs, *_, **__: partial(Autotuner, configs),
    heuristics=lambda values: partial(Heuristics, values),
    cdiv=lambda x, y: -(-x // y),
    next_power_of_2=lambda n: 1 << (n - 1).bit_length(),
)


@contextmanager
def standing_in() -> Iterator[None]:
    """Only while a kernel's file is read, so that nothing else takes it for Triton."""
    modules = {} if "triton" in sys.modules or find_spec("triton") else {"triton": triton}
    if modules:
        modules |= {f"triton.language{part}": tl for part in ("", ".extra", ".extra.cuda", ".math")}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
