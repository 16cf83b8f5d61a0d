"""A search over a replay buffer reads more of it in every step."""

import torch
from trainer import train

buffer = torch.randn(200, 1 << 24, device="cuda")


def loop(steps, fixed):
    for step in steps():
        train()
        for _ in range(3):
            buffer[: step + 1].amax()  # planted: drift


STEPS = 200
