"""Scans, recurrences and sorts."""

import triton
import triton.language as tl

from triton_kinds.corpus import floats, kind, singles


@triton.jit
def _cumsum(x, out, columns, BLOCK: tl.constexpr):
    carried = 0.0
    for start in range(0, columns, BLOCK):
        at = tl.program_id(0) * columns + start + tl.arange(0, BLOCK)
        v = tl.load(x + at)
        tl.store(out + at, carried + tl.cumsum(v, 0))
        carried += tl.sum(v)


@kind(
    [(8, 131072), (128, 32768), (1024, 8192), (8192, 4096)],
    [(128, 1), (256, 4), (1024, 1), (1024, 4), (2048, 8), (4096, 4), (4096, 16)],
)
def cumsum(rows, columns, block, warps):
    tensors = singles(rows, columns), singles(rows, columns)
    _cumsum[(rows,)](*tensors, columns, block, num_warps=warps)


@triton.jit
def _compose(decay, value, next_decay, next_value):
    return decay * next_decay, value * next_decay + next_value


@triton.jit
def _gated_scan(gates, x, out, width, TIMES: tl.constexpr, CHANNELS: tl.constexpr):
    time = tl.program_id(1) * TIMES + tl.arange(0, TIMES)[:, None]
    at = time * width + tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    decay = tl.sigmoid(tl.load(gates + at).to(tl.float32))
    _, states = tl.associative_scan((decay, tl.load(x + at).to(tl.float32)), 0, _compose)
    tl.store(out + at, states)


@kind(
    [(1024, 512), (8192, 1024), (16384, 2048)],
    [(16, 64, 1), (32, 32, 2), (64, 16, 4), (64, 64, 4), (64, 128, 8), (128, 32, 4), (256, 32, 8)],
)
def gated_scan(length, width, times, channels, warps):
    tensors = [floats(length, width) for _ in range(3)]
    grid = width // channels, length // times
    _gated_scan[grid](*tensors, width, times, channels, num_warps=warps)


@triton.jit
def _recurrence(gates, x, out, length, width, BLOCK: tl.constexpr):
    at = tl.program_id(1) * length * width + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state = tl.zeros((BLOCK,), tl.float32)
    for _ in range(length):
        state = state * tl.sigmoid(tl.load(gates + at).to(tl.float32)) + tl.load(x + at)
        tl.store(out + at, state)
        at += width


@kind(
    [(1, 512, 2048), (8, 1024, 1024), (32, 256, 4096), (256, 64, 1024)],
    [(32, 1), (64, 2), (128, 1), (128, 4), (256, 2), (512, 4), (1024, 8)],
)
def recurrence(batch, length, width, block, warps):
    tensors = [floats(batch, length, width) for _ in range(3)]
    _recurrence[(width // block, batch)](*tensors, length, width, block, num_warps=warps)


@triton.jit
def _selective_scan(
    x, steps, rates, ins, outs, y, length, width, STATE: tl.constexpr, BLOCK: tl.constexpr
):
    channel, slot = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATE)
    rate = -tl.abs(tl.load(rates + channel[:, None] * STATE + slot[None, :]))
    state = tl.zeros((BLOCK, STATE), tl.float32)
    for time in range(tl.program_id(1) * length, (tl.program_id(1) + 1) * length):
        step = tl.abs(tl.load(steps + time * width + channel).to(tl.float32))
        fed = step * tl.load(x + time * width + channel)
        state *= tl.exp(step[:, None] * rate)
        state += fed[:, None] * tl.load(ins + time * STATE + slot)[None, :]
        read = tl.load(outs + time * STATE + slot)[None, :]
        tl.store(y + time * width + channel, tl.sum(state * read, 1))


@kind(
    [(1, 256, 1536, 16), (8, 512, 2048, 16), (16, 128, 4096, 64), (128, 1, 4096, 128)],
    [(8, 1), (16, 2), (32, 1), (32, 4), (64, 4), (128, 8)],
)
def selective_scan(batch, length, width, state, block, warps):
    x, steps, y = (floats(batch, length, width) for _ in range(3))
    ins, outs = floats(batch, length, state), floats(batch, length, state)
    arguments = x, steps, singles(width, state), ins, outs, y, length, width, state, block
    _selective_scan[(width // block, batch)](*arguments, num_warps=warps)


@triton.jit
def _sort(x, out, COLUMNS: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    at = row * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + at, tl.sort(tl.load(x + at), 1))


@kind(
    [(65536, 16), (32768, 64), (8192, 256), (2048, 1024)], [(1, 1), (1, 4), (4, 2), (4, 4), (8, 8)]
)
def sort(count, columns, rows, warps):
    tensors = singles(count, columns), singles(count, columns)
    _sort[(count // rows,)](*tensors, columns, rows, num_warps=warps)
