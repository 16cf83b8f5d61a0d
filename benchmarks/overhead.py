"""How much each tool slows a launch-bound loop: two tiny PyTorch ops a step.

Every run under a tool lies between two plain runs in the same process, and is divided by their
mean. torch.profiler and Proton never let go of CUPTI, so each gets a process of its own.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time

import torch
from common import last_json_line, print_table, spread
from loops import launch_bound

import stepwatch

CHUNK = 500


def chunk_times(step, chunks, mark=None):
    stamps = [time.perf_counter()]
    for _ in range(chunks):
        if mark:
            for _ in range(CHUNK):
                step()
                mark()
        else:
            for _ in range(CHUNK):
                step()
        stamps.append(time.perf_counter())
    torch.cuda.synchronize()
    return [(b - a) * 1e6 / CHUNK for a, b in zip(stamps, stamps[1:])]


def with_stepwatch(step, chunks):
    with stepwatch.watch(quiet=True) as w:
        times = chunk_times(step, chunks, w.step)
    return times, w.report().to_dict()


def with_torch_profiler(step, chunks):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        return chunk_times(step, chunks), None


def with_proton(step, chunks):
    from triton import profiler

    with tempfile.TemporaryDirectory() as folder:
        profiler.start(os.path.join(folder, "profile"))
        times = chunk_times(step, chunks)
        profiler.finalize()
    return times, None


def measure(tool, seconds, rounds):
    step = launch_bound()
    chunks = round(seconds * 1e6 / CHUNK / statistics.median(chunk_times(step, 50)))
    plain, observed, records = [chunk_times(step, chunks)], [], []
    for _ in range(rounds):
        times, record = globals()[f"with_{tool}"](step, chunks)
        observed.append(times)
        records.append(record)
        plain.append(chunk_times(step, chunks))
    return {"plain": plain, "observed": observed, "records": records}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--tool")
    options = parser.parse_args()
    print(json.dumps(measure(options.tool, options.seconds, options.rounds)))


if __name__ == "__main__":
    main()
