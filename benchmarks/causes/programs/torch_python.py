"""Bookkeeping in pure Python between steps. The fix does without it."""

import torch
from torch import nn

model = nn.Sequential(nn.Conv2d(3, 128, 3), nn.ReLU(), nn.Conv2d(128, 128, 3, 2), nn.ReLU())
model = model.to("cuda", torch.bfloat16, memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
images = torch.randn(64, 3, 128, 128, device="cuda", dtype=torch.bfloat16)
images = images.contiguous(memory_format=torch.channels_last)
history = list(range(150_000))


def smoothed():
    return sum(value * 0.5 for value in history)  # planted: host


def loop(steps, fixed):
    for _ in steps():
        model(images).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if not fixed:
            smoothed()
    torch.cuda.synchronize()


STEPS = 350
