"""What a step mark costs, beside tqdm's if that is installed, and whether memory stays flat."""

import contextlib
import os
import resource
import subprocess
import sys
import time
import types

from common import print_table, spread

import stepwatch

STEPS, ROUNDS = 1_000_000, 10


def ns_per_step(w):
    began = time.perf_counter_ns()
    for _ in range(STEPS):
        w.step()
    return (time.perf_counter_ns() - began) / STEPS


def peak_kib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def import_ms():
    code = "import time; t = time.perf_counter(); import stepwatch; print(time.perf_counter() - t)"
    return 1e3 * float(subprocess.check_output([sys.executable, "-c", code]))


def main():
    with stepwatch.watch(quiet=True) as w, open(os.devnull, "w") as nowhere:
        peers = {"an empty Python function": lambda: None}
        with contextlib.suppress(ImportError):
            from tqdm import tqdm

            peers["tqdm's `update()`"] = tqdm(file=nowhere).update
        marks = {"`w.step()`": w} | {
            name: types.SimpleNamespace(step=f) for name, f in peers.items()
        }
        times, peaks = {name: [] for name in marks}, []
        for _ in range(ROUNDS + 1):
            for name, mark in marks.items():
                times[name].append(ns_per_step(mark))
            peaks.append(peak_kib())
    rows = []
    for name, values in times.items():
        ratios = [a / b for a, b in zip(values, times["an empty Python function"], strict=True)]
        rows.append([name, spread(values, 0), spread(ratios, 2)])
    print_table(["call", "ns, with the loop", "ratio to an empty function"], *rows)
    print(f"Peak memory grew by {peaks[-1] - peaks[0]} KiB over {ROUNDS * STEPS:,} steps.")
    print(f"import stepwatch: {spread([import_ms() for _ in range(5)], 0)} ms")


if __name__ == "__main__":
    main()
