"""PyTorch loops of known kinds. `python loops.py NAME STEPS` runs one, with no stepwatch in it."""

import sys
import time

import torch


def launch_bound():
    x = torch.ones(256, device="cuda")

    def step():
        x.add_(1)
        x.mul_(0.5)

    return step


def gpu_bound():
    a, b = (torch.randn(1024, 1024, device="cuda") for _ in range(2))
    c, x = torch.empty_like(a), torch.randn(1 << 25, device="cuda")

    def step():
        torch.mm(a, b, out=c)
        x.sin_()
        x.add_(1)

    return step


def gpu_bound_with_sync():
    work = gpu_bound()

    def step():
        work()
        torch.cuda.synchronize()

    return step


def two_streams():
    streams = [torch.cuda.Stream() for _ in range(2)]
    x, y = torch.randn(1 << 20, device="cuda"), torch.randn(64, 8192, device="cuda")
    torch.cuda.synchronize()

    def step():
        with torch.cuda.stream(streams[0]):
            torch.cuda._sleep(200_000)
            x.cos_()
        with torch.cuda.stream(streams[1]):
            y.cumsum(0)
            y.neg_()
        torch.cuda.synchronize()

    return step


def graph():
    work, captured = launch_bound(), torch.cuda.CUDAGraph()
    work()
    with torch.cuda.graph(captured):
        for _ in range(64):
            work()
    return captured.replay


def graph_with_host_work():
    replay = graph()

    def step():
        replay()
        end = time.perf_counter() + 400e-6
        while time.perf_counter() < end:
            pass

    return step


LOOPS = {
    loop.__name__: loop
    for loop in (
        launch_bound,
        gpu_bound,
        gpu_bound_with_sync,
        two_streams,
        graph,
        graph_with_host_work,
    )
}


def seconds_a_step(step, steps):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in steps:
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / len(steps)


if __name__ == "__main__":
    print(seconds_a_step(LOOPS[sys.argv[1]](), range(int(sys.argv[2]))))
