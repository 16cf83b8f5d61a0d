"""A filter that is sent to the GPU again for every frame. The fix sends it once."""

import cupy as cp
import numpy as np

weights = np.random.default_rng(0).random((4096, 4096), np.float32)
frame, kept = cp.random.rand(4096, 4096, dtype=cp.float32), cp.asarray(weights)


def loop(steps, fixed):
    for _ in steps():
        on_the_gpu = kept if fixed else cp.asarray(weights)  # planted: copy
        cp.fft.irfft2(cp.fft.rfft2(frame * on_the_gpu))
    cp.cuda.Device().synchronize()


STEPS = 300
