"""A large batch that is copied from pageable memory. The fix pins it, and does not block."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 4096))
model = model.to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
batch = torch.randn(16384, 4096).to(torch.bfloat16)
pinned = batch.pin_memory()


def loop(steps, fixed):
    for _ in steps():
        if fixed:  # noqa: SIM108
            inputs = pinned.to("cuda", non_blocking=True)
        else:
            inputs = batch.to("cuda")  # planted: copy
        model(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


STEPS = 120
