"""A large heap is collected every 60 steps."""

import gc

from trainer import train

heap = [[number] for number in range(1_000_000)]


def loop(steps, fixed):
    for step in steps():
        train()
        if step % 60 == 59:
            gc.collect()  # planted: slow gc


STEPS = 200
