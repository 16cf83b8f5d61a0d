"""A stencil that keeps the GPU busy."""

import cupy as cp

diffuse = cp.ElementwiseKernel(
    "raw float32 grid, int32 n",
    "float32 out",
    "out = i < n || i >= n * (n - 1) ? 0 "
    ": grid[i] + 0.1f * (grid[i - 1] + grid[i + 1] + grid[i - n] + grid[i + n] - 4 * grid[i])",
    "diffuse",
)
grids = [cp.random.rand(16384, 16384, dtype=cp.float32) for _ in range(2)]


def loop(steps, fixed):
    old, new = grids
    for _ in steps():
        diffuse(old, 16384, new)
        old, new = new, old
    cp.cuda.Device().synchronize()


STEPS = 1_500
