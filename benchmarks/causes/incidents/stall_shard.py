"""The loader opens a new shard every 50 batches."""

import time

from torch.utils.data import DataLoader, IterableDataset
from trainer import train


class Shards(IterableDataset):
    def __iter__(self):
        while True:
            yield from range(50)
            time.sleep(0.2)  # planted: slow input


def loop(steps, fixed):
    for _ in steps(DataLoader(Shards(), None)):
        train()


STEPS = 180
