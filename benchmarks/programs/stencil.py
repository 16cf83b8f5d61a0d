"""Heat diffusion in CuPy: stencil.py STEPS SIZE"""

import sys

import cupy

steps, size = map(int, sys.argv[1:])
heat = cupy.zeros((size, size), cupy.float32)
heat[0] = 1
for _ in range(steps):
    heat[1:-1, 1:-1] = 0.25 * (heat[:-2, 1:-1] + heat[2:, 1:-1] + heat[1:-1, :-2] + heat[1:-1, 2:])
print(float(heat.sum()))
