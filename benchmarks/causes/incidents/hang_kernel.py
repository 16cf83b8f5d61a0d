"""One kernel runs for seconds."""

import torch
from trainer import train


def loop(steps, fixed):
    for step in steps():
        train()
        if step == 60:
            torch.cuda._sleep(10**10), torch.cuda.synchronize()  # planted: hang still working


STEPS = 80
