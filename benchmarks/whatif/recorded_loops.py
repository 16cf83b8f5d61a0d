"""Loops for checking `whatif` on recordings. Nothing was tuned on their recordings."""

import torch
from new_loops import LOOPS as TRACED
from new_loops import SYNC
from record import Loop
from torch import nn


def recurrent_policy(factors):
    """An agent's forward pass: small kernels, and an action read back."""
    cell, head = nn.LSTMCell(256, 512).cuda(), nn.Linear(512, 18).cuda()
    seen, state = torch.randn(64, 256, device="cuda"), torch.zeros(2, 64, 512, device="cuda")

    @torch.no_grad()
    def launch():
        for _ in range(6):
            state[0], state[1] = cell(seen.tanh(), tuple(state))
        return head(state[0]).softmax(1).argmax()

    return Loop(launch, torch.Tensor.item)


def spectral_diffusion(factors):
    field = torch.rand(1024, 1024, device="cuda")
    decay = torch.rand(1024, 513, device="cuda")

    def launch():
        for _ in range(3):
            smooth = torch.fft.irfft2(torch.fft.rfft2(field) * decay)
            field.copy_((smooth + 0.01 * smooth * (1 - smooth)).clamp(0, 1))
        return field.mean()

    return Loop(launch, torch.Tensor.item)


LOOPS = TRACED | {recurrent_policy: SYNC, spectral_diffusion: SYNC}
