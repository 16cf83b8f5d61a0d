"""A frame's wait and the throughput under `Loop`, against a loop that never waits."""

import argparse
import random
import threading
import time

import numpy as np
from common import print_table, spread
from queues import QUEUES

import stepwatch


def timed(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def set_step_length(queue, seconds):
    """Returns the length that it reached."""
    rounds = 100
    for _ in range(5):
        queue.set_rounds(rounds)
        queue.never_wait(4)
        took = timed(queue.never_wait, 256) / 256
        rounds = max(1, round(rounds * seconds / took))
    return took


def with_frames(queue, waits, action, steps):
    """The time that `action` takes while another thread draws about sixty frames a second."""
    ended = threading.Event()

    def draw():
        # Uneven, so that frames cannot fall in time with batches.
        while not ended.wait(max(0, random.uniform(0.0125, 0.0208) - (waits or [0])[-1])):
            waits.append(timed(queue.frame))

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        return timed(action, steps)
    finally:
        ended.set()
        thread.join()


def measure(queue, step_ms, options):
    step_seconds = set_step_length(queue, step_ms / 1e3)
    steps = round(options.seconds / step_seconds)
    ratios, paced_waits, plain_waits, delays = [], [], [], []
    with stepwatch.Loop(queue.step, queue.native, options.target_ms, quiet=True) as loop:
        queue.frame()
        loop.run(steps=100)

        def paced(steps):
            delays.append(loop.run(steps=steps).to_dict()["delay_p99_ms"])

        runs = [(plain_waits, queue.never_wait), (paced_waits, paced)]
        for turn in range(options.rounds):
            order = -1 if turn % 2 else 1
            plain, own = [with_frames(queue, *run, steps) for run in runs[::order]][::order]
            ratios.append(plain / own)
    p50, p99, worst = 1e3 * np.percentile(paced_waits, [50, 99, 100])
    return (
        f"{1e3 * step_seconds:.2f}",
        spread(ratios),
        *(f"{ms:.1f}" for ms in (p50, p99, worst, np.median(delays))),
        f"{1e3 * max(plain_waits):,.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+", choices=QUEUES)
    parser.add_argument("--step-ms", type=float, nargs="+", default=[0.2, 0.8])
    parser.add_argument("--target-ms", type=float, default=8)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    headings = ("throughput", "frame p50", "p99", "worst", "reported p99", "worst, never waiting")
    rows = []
    for name in options.devices:
        queue = QUEUES[name]()
        rows += [(name, *measure(queue, ms, options)) for ms in options.step_ms]
    print_table(("device", "step", *headings), *rows)


if __name__ == "__main__":
    main()
