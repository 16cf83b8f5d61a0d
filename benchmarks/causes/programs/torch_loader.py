"""A dataset that is slow to index, in the main process. The fix is workers."""

import hashlib

import torch
from torch import nn

model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096), nn.GELU()) for _ in range(4)))
model = model.to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
table = torch.randn(1000, 256, 4096, device="cuda", dtype=torch.bfloat16)


class Records(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        digest = hashlib.pbkdf2_hmac("sha256", b"%d" % index, b"salt", 2_500)  # planted: input
        return digest[0]


def batches(workers):
    return iter(torch.utils.data.DataLoader(Records(), 32, num_workers=workers, pin_memory=True))


def loop(steps, fixed, loaders={}):  # noqa: B006 (workers take a while to start)
    loader = loaders[fixed] = loaders.get(fixed) or batches(8 if fixed else 0)
    for batch in steps(loader):
        rows = batch.to("cuda", non_blocking=True)
        model(table[rows]).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


STEPS = 150
