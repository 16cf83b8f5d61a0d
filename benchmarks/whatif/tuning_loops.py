"""The loops from which the replay's constants were read."""

import time

import cupy
import torch
from record import Loop, spinner
from torch import nn

GRAPH, SYNC = ["--graph"], ["--no-sync", "--graph", "--no-sync --graph"]


def _chain(size, ops, read=None, **more):
    x = torch.rand(size, device="cuda")

    def launch():
        for _ in range(ops):
            x.mul_(0.999)
        return x[0]

    return Loop(launch, read, **more)


def tiny_3(factors):
    return _chain(1024, 3)


def tiny_40(factors):
    return _chain(1024, 40)


def tiny_10_read(factors):
    return _chain(1024, 10, torch.Tensor.item)


def medium_20(factors):
    return _chain(1 << 22, 20)


def large_10_read(factors):
    return _chain(1 << 24, 10, torch.Tensor.item)


def busy_host(factors):
    def prepare():
        until = time.perf_counter() + 400e-6
        while time.perf_counter() < until:
            pass

    return _chain(1 << 24, 10, torch.Tensor.item, prepare=prepare)


def mlp_training(factors):
    layers = [each for _ in range(4) for each in (nn.Linear(512, 512), nn.ReLU())]
    model, x = nn.Sequential(*layers).cuda(), torch.randn(256, 512, device="cuda")
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def launch():
        optimiser.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return Loop(launch, torch.Tensor.item)


def encoder(factors):
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model = nn.TransformerEncoder(layer, 4).cuda().half().eval()
    x = torch.randn(4, 128, 512, device="cuda").half()
    return Loop(torch.no_grad()(lambda: model(x)[0, 0, 0]), torch.Tensor.item)


def cupy_stencil(factors):
    u = cupy.random.rand(512, 512, dtype=cupy.float32)

    def launch():
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            for _ in range(4):
                cupy.add(u[:-2], u[2:], out=v)
                cupy.multiply(v, 0.5, out=u[1:-1])

    v = u[1:-1].copy()
    return Loop(launch)


def fork_of_three(factors):
    head, left, right = (
        spinner(*k, factors) for k in (("head", 60), ("left", 300), ("right", 200))
    )
    sides = torch.cuda.Stream(), torch.cuda.Stream()

    def launch():
        main = torch.cuda.current_stream()
        head()
        for side, kernel in zip(sides, (left, right), strict=True):
            side.wait_stream(main)
            with torch.cuda.stream(side):
                kernel()
        for side in sides:
            main.wait_stream(side)

    return Loop(launch)


def full_queue(factors):
    slow, x = spinner("slow", 600, factors), torch.rand(1024, device="cuda")

    def launch():
        slow()
        for _ in range(9):
            x.mul_(0.999)

    return Loop(launch, steps=400)


def turns_host_bound(factors):
    solve, chain = spinner("solve", 400, factors), _chain(1024, 30).launch
    return Loop(lambda: (solve(), chain()))


def spin_read(factors):
    solve, chain = spinner("solve", 100, factors), _chain(1024, 6).launch
    return Loop(lambda: (solve(), chain())[1], torch.Tensor.item)


def already_a_graph(factors):
    solve, chain = spinner("solve", 100, factors), _chain(1 << 20, 20).launch
    graph = torch.cuda.CUDAGraph()
    solve()
    with torch.cuda.graph(graph):
        solve()
        result = chain()
    return Loop(lambda: (graph.replay(), result)[1], torch.Tensor.item)


LOOPS = {
    tiny_3: GRAPH,
    tiny_40: GRAPH,
    tiny_10_read: SYNC,
    medium_20: GRAPH,
    large_10_read: SYNC,
    busy_host: SYNC,
    mlp_training: SYNC,
    encoder: SYNC,
    cupy_stencil: GRAPH,
    fork_of_three: ["--scale left=0.5", "--scale right=2", "--scale right=0.5", "--graph"],
    full_queue: ["--scale slow=0.5", "--graph"],
    turns_host_bound: ["--scale solve=0.5", "--scale solve=0.1", "--scale solve=0.1 --graph"],
    spin_read: [*SYNC, "--scale solve=2", "--scale solve=0.25"],
    already_a_graph: ["--no-sync", "--scale solve=0.5"],
}
