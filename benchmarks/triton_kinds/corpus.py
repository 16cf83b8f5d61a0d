"""The register of kinds. Each is a launcher that makes one launch, for a problem and its tiles."""

from itertools import product
from typing import NamedTuple

import torch

KINDS = {}


class Case(NamedTuple):
    kind: str
    problem: tuple
    tiles: tuple

    def launch(self):
        KINDS[self.kind].launcher(*self.problem, *self.tiles)


class Kind(NamedTuple):
    launcher: object
    family: str  # its file's name
    cases: list


def kind(problems, tiles):
    def register(launcher):
        cases = [Case(launcher.__name__, *each) for each in product(problems, tiles)]
        KINDS[launcher.__name__] = Kind(launcher, launcher.__module__.rpartition(".")[2], cases)
        return launcher

    return register


def floats(*shape, dtype=torch.float16):
    """Random on a GPU, since zeros draw less power. The simulator has no use for the values."""
    found = torch.empty(shape, device="cuda", dtype=dtype)
    return found if found.is_meta else found.copy_(torch.randn(shape, device="cuda"))


def singles(*shape):
    return floats(*shape, dtype=torch.float32)


def dice():
    return torch.Generator().manual_seed(0)


def integers(below, *shape, least=0, dtype=torch.int32):
    """Made on the host, so that the GPU and the simulator get the same ones."""
    return torch.randint(least, below, shape, generator=dice(), dtype=dtype).cuda()


def shuffled(count):
    return torch.randperm(count, generator=dice(), dtype=torch.int32).cuda()
