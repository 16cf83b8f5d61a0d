"""Machine files without `[details]`, whose `[timing]` was fitted to a model that had none."""

from __future__ import annotations

from msgspec import structs

from stepwatch.sim.gpu.machine import Gpu, Timing

# What that model had for the H100, in Timing's order.
_H100_THEN = Timing(
    3.672, 14.89, 999.0, 136.6, 2.577, 380.5, 280.4, 3.171, 15.19, 9.683, 61.58, 34.0, 0.2584,
    6.028, 153.7, 2313.0, 0.6075, 77.81, 52.07, 72.55, 1.025, 0.301, 0.08061, 119.6, 5.861, 15.72,
    9.371, 4.11,
)  # fmt: skip


def upgraded(gpu: Gpu, h100: Gpu) -> Gpu:
    """Each constant keeps its ratio to the H100's."""
    if gpu.details:
        return gpu
    rows = zip(*map(structs.astuple, (gpu.timing, h100.timing, _H100_THEN)), strict=True)
    timing = Timing(*(own * now / then for own, now, then in rows))
    timing = structs.replace(timing, sharing_power=max(1, timing.sharing_power))
    return structs.replace(gpu, timing=timing, details=h100.details)
