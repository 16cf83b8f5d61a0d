"""A reaction's rate, in a pass over memory for each operation. The fix is cupy.fuse."""

import cupy as cp

heat, fuel = (cp.random.rand(8192, 8192, dtype=cp.float32) + 1 for _ in range(2))


def rate(heat, fuel):
    return cp.exp(-2 / heat) * fuel * fuel + cp.sqrt(heat) * 0.3  # planted: kernel


fused_rate = cp.fuse(rate)


def loop(steps, fixed):
    for _ in steps():
        (fused_rate if fixed else rate)(heat, fuel)
    cp.cuda.Device().synchronize()


STEPS = 1_000
