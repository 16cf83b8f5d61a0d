"""Kernels of other kinds, written after the H100's constants were fixed. Needs the GPU.

python benchmarks/triton_others.py [MACHINE]
"""

import os
import statistics
import sys
from itertools import product

import torch
import triton
import triton.language as tl
from common import print_table

from stepwatch import sim


@triton.jit
def softmax_kernel(x, y, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row, inside = tl.program_id(0) * columns + at, at < columns
    values = tl.load(x + row, mask=inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(y + row, (powers / tl.sum(powers, 0)).to(tl.float16), mask=inside)


@triton.jit
def layer_norm_kernel(x, y, weight, bias, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0) * columns
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + at, mask=at < columns, other=0).to(tl.float32)
        sums += values
        squares += values * values
    mean = tl.sum(sums, 0) / columns
    scale = tl.rsqrt(tl.sum(squares, 0) / columns - mean * mean + 1e-5)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        inside = at < columns
        normal = (tl.load(x + row + at, mask=inside).to(tl.float32) - mean) * scale
        found = normal * tl.load(weight + at, mask=inside) + tl.load(bias + at, mask=inside)
        tl.store(y + row + at, found.to(tl.float16), mask=inside)


def rand(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.float16)


def softmax(rows, columns, warps):
    x, y, block = rand(rows, columns), rand(rows, columns), triton.next_power_of_2(columns)
    return lambda: softmax_kernel[(rows,)](x, y, columns, block, num_warps=warps)


def layer_norm(rows, columns, block, warps):
    tensors = rand(rows, columns), rand(rows, columns), rand(columns), rand(columns)
    return lambda: layer_norm_kernel[(rows,)](*tensors, columns, block, num_warps=warps)


SHAPES = ((512, 1024), (4096, 781), (4096, 4096), (16384, 2048), (2048, 12288), (65536, 256))
TILES = {softmax: [(2,), (4,), (8,), (16,)], layer_norm: list(product((512, 2048), (2, 4, 8)))}


def main(machine="h100"):
    os.environ.setdefault("STEPWATCH_COMPILE", "0")  # as in a sweep
    rows = []
    for make, tiles in TILES.items():
        errors, picks = [], []
        for shape in SHAPES:
            real = [
                1e3 * triton.testing.do_bench(make(*shape, *t), 2, 8, return_mode="median")
                for t in tiles
            ]
            ours = [
                sim.launch(
                    lambda *a, f=make: f(*a)(), *shape, *t, machine=machine, out=None
                ).time_us
                for t in tiles
            ]
            errors += [abs(one / other - 1) for one, other in zip(ours, real, strict=True)]
            picks.append(min(real) / real[ours.index(min(ours))])
            print(
                make.__name__, shape, *(f"{a:.1f}/{b:.1f}" for a, b in zip(ours, real, strict=True))
            )
        figures = (f"{each:.1%}" for each in (statistics.median(errors), max(errors)))
        rows.append(
            (make.__name__, len(errors), *figures, f"{statistics.geometric_mean(picks):.3f}")
        )
    print_table(("kernel", "launches", "median error", "worst", "first pick"), *rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
