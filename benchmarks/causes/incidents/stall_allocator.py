"""Each scratch buffer is larger than the last, so the allocator's cache of them fills the GPU."""

import torch
from trainer import train

WHOLE = torch.cuda.get_device_properties(0).total_memory


def loop(steps, fixed):
    for step in steps():
        train()
        if step % 40 == 39:
            size = WHOLE // 2 + (step << 20)
            torch.empty(size, dtype=torch.uint8, device="cuda")  # planted: slow memory


STEPS = 220
