"""How much `with watch():` slows each named program.

As in ../overhead.py, the subject and an untouched reference take turns on one core, here every
50 ms or so. Their ratio under the watch is set against that before and after it.
"""

import importlib
import json
import multiprocessing
import os
import statistics
import sys
from contextlib import ExitStack

from drive import us_per_step

UNWATCHED, FIRST, STEADY = 1.0, 1.5, 3.5  # seconds of the subject's own time


def worker(pipe):
    import stepwatch

    cores = os.sched_getaffinity(0)
    with ExitStack() as watching:
        while order := pipe.recv():
            if order in ("watch", "stop"):
                watching.close()
                if order == "watch":
                    watching.enter_context(stepwatch.watch(quiet=True))
                pipe.send(None)
                continue
            program = importlib.import_module(order)
            steps = max(2, program.STEPS // 60)
            os.sched_setaffinity(0, {max(cores)})
            pipe.send(steps * us_per_step(program, steps) / 1e6)
            os.sched_setaffinity(0, cores)


def ask(pipe, order):
    pipe.send(order)
    return pipe.recv()


def turns(subject, reference, name, seconds):
    """The ratio of their times, and how long the subject ran."""
    own, other = [], []
    while sum(own) < seconds:
        own += [ask(subject, name), ask(subject, name)]
        other.append(ask(reference, name))
    return statistics.mean(own) / statistics.mean(other), sum(own)


def slowdown(subject, reference, name):
    for _ in range(3):
        turns(subject, reference, name, 1e-9)
    before, _ = turns(subject, reference, name, UNWATCHED)
    ask(subject, "watch")
    first, seconds = turns(subject, reference, name, FIRST)
    steady, _ = turns(subject, reference, name, STEADY)
    ask(subject, "stop")
    turns(subject, reference, name, 1e-9)
    after, _ = turns(subject, reference, name, UNWATCHED)
    usual = (before + after) / 2
    first_ms = 1e3 * seconds * (1 - usual / first)
    return {"steady": steady / usual, "first_ms": first_ms, "afterwards": after / before}


def start():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=worker, args=(theirs,), daemon=True).start()
    return ours


if __name__ == "__main__":
    pipes = start(), start()
    for name in sys.argv[1:]:
        for pipe in pipes:
            pipe.send(name)
        for pipe in pipes:
            pipe.recv()
        print(json.dumps({"name": name, **slowdown(*pipes, name)}), flush=True)
