"""Times launchers' kernels on the GPU, as `triton.autotune` does."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import FunctionType
from typing import Any

from stepwatch.errors import DeviceUnavailableError
from stepwatch.host import usable_cores
from stepwatch.sim.calibration.kernels import Case
from stepwatch.sim.triton import stand_in
from stepwatch.sim.triton.launcher.replacing import replaced

_MOST_COMPILERS = 14


def libraries() -> tuple[Any, Any]:
    try:
        import torch
        import triton.testing
    except ImportError as error:
        raise DeviceUnavailableError(f"calibrate needs more: pip install {error.name}") from None
    if not torch.cuda.is_available() or torch.version.hip:
        raise DeviceUnavailableError("calibrate needs an NVIDIA GPU, and PyTorch finds none")
    return torch, triton


@cache
def compiled(function: Any) -> Any:
    """The same source, with the real Triton in place of the stand-in."""
    triton = libraries()[1]
    real = FunctionType(function.__code__, {**function.__globals__, "tl": triton.language})
    real.__annotations__ = {k: v for k, v in function.__annotations__.items() if "constexpr" in v}
    return triton.jit(real)


@lru_cache(maxsize=8)
def _tensor(place: int, like: stand_in.Empty) -> Any:
    torch = libraries()[0]
    return torch.randn(like.shape, device="cuda", dtype=getattr(torch, str(like.dtype)))


def _on_the_gpu(case: Case) -> Callable[[], object]:
    found = []

    def bind(kernel: Any, *given: Any, grid: Any, warmup: bool, **options: Any) -> None:
        real = (_tensor(i, x) if isinstance(x, stand_in.Empty) else x for i, x in enumerate(given))
        found.append(partial(compiled(kernel.fn)[grid], *real, **options))

    with replaced(stand_in.JITFunction, "run", bind):
        case.launch()
    return found[0]


def _compile(case: Case) -> None:
    with suppress(libraries()[1].OutOfResources):
        _on_the_gpu(case)()


def measure(cases: Sequence[Case]) -> Iterator[float | None]:
    """Microseconds with L2 flushed, or None for one that does not fit."""
    triton = libraries()[1]
    unlike = {
        (c.kernel, c.tiles, c.problem[-1:] * ("attention" in c.kernel)): c for c in reversed(cases)
    }
    workers = min(_MOST_COMPILERS, max(1, usable_cores() - 2))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, unlike.values()))
    for case in cases:
        try:
            (launch := _on_the_gpu(case))()
        except triton.OutOfResources:
            yield None
        else:
            yield 1e3 * triton.testing.do_bench(launch, warmup=2, rep=8, return_mode="median")
