"""Lets a file that Inductor wrote, its `output_code.py`, run as a launcher."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from stepwatch.sim.triton.launcher.inductor_kernels import kernel_from
from stepwatch.sim.triton.launcher.replacing import replaced


def _compiled(_: object, kernel_name: str, source_code: str, device_str: str = "cuda") -> Any:
    frame = sys._getframe(2)  # the first is `replaced`'s
    return kernel_from(kernel_name, source_code, frame.f_code.co_filename)


def _once(model: Callable[..., object], example_inputs: Sequence[Any] = (), **_: object) -> float:
    """In place of a benchmark, which has nothing to time."""
    model(*example_inputs)
    return 1.0


@contextmanager
def _set(owner: Any, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before) if before else delattr(owner, name)


@contextmanager
def with_inductor(async_compile: Any) -> Iterator[None]:
    torch = sys.modules["torch"]

    # The file keeps these two for later runs. So they are the public calls that do the same, which
    # are right with any GPU, in any thread.
    def empty_strided(size: Any, stride: Any, dtype: Any) -> Any:
        return torch.empty_strided(size, stride, dtype=dtype, device="cuda")

    def raw_stream(device: int) -> Any:
        return torch.cuda.current_stream(device).cuda_stream

    with (
        replaced(async_compile.AsyncCompile, "triton", _compiled),
        replaced(sys.modules["torch._inductor.utils"], "print_performance", _once),
        _set(torch._C._dynamo.guards, "_empty_strided_cuda", empty_strided),
        _set(torch._C, "_cuda_getCurrentRawStream", raw_stream),
    ):
        yield


def launcher_in(names: Mapping[str, Any], name: str) -> Any:
    """A file's function. Inductor's `call` is given the inputs of the file's own benchmark."""
    if name != "call" or not {"AsyncCompile", "benchmark_compiled_module"} <= names.keys():
        return names[name]
    benchmark, get_args = names["benchmark_compiled_module"], names.get("get_args")

    def call() -> object:
        return benchmark(get_args()) if get_args else benchmark()  # an older one makes its own

    return call
