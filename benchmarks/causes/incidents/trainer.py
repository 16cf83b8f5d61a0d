"""The ordinary training step that the incidents interrupt."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096), nn.GELU()) for _ in range(4)))
model = model.to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
batch = torch.randn(16384, 4096, device="cuda", dtype=torch.bfloat16)


def train():
    output = model(batch)
    loss = output.float().square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    return output.detach()
