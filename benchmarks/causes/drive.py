"""Runs the planted programs. Each has `loop(steps, fixed)` and its number of `STEPS`.

drive.py once NAME          as a user would, for `stepwatch run` or another tool to measure
drive.py gains NAME...      the time per step with and without the fix, interleaved
drive.py overhead NAME...   the time per step with and without `watch()`, interleaved
"""

import importlib
import json
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("programs")))


def us_per_step(program, steps, fixed=False):
    began = time.perf_counter()
    program.loop(steps, fixed)
    return 1e6 * (time.perf_counter() - began) / steps


def gains(program):
    times = {False: [], True: []}
    for fixed in (False, True) * 4:
        times[fixed].append(us_per_step(program, max(20, program.STEPS // 6), fixed))
    return {
        "us": statistics.median(times[False][1:]),
        "fixed_us": statistics.median(times[True][1:]),
    }


def overhead(program, rounds=6):
    """The first half of a round holds what is paid once: the first window and the labelled step."""
    import stepwatch

    steps, steady, once_ms = program.STEPS // 4, [], []
    us_per_step(program, steps)
    for number in range(rounds):
        halves = {}
        for is_watched in (False, True)[:: 1 if number % 2 else -1]:
            with stepwatch.watch(quiet=True) if is_watched else nullcontext():
                halves[is_watched] = [us_per_step(program, steps) for _ in range(2)]
        steady.append(halves[True][1] / halves[False][1])
        once_ms.append((halves[True][0] - halves[False][0]) * steps / 1e3)
    return {
        "ratio": statistics.median(steady),
        "ratios": steady,
        "once_ms": statistics.median(once_ms),
    }


if __name__ == "__main__":
    job, *names = sys.argv[1:]
    for name in names:
        program = importlib.import_module(name)
        if job == "once":
            program.loop(program.STEPS, False)
        else:
            found = {"gains": gains, "overhead": overhead}[job](program)
            print(json.dumps({"name": name, **found}), flush=True)
