"""A running loss that is read back after the forward pass. The fix keeps it on the GPU."""

import time

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
model = nn.TransformerEncoder(layer, 4).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
tokens = torch.randn(32, 512, 1024, device="cuda", dtype=torch.bfloat16)


def loop(steps, fixed):
    total = 0
    for _ in steps():
        time.sleep(0.004)
        loss = model(tokens).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if fixed:
            total += loss.detach()
        else:
            total += loss.item()  # planted: sync
    torch.cuda.synchronize()


STEPS = 120
