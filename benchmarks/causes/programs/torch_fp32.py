"""Products in fp32, without tensor cores. The fix allows TF32."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(2048), nn.Linear(2048, 2048)

    def forward(self, x):
        normed = self.norm(x)
        return x + self.linear(normed).relu()  # planted: kernel


model = nn.Sequential(*(Block() for _ in range(4))).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
inputs = torch.randn(8192, 2048, device="cuda")


def loop(steps, fixed):
    torch.backends.cuda.matmul.allow_tf32 = fixed
    for _ in steps():
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()
    torch.backends.cuda.matmul.allow_tf32 = False


STEPS = 120
