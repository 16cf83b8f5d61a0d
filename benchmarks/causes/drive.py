"""Runs the planted programs. Each has its number of `STEPS`, and a `loop(steps, fixed)`.

drive.py once NAME          as a user would, for `stepwatch run` to measure
drive.py traceml NAME       with the two lines that TraceML needs, for `traceml run`
drive.py gains NAME...      the time per step with and without the fix, interleaved
"""

import importlib
import json
import statistics
import sys
import time
from itertools import islice
from pathlib import Path

sys.path[:0] = [str(Path(__file__).with_name(each)) for each in ("programs", "incidents")]


def first(count):
    """A program's `steps`: it gives that many numbers, or items of a loader."""
    return lambda items=None: range(count) if items is None else islice(items, count)


def us_per_step(program, steps, fixed=False):
    began = time.perf_counter()
    program.loop(first(steps), fixed)
    return 1e6 * (time.perf_counter() - began) / steps


def once(program):
    program.loop(first(program.STEPS), False)
    return {}


def traceml(program):
    """It gives no diagnosis without a DataLoader, so a program that has none gets an idle one."""
    import traceml_ai
    from torch.utils.data import DataLoader

    def steps(loader=None):
        for step in first(program.STEPS)(loader or DataLoader(range(program.STEPS), None)):
            with traceml_ai.trace_step(program.model):
                yield step

    traceml_ai.init(mode="auto")
    program.loop(steps, False)
    return {}


def gains(program):
    times = {False: [], True: []}
    for fixed in (False, True) * 4:
        times[fixed].append(us_per_step(program, max(20, program.STEPS // 8), fixed))
    return {
        "us": statistics.median(times[False][1:]),
        "fixed_us": statistics.median(times[True][1:]),
    }


if __name__ == "__main__":
    job, *names = sys.argv[1:]
    for name in names:
        job_of = {each.__name__: each for each in (once, traceml, gains)}
        print(json.dumps({"name": name, **job_of[job](importlib.import_module(name))}), flush=True)
