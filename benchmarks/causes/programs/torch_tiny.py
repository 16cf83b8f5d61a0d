"""A small recurrent network with no optimizer, a launch at a time. The fix is a CUDA graph."""

import torch

weights = torch.randn(128, 128, device="cuda", dtype=torch.float16) / 12
state = torch.randn(16, 128, device="cuda", dtype=torch.float16)


def advance():
    hidden = state
    for _ in range(60):
        hidden = torch.tanh(hidden @ weights + 0.1)  # planted: launch
    state.copy_(hidden)


def captured():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        advance()
    return graph.replay


def loop(steps, fixed, graphs=[]):  # noqa: B006
    if fixed and not graphs:
        graphs.append(captured())
    step = graphs[0] if fixed else advance
    for _ in steps():
        step()
    torch.cuda.synchronize()


STEPS = 1_500
