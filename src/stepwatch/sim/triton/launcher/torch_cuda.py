"""What `torch.cuda` answers, from a machine file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.triton.launcher.replacing import made_by, replaced

CAPABILITY = (9, 0)
_MEMORY_BYTES, _L2_BYTES = 80 << 30, 50 << 20  # an H100's: a machine file has neither
_NAMES = {"h100": "NVIDIA H100 80GB HBM3"}  # libraries look their tuned configurations up by it


class _Idle:
    """A stream, an event or a change of device, with nothing left to do."""

    cuda_stream = 0

    def query(self) -> bool:
        return True

    def synchronize(self, *_: object) -> None:
        return

    record = wait = wait_event = wait_stream = __exit__ = synchronize

    def record_event(self, *_: object) -> _Idle:
        return self

    __enter__ = record_event

    def elapsed_time(self, _: object) -> float:
        return 1.0


def _answers(gpu: Gpu) -> dict[str, Any]:
    limits = gpu.limits
    properties = SimpleNamespace(
        name=_NAMES.get(gpu.name, f"NVIDIA {gpu.name.upper()}"),
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        warp_size=32,
        total_memory=_MEMORY_BYTES,
        L2_cache_size=_L2_BYTES,
        multi_processor_count=gpu.cores,
        regs_per_multiprocessor=limits.registers,
        shared_memory_per_multiprocessor=limits.shared_bytes,
        shared_memory_per_block_optin=limits.shared_bytes_a_block,
        max_threads_per_multi_processor=32 * limits.warps,
    )
    return {
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("synchronize", "set_device", "set_stream", "init", "empty_cache")),
        "reset_peak_memory_stats": None,
        **dict.fromkeys(("current_stream", "default_stream"), _Idle()),
        "stream": nullcontext(),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        "get_device_name": properties.name,
        "get_device_capability": CAPABILITY,
        "get_device_properties": properties,
    }


def giving(answer: object) -> Callable[..., Any]:
    return lambda *_, **__: answer


@contextmanager
def answering(torch: Any, gpu: Gpu) -> Iterator[None]:
    """PyTorch's own code is told the truth, or it would go on to call the driver."""
    with ExitStack() as stack:
        for name, answer in _answers(gpu).items():
            stack.enter_context(replaced(torch.cuda, name, giving(answer), except_in="torch"))
        # These stay classes, since others derive from them and name them in annotations.
        for kind in ("Stream", "Event", "device", "_DeviceGuard"):
            stack.enter_context(made_by(torch.cuda, kind, giving(_Idle())))
        generator = torch.Generator
        stack.enter_context(made_by(torch, "Generator", lambda device=None: generator()))
        for name in ("range_push", "range_pop", "mark"):
            stack.enter_context(replaced(torch.cuda.nvtx, name, giving(0)))
        yield
