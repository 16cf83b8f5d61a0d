"""Memory and the GPU's state in words, for every kind of report."""

from __future__ import annotations

from stepwatch.analysis.health import GpuState, Memory
from stepwatch.analysis.summary import Summary
from stepwatch.words import counted, size_in_bytes


def _memory(memory: Memory, unit: str) -> str:
    words = (
        f"{'GPU' if memory.of == 'gpu' else 'host'} memory: peak {size_in_bytes(memory.peak_bytes)}"
    )
    words += f" of {size_in_bytes(memory.capacity_bytes)}" if memory.capacity_bytes else ""
    if memory.allocated_bytes and memory.reserved_bytes:
        allocated, reserved = map(size_in_bytes, (memory.allocated_bytes, memory.reserved_bytes))
        words += f" (PyTorch allocated {allocated} of the {reserved} that it reserved)"
    if memory.growth_bytes:
        return f"{words}, growing by {size_in_bytes(memory.growth_bytes)} per {unit}"
    return words if memory.growth_bytes is None else f"{words}, level"


def _gpu(gpu: GpuState) -> str:
    def out_of(value: float | None, most: float | None, unit: str) -> str:
        return f"{value:,.0f}{f' of {most:,.0f}' if most else ''} {unit}" if value else ""

    active = {
        "SMs": gpu.sm_active_pct,
        "tensor cores": gpu.tensor_active_pct,
        "DRAM": gpu.dram_active_pct,
    }
    reasons = f" ({', '.join(gpu.throttle_reasons)})" if gpu.throttle_reasons else ""
    shares = ", ".join(f"{name} {pct:.0f}%" for name, pct in active.items() if pct is not None)
    parts = [
        out_of(gpu.clock_mhz, gpu.max_clock_mhz, f"MHz{reasons}"),
        out_of(gpu.power_w, gpu.power_limit_w, "W"),
        shares and f"active: {shares}",
        counted(gpu.other_processes, "other process", "other processes")
        if gpu.other_processes
        else "",
    ]
    return f"GPU: {'; '.join(filter(None, parts))}" if any(parts) else ""


def lines(summary: Summary) -> list[str]:
    health = summary.health
    found = [_memory(each, summary.unit) for each in health.memories]
    return list(filter(None, [*found, _gpu(health.gpu) if health.gpu else ""]))
