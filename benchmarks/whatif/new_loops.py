"""Loops that were written after the replay's model was fixed. Nothing was tuned on them."""

import torch
import triton
import triton.language as tl
from record import Loop, spinner
from torch import nn

SYNC = ["--no-sync", "--graph", "--no-sync --graph"]


def transformer_training(factors):
    layer = nn.TransformerEncoderLayer(768, 12, 3072, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 4).cuda().bfloat16()
    x = torch.randn(64, 512, 768, device="cuda").bfloat16()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True, capturable=True)

    def launch():
        optimiser.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return Loop(launch, torch.Tensor.item)


def k_means(factors):
    points, centres = torch.randn(200_000, 32, device="cuda"), torch.randn(64, 32, device="cuda")
    ones = torch.ones(len(points), 1, device="cuda")

    def launch():
        nearest = (centres.square().sum(1) - 2 * points @ centres.T).argmin(1)
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        counts = torch.zeros(64, 1, device="cuda").index_add_(0, nearest, ones)
        moved = sums / counts.clamp(min=1) - centres
        centres.add_(moved)
        return moved.abs().max()

    return Loop(launch, torch.Tensor.item)


@triton.jit
def _react(u, v, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left, right = tl.load(u + (at + size - 1) % size), tl.load(u + (at + 1) % size)
    own = tl.load(u + at)
    tl.store(v + at, own + 0.1 * (left + right - 2 * own) + 0.01 * own * (1 - own))


def triton_reaction(factors):
    u, v = (torch.rand(1 << 22, device="cuda") for _ in range(2))

    def launch():
        for _ in range(8):
            _react[(len(u) // 1024,)](u, v, len(u), BLOCK=1024)
            _react[(len(u) // 1024,)](v, u, len(u), BLOCK=1024)

    return Loop(launch)


def pipeline(factors):
    """A copy and two stages on three streams."""
    decode, infer = spinner("decode", 350, factors), spinner("infer", 900, factors)
    host, frame = torch.rand(1 << 22).pin_memory(), torch.empty(1 << 22, device="cuda")
    copies, side, scores = (
        torch.cuda.Stream(),
        torch.cuda.Stream(),
        torch.ones(1 << 20, device="cuda"),
    )

    def launch():
        main = torch.cuda.current_stream()
        copies.wait_stream(main)
        with torch.cuda.stream(copies):
            frame.copy_(host, non_blocking=True)
        side.wait_stream(copies)
        with torch.cuda.stream(side):
            decode()
        infer()
        main.wait_stream(side)
        return scores.max()

    return Loop(launch, torch.Tensor.item)


def diamond(factors):
    """Four streams: two branches meet on a third, beside the main one's own work."""
    times = {"split": 80, "upper": 420, "lower": 260, "merge": 150, "beside": 380}
    kernels = {name: spinner(name, us, factors) for name, us in times.items()}
    upper, lower, merge = (torch.cuda.Stream() for _ in range(3))

    def launch():
        main = torch.cuda.current_stream()
        kernels["split"]()
        for name, stream, awaited in (
            ("upper", upper, [main]),
            ("lower", lower, [main]),
            ("merge", merge, [upper, lower]),
        ):
            for each in awaited:
                stream.wait_stream(each)
            with torch.cuda.stream(stream):
                kernels[name]()
        kernels["beside"]()
        main.wait_stream(merge)

    return Loop(launch)


LOOPS = {
    diamond: ["--scale upper=2", "--scale lower=2", "--scale beside=2", "--graph"],
    transformer_training: SYNC,
    k_means: SYNC,
    triton_reaction: ["--graph"],
    pipeline: ["--scale infer=0.5", "--scale decode=2", "--scale decode=0.5", "--no-sync"],
}
