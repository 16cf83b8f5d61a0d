"""A transformer in bf16 that keeps the GPU busy."""

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(2048, 16, 8192, dropout=0, batch_first=True)
model = nn.TransformerEncoder(layer, 3).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
tokens = torch.randn(16, 1024, 2048, device="cuda", dtype=torch.bfloat16)


def loop(steps, fixed):
    for _ in steps():
        model(tokens).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


STEPS = 70
