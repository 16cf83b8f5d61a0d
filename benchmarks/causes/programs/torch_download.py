"""Embeddings that are fetched into pageable memory. The fix pins it, and does not block."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(2048, 2048), nn.ReLU()) for _ in range(8)))
model = model.to("cuda", torch.float16)
inputs = torch.randn(16384, 2048, device="cuda", dtype=torch.float16)
results = torch.zeros(16384, 2048, dtype=torch.float16)
pinned = results.pin_memory()


@torch.inference_mode()
def loop(steps, fixed):
    for _ in steps():
        embeddings = model(inputs)
        if fixed:
            pinned.copy_(embeddings, non_blocking=True)
        else:
            results.copy_(embeddings)  # planted: copy
    torch.cuda.synchronize()


STEPS = 250
