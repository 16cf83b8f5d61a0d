"""The loops from which the replay's constants were read."""

import time

import cupy
import torch
from record import Loop, spinner
from torch import nn
from torch.nn import functional

GRAPH, SYNC = ["--graph"], ["--no-sync", "--graph", "--no-sync --graph"]
_WORK = """extern "C" __global__ void NAME(float *x, int rounds) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int k = 0; k < rounds; k++) value = value * 0.999f + __sinf(value);
    x[i] = value;
}"""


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


def conv_training(factors):
    def block(before, after):
        return nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()

    layers = (*block(3, 64), *block(64, 128), *block(128, 256), nn.AdaptiveAvgPool2d(1))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 10)).cuda()
    x, y = torch.randn(256, 3, 128, 128, device="cuda"), torch.randint(10, (256,), device="cuda")
    optimiser = torch.optim.Adam(model.parameters(), capturable=True)

    def launch():
        optimiser.zero_grad()
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return Loop(launch, torch.Tensor.item)


def decode(factors):
    def weights(*shape):
        return torch.randn(*shape, device="cuda", dtype=torch.bfloat16) / shape[-1] ** 0.5

    width, token = 2048, torch.zeros(1, dtype=torch.long, device="cuda")
    words = weights(32_000, width)
    shapes = ((width, width), (4 * width, width), (width, 4 * width), (1, 16, 1024, 128))
    layers = [[weights(*shape) for shape in shapes] for _ in range(8)]

    def launch():
        x = words[token]
        for query, up, down, cache in layers:
            q = functional.linear(functional.rms_norm(x, (width,)), query).view(1, 16, 1, 128)
            x = x + functional.scaled_dot_product_attention(q, cache, cache).view(1, width)
            hidden = functional.silu(functional.linear(functional.rms_norm(x, (width,)), up))
            x = x + functional.linear(hidden, down)
        return token.copy_(functional.linear(x, words).argmax(-1))

    return Loop(launch, torch.Tensor.item)


def steepest_descent(factors):
    x, r = (torch.rand(1 << 23, device="cuda") for _ in range(2))

    def launch():
        product = 2.5 * r - r.roll(1) - r.roll(-1)
        norm = r.dot(r)
        length = 1e-4 * norm / r.dot(product)
        x.add_(length * r)
        r.sub_(length * product)
        return norm

    return Loop(launch, torch.Tensor.item)


def particles(factors):
    def kernel(name, blocks, rounds):
        compiled = cupy.RawKernel(_WORK.replace("NAME", name), name)
        x, count = cupy.ones(blocks * 128, "float32"), cupy.int32(rounds * factors.get(name, 1))

        def launch():
            with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
                compiled((blocks,), (128,), (x, count))

        return launch

    forces, neighbours = kernel("forces", 132, 16_000), kernel("neighbours", 132, 10_000)
    integrate, side = kernel("integrate", 264, 3_000), torch.cuda.Stream()
    energy = torch.rand(1 << 20, device="cuda")

    def launch():
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            neighbours()
        forces()
        main.wait_stream(side)
        integrate()
        return energy.sum()

    return Loop(launch, torch.Tensor.item)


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
    conv_training: SYNC,
    decode: SYNC,
    steepest_descent: SYNC,
    particles: [
        "--scale forces=0.5",
        "--scale neighbours=2",
        "--scale neighbours=0.5",
        "--no-sync",
        "--no-sync --graph --scale integrate=2",
    ],
}
