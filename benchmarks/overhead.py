"""How much each tool slows a launch-bound loop: two tiny PyTorch ops per step.

A shared host's speed drifts by far more than the effect, so two processes take turns on one core:
the subject for 400 steps, and a reference that no tool touches for 100. The slowdown is the ratio
of their paces while the tool is on, over the same ratio before. So is the figure for afterwards.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from itertools import islice

from common import print_table, spread

ENDLESS = range(10**12)
TURNS = {"subject": 400, "reference": 100}


@contextlib.contextmanager
def nothing(results):
    yield None


@contextlib.contextmanager
def stepwatch(results):
    from stepwatch import watch

    with watch(quiet=True) as w:
        yield w
    results.update(w.report().to_dict())


@contextlib.contextmanager
def stepwatch_iterable(results):
    from stepwatch import watch

    with watch(ENDLESS, quiet=True) as w:
        yield iter(w)
    results.update(w.report().to_dict())


@contextlib.contextmanager
def empty_call(results):
    """The least that any `w.step()` can cost: a built-in function that does nothing."""

    class Mark:
        def __init__(self):
            self.step = sys.getrecursionlimit

    yield Mark()


@contextlib.contextmanager
def torch_profiler(results):
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]):
        yield None


@contextlib.contextmanager
def proton(results):
    from triton import profiler

    with tempfile.TemporaryDirectory() as folder:
        profiler.start(os.path.join(folder, "profile"))
        yield None
        profiler.finalize()


TOOLS = {
    tool.__name__: tool
    for tool in (nothing, empty_call, stepwatch, stepwatch_iterable, torch_profiler, proton)
}


def take_turns(pipe, step, steps, w, cores):
    """Only this thread is pinned, and only during its turns."""
    marks, items = hasattr(w, "step"), iter(ENDLESS)
    items = items if marks or not w else w
    os.sched_setaffinity(0, {max(cores)})
    pipe.send("ready")
    while pipe.recv():
        began = time.perf_counter()
        if marks:
            for _ in islice(items, steps):
                step()
                w.step()
        else:
            for _ in islice(items, steps):
                step()
        pipe.send(time.perf_counter() - began)
    os.sched_setaffinity(0, cores)


def worker(pipe, steps):
    from loops import launch_bound, seconds_a_step

    step = launch_bound()
    seconds_a_step(step, range(5000))
    while tool := pipe.recv():
        results = {}
        with TOOLS[tool](results) as w:
            take_turns(pipe, step, steps, w, os.sched_getaffinity(0))
        pipe.send(results)


def pace_ratio(subject, reference, tool, seconds):
    pipes, spent = (subject, reference), [0, 0]
    for pipe, its_tool in zip(pipes, (tool, "nothing"), strict=True):
        pipe.send(its_tool)
        pipe.recv()
    while spent[0] < seconds:
        for i, pipe in enumerate(pipes):
            pipe.send(True)
            spent[i] += pipe.recv()
    for pipe in pipes:
        pipe.send(False)
    results, _ = subject.recv(), reference.recv()
    if results:  # its report spreads the cost over the reference's turns too
        results["overhead_pct"] *= results["wall_seconds"] / spent[0]
    return spent[0] / spent[1], results


def start(role):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=worker, args=(theirs, TURNS[role]), daemon=True).start()
    return ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("tools", nargs="*", default=list(TOOLS))
    options = parser.parse_args()
    reference, rows = start("reference"), []
    subjects = [start("subject") for _ in options.tools]  # a profiler never leaves its process
    for subject in subjects:
        pace_ratio(subject, reference, "nothing", 0.05)
    for tool, subject in zip(options.tools, subjects, strict=True):
        # The peers' cost is plain at once, and they keep every record in memory.
        seconds = options.seconds / 5 if tool in ("torch_profiler", "proton") else options.seconds
        before, _ = pace_ratio(subject, reference, "nothing", seconds)
        runs = [pace_ratio(subject, reference, tool, seconds) for _ in range(options.rounds)]
        after, _ = pace_ratio(subject, reference, "nothing", seconds)
        claimed = [record["overhead_pct"] for _, record in runs if record]
        during = spread([ratio / before for ratio, _ in runs])
        rows.append([tool, during, f"{after / before:.3f}", spread(claimed, 2) if claimed else ""])
    print_table(["tool", "slowdown", "afterwards", "own figure, %"], *rows)


if __name__ == "__main__":
    main()
