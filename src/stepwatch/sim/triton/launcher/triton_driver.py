"""What Triton's driver answers, from a machine file."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.triton.launcher.replacing import replaced
from stepwatch.sim.triton.launcher.torch_cuda import CAPABILITY, giving


def _once(function: Callable[[], object], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """In place of a benchmark, which has nothing to time."""
    function()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def _driver(gpu: Gpu) -> SimpleNamespace:
    major, minor = CAPABILITY
    target = import_module("triton.backends.compiler").GPUTarget("cuda", 10 * major + minor, 32)
    properties = {
        "max_shared_mem": gpu.limits.shared_bytes_a_block,
        "max_num_regs": gpu.limits.registers,
        "multiprocessor_count": gpu.cores,
        "warpSize": 32,
        "sm_clock_rate": round(gpu.clock_ghz * 1e6),
    }
    return SimpleNamespace(
        utils=SimpleNamespace(get_device_properties=giving(properties)),
        get_current_target=giving(target),
        get_current_device=giving(0),
        get_current_stream=giving(0),
        set_current_device=giving(None),
        get_device_capability=giving(CAPABILITY),
        get_active_torch_device=lambda: import_module("torch").device("cuda", 0),
        get_device_interface=lambda: import_module("torch").cuda,
        get_benchmarker=lambda: import_module("triton.testing").do_bench,
    )


@contextmanager
def driving(triton: Any, gpu: Gpu) -> Iterator[None]:
    config, ours, threads = triton.runtime.driver, _driver(gpu), {threading.get_ident()}
    before = dict(vars(config))
    real = before.get("_active", before.get("active"))  # the first since Triton 3.5

    class ByThread:
        def __getattr__(self, name: str) -> Any:
            if threading.get_ident() in threads:
                return getattr(ours, name)
            return getattr(config.default if real is None else real, name)

    with ExitStack() as stack:
        for name in ("do_bench", "do_bench_cudagraph"):
            stack.enter_context(replaced(triton.testing, name, _once))
        config.set_active(ByThread())
        try:
            yield
        finally:
            threads.clear()
            config.set_active(real)
