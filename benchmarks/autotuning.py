"""`triton.autotune` with and without `@sim.pruned()`, each from an empty cache. Needs the GPU."""

import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import product

import torch
import triton
from common import last_json_line, print_table

SHAPES = ((5120, 3072, 2048), (768, 2304, 4096), (1792, 1792, 768))
TILES = [
    t
    for t in product((64, 128, 256), (64, 128, 256), (32, 64, 128), (3, 4, 5), (4, 8))
    if t[:2] != (256, 256)
]


def kernel():
    from stepwatch.sim.calibration.measuring import compiled
    from stepwatch.sim.examples.triton_kernels import gemm

    return compiled(gemm.fn)


def launcher(jitted, m, n, k):
    a, b, c = (
        torch.randn(*s, device="cuda", dtype=torch.float16) for s in ((m, k), (k, n), (m, n))
    )

    def grid(meta):
        return (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)

    return partial(jitted[grid], a, b, c, m, n, k)


def tune(prunes):
    configs = [triton.Config({"BM": m, "BN": n, "BK": k}, w, s) for m, n, k, s, w in TILES]
    tuner, found = triton.autotune(configs, key=["M", "N", "K"])(kernel()), []
    if prunes:
        from stepwatch import sim

        tuner = sim.pruned()(tuner)
    for shape in SHAPES:
        launch, began = launcher(tuner, *shape), time.perf_counter()
        launch()
        torch.cuda.synchronize()
        found.append((time.perf_counter() - began, tuner.best_config.all_kwargs()))
    print(json.dumps(found))


def main():
    results, rows = [], []
    with tempfile.TemporaryDirectory() as folder:
        for mode in ("pruned", "full"):
            os.environ["TRITON_CACHE_DIR"] = f"{folder}/{mode}"
            results.append(last_json_line(sys.executable, __file__, mode))
        for shape, (ours_s, ours), (full_s, full) in zip(SHAPES, *results, strict=True):
            launch = launcher(kernel(), *shape)
            bench = partial(triton.testing.do_bench, return_mode="median")
            ratio = statistics.median(
                bench(partial(launch, **ours)) / bench(partial(launch, **full)) for _ in range(7)
            )
            rows.append(
                (shape, f"{full_s:.1f}", f"{ours_s:.1f}", f"{full_s / ours_s:.1f}", f"{ratio:.3f}")
            )
            print(shape, ours, full, file=sys.stderr)
    print_table(
        ("shape", "full, s", "pruned, s", "times faster", "its pick's time over the full's"), *rows
    )


if __name__ == "__main__":
    tune(sys.argv[1] == "pruned") if sys.argv[1:] else main()
