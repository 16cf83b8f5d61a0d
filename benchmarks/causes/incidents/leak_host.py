"""Each step's output is kept on the host. No line can be given for that."""

from trainer import train


def loop(steps, fixed):
    kept = []
    for _ in steps():
        kept.append(train()[:256].cpu())


STEPS = 200  # planted: finding memory, anywhere
