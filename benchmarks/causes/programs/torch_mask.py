"""Indexing by a mask, whose result's size the host has to wait for. The fix multiplies by it."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096), nn.SiLU()) for _ in range(6)))
model = model.to("cuda", torch.bfloat16)
heads = nn.ModuleList(nn.Linear(64, 1) for _ in range(12)).to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD([*model.parameters(), *heads.parameters()], 1e-3)
inputs = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16)
is_labelled = torch.rand(8192, device="cuda") < 0.9


def loop(steps, fixed):
    for _ in steps():
        features = model(inputs)[:, :64]
        if fixed:  # noqa: SIM108
            features = features * is_labelled[:, None]
        else:
            features = features[is_labelled]  # planted: sync
        sum(head(features).square().mean() for head in heads).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


STEPS = 200
