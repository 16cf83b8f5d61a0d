"""The loop waits for an event that nothing sets."""

import threading

from trainer import train


def loop(steps, fixed):
    for step in steps():
        train()
        if step == 60:
            threading.Event().wait(5)  # planted: hang idle


STEPS = 80
