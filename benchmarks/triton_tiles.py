"""The H100 machine against measured Triton tiles, beside a roofline and a fixed configuration.

python benchmarks/triton_tiles.py          # on shapes that no fit has seen
python benchmarks/triton_tiles.py --h200   # that machine, on shapes that it has not seen
"""

import csv
import gc
import statistics
import sys
import time
from collections import defaultdict

import numpy as np
from common import HERE, print_table

from stepwatch import sim
from stepwatch.sim.calibration.kernels import Case
from stepwatch.sim.calibration.machine_file import workload_of
from stepwatch.sim.gpu.timing import Batch
from stepwatch.sim.machine import load_machine

KERNELS = ("gemm", "attention")
PEAK_FLOPS, PEAK_BYTES = 798e12, 3.0e12
H100 = load_machine("h100")


def measured(prefix=""):
    """Each case, and its time or None."""
    found = {}
    for kernel in KERNELS:
        with (HERE / "h100" / f"{prefix}{kernel}.csv").open() as file:
            for row in csv.DictReader(file):
                sizes = tuple(int(row[key]) for key in list(row)[: list(row).index("status")])
                us = row["us"] and (float(row["us"]) + float(row["us_again"])) / 2
                found[Case(f"triton_{kernel}", sizes[:3], sizes[3:])] = us or None
    return found


def predicted(cases, works, gpu):
    return dict(zip(cases, Batch([works[c] for c in cases], gpu).times_us(gpu.timing), strict=True))


def roofline_us(case):
    a, b, c = case.problem
    is_gemm = case.kernel == "triton_gemm"
    flops, size = (
        (2 * a * b * c, 2 * (a * b + b * c + a * c))
        if is_gemm
        else (4 * a * b * b * c, 8 * a * b * c)
    )
    return 1e6 * max(flops / PEAK_FLOPS, size / PEAK_BYTES)


def scores(times, guesses, kernel):
    """Median error, first pick, best of five, a roofline's error, and the best fixed tiles."""
    shapes, speeds = defaultdict(list), defaultdict(list)
    for case in (case for case in guesses if case.kernel == f"triton_{kernel}"):
        shapes[case.problem].append(case)
    picks = []
    for cases in shapes.values():
        best, ranked = min(map(times.get, cases)), sorted(cases, key=guesses.get)
        picks.append([best / min(map(times.get, ranked[:count])) for count in (1, 5)])
        for case in cases:
            speeds[case.tiles].append(best / times[case])
    every, mean = [case for cases in shapes.values() for case in cases], statistics.geometric_mean
    ours, roof = (
        np.median([abs(f(c) / times[c] - 1) for c in every]) for f in (guesses.get, roofline_us)
    )
    fixed = max(mean(each) for each in speeds.values() if len(each) == len(shapes))
    return ours, *map(mean, zip(*picks, strict=True)), roof, fixed


def main(flags):
    gpu = load_machine("h200") if "--h200" in flags else H100
    everything = measured("new_" if gpu is H100 else "h200_")
    times = {case: us for case, us in everything.items() if us}
    works = {case: workload_of(case, H100) for case in everything}
    guesses = predicted(list(times), works, gpu)
    found = ((kernel, *scores(times, guesses, kernel)) for kernel in KERNELS)
    print_table(
        ("kernel", "median error", "first pick", "best of five", "roofline's error", "best fixed"),
        *(
            (k, f"{e:.1%}", f"{a:.3f}", f"{b:.3f}", f"{r:.0%}", f"{f:.3f}")
            for k, e, a, b, r, f in found
        ),
    )
    wrong = sum(bool(us) != bool(works[case].resources.resident) for case, us in everything.items())
    print(f"{wrong} of {len(everything)} are wrongly said to fit in shared memory, or not to")
    gc.freeze()  # or a collection of all the workloads above lands in one timing
    took = []
    for case in list(everything)[::7]:
        began = time.perf_counter()
        assert sim.launch(case.kernel, *case.problem, *case.tiles, out=None).to_dict()
        took.append(1e3 * (time.perf_counter() - began))
    print(
        f"a prediction with its explanation: median {np.median(took):.0f} ms, worst "
        f"{max(took):.0f} ms"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
