"""A residual that is read back every iteration. The fix reads it every fiftieth."""

import cupy as cp

relax = cp.ElementwiseKernel(
    "raw float32 grid, int32 n",
    "float32 out",
    "out = i < n || i >= n * (n - 1) ? grid[i] "
    ": 0.25f * (grid[i - 1] + grid[i + 1] + grid[i - n] + grid[i + n])",
    "relax",
)
grids = [cp.random.rand(4096, 4096, dtype=cp.float32) for _ in range(2)]


def loop(steps, fixed):
    old, new = grids
    for step in steps():
        relax(old, 4096, new)
        residual = cp.abs(new[2048, :256] - old[2048, :256]).max()
        if not fixed or step % 50 == 0:
            float(residual)  # planted: sync
        old, new = new, old
    cp.cuda.Device().synchronize()


STEPS = 15_000
