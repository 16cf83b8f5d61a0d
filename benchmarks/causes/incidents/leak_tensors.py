"""A part of each step's output is kept for a plot."""

from trainer import train


def loop(steps, fixed):
    kept = []
    for _ in steps():
        output = train()
        kept.append(output[:1024].clone())  # planted: finding memory


STEPS = 400
