"""Two tiny PyTorch ops per step: plain, under `Loop` with and without a graph, and by hand."""

import time

import torch
from common import print_table, spread

import stepwatch

STEPS, ROUNDS, STEPS_A_GRAPH = 128_000, 3, 64
x = torch.zeros(256, device="cuda")


def step(stream=None):
    x.mul_(0.99999)
    x.add_(1)


def plain():
    for _ in range(STEPS):
        step()


def by_hand():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(STEPS_A_GRAPH):
            step()
    for _ in range(STEPS // STEPS_A_GRAPH):
        graph.replay()


def paced(**options):
    with stepwatch.Loop(step, "cuda", quiet=True, **options) as loop:
        loop.run(steps=STEPS)


WAYS = {
    "plain": plain,
    "`Loop`": paced,
    "`Loop(graph=True)`": lambda: paced(graph=True),
    '`Loop(graph=True, kernels="off")`': lambda: paced(graph=True, kernels="off"),
    "a graph by hand": by_hand,
}


def main():
    step()
    seconds, results = {name: [] for name in WAYS}, set()
    for _ in range(ROUNDS):
        for name, way in WAYS.items():
            x.zero_()
            torch.cuda.synchronize()
            began = time.perf_counter()
            way()
            torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - began)
            results.add(x.cpu().numpy().tobytes())
    rows = [
        (
            name,
            spread([1e6 * each / STEPS for each in times], 2),
            spread([a / b for a, b in zip(seconds["plain"], times, strict=True)], 2),
        )
        for name, times in seconds.items()
    ]
    print_table(("loop", "µs per step", "speed-up"), *rows)
    print("results:", "all the same" if len(results) == 1 else "DIFFERENT")


if __name__ == "__main__":
    main()
