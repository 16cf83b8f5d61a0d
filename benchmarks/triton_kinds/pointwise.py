"""Kernels that compute each element from a few others."""

import torch
import triton
import triton.language as tl
from triton import cdiv
from triton.language.extra import libdevice

from triton_kinds.corpus import floats, kind, singles

LENGTHS = [(2**18,), (3_000_000,), (2**24,), (50_000_017,)]
BLOCKS = [(128, 4), (256, 2), (512, 4), (1024, 4), (1024, 8), (2048, 4), (4096, 8), (8192, 4)]


@triton.jit
def _places(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _add(x, y, out, n, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@kind([(2**12,), *LENGTHS], BLOCKS)
def add(n, block, warps):
    _add[(cdiv(n, block),)](singles(n), singles(n), singles(n), n, block, num_warps=warps)


@triton.jit
def _gelu(x, out, n, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    v = tl.load(x + at, at < n).to(tl.float32)
    tl.store(
        out + at, 0.5 * v * (1 + libdevice.tanh(0.79788456 * (v + 0.044715 * v * v * v))), at < n
    )


@kind(LENGTHS, BLOCKS)
def gelu(n, block, warps):
    _gelu[(cdiv(n, block),)](floats(n), floats(n), n, block, num_warps=warps)


@triton.jit
def _swiglu_backward(gate, up, grad, columns, BLOCK: tl.constexpr):
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * columns + column, column < columns
    g = tl.load(gate + at, inside, 0).to(tl.float32)
    u, d = tl.load(up + at, inside, 0), tl.load(grad + at, inside, 0)
    s = tl.sigmoid(g)
    tl.store(up + at, d * g * s, inside)
    tl.store(gate + at, d * u * (g * s * (1 - s) + s), inside)


@kind(
    [(64, 14336), (512, 11008), (4096, 3072), (4096, 14336)],
    [(256, 4), (1024, 4), (2048, 8), (4096, 4), (4096, 16), (16384, 8), (16384, 32)],
)
def swiglu_backward(rows, columns, block, warps):
    tensors = [floats(rows, columns, dtype=torch.bfloat16) for _ in range(3)]
    _swiglu_backward[(rows, cdiv(columns, block))](*tensors, columns, block, num_warps=warps)


@triton.jit
def _dropout(x, out, n, seed, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(out + at, tl.where(tl.rand(seed, at) > 0.1, v / 0.9, 0.0), at < n)


@kind(LENGTHS, BLOCKS[:-1])
def dropout(n, block, warps):
    _dropout[(cdiv(n, block),)](floats(n), floats(n), n, 123, block, num_warps=warps)


@triton.jit
def _adam(weights, grads, means, squares, n, rate, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    inside = at < n
    grad = tl.load(grads + at, inside).to(tl.float32)
    mean = 0.9 * tl.load(means + at, inside) + 0.1 * grad
    tl.store(means + at, mean, inside)
    square = 0.999 * tl.abs(tl.load(squares + at, inside)) + 0.001 * grad * grad
    tl.store(squares + at, square, inside)
    weight = tl.load(weights + at, inside)
    tl.store(weights + at, weight - rate * mean / (tl.sqrt(square) + 1e-8), inside)


@kind(LENGTHS, BLOCKS[:-1])
def adam(n, block, warps):
    tensors = singles(n), floats(n), singles(n), singles(n)
    _adam[(cdiv(n, block),)](*tensors, n, 1e-3, block, num_warps=warps)


@triton.jit
def _polynomial(x, out, n, DEGREE: tl.constexpr, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    v = tl.load(x + at, at < n).to(tl.float32)
    total = v
    for power in tl.static_range(DEGREE):
        total = total * v + (power + 0.5)
    tl.store(out + at, total, at < n)


@kind([(2**20, 64), (2**24, 16), (2**24, 64), (2**23, 200)], BLOCKS[:-1])
def polynomial(n, degree, block, warps):
    _polynomial[(cdiv(n, block),)](floats(n), floats(n), n, degree, block, num_warps=warps)


@triton.jit
def _fourier_features(x, out, n, BANDS: tl.constexpr, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    v = tl.load(x + at, at < n)
    total = tl.zeros_like(v)
    for band in range(BANDS):
        total += tl.sin(v * (band + 1)) * tl.exp(-v * v * band) + tl.log(2 + v * v + band)
    tl.store(out + at, total, at < n)


@kind([(2**18, 8), (2**22, 1), (2**22, 8), (2**24, 3)], BLOCKS[:-2])
def fourier_features(n, bands, block, warps):
    grid = (cdiv(n, block),)
    _fourier_features[grid](singles(n), singles(n), n, bands, block, num_warps=warps)


@triton.jit
def _strided_scale(x, out, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


@kind(
    [(2**21,), (2**23,), (2**25,)],
    [
        (programs, *tiles)
        for programs in (16, 132, 528, 2112)
        for tiles in ((256, 4), (1024, 4), (8192, 8))
    ],
)
def persistent_scale(n, programs, block, warps):
    _strided_scale[(programs,)](singles(n), singles(n), n, block, num_warps=warps)


@triton.jit
def _stencil(x, out, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for down in tl.static_range(-1, 2):
        for right in tl.static_range(-1, 2):
            r, c = row + down, column + right
            inside = (r >= 0) & (r < height) & (c >= 0) & (c < width)
            total += tl.load(x + r * width + c, inside, 0.0) * (0.1 + 0.01 * down + 0.02 * right)
    tl.store(out + row * width + column, total, (row < height) & (column < width))


@kind(
    [(512, 512), (2048, 2048), (3000, 1000), (4096, 8192)],
    [(1, 256, 4), (1, 1024, 4), (4, 128, 4), (16, 16, 4), (32, 32, 4), (16, 128, 8), (64, 8, 2)],
)
def stencil(height, width, rows, columns, warps):
    tensors = singles(height, width), singles(height, width)
    grid = cdiv(width, columns), cdiv(height, rows)
    _stencil[grid](*tensors, height, width, rows, columns, num_warps=warps)


@triton.jit
def _causal_conv(x, taps, out, length, width, TIMES: tl.constexpr, CHANNELS: tl.constexpr):
    time = tl.program_id(1) * TIMES + tl.arange(0, TIMES)[:, None]
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    at = (tl.program_id(2) * length + time) * width + channel[None, :]
    total = tl.zeros((TIMES, CHANNELS), tl.float32)
    for back in tl.static_range(4):
        tap = tl.load(taps + channel * 4 + back).to(tl.float32)
        total += tl.load(x + at - back * width, time >= back, 0.0) * tap[None, :]
    tl.store(out + at, total * tl.sigmoid(total))


@kind(
    [(1, 512, 1024), (4, 2048, 1536), (2, 4096, 4096), (32, 256, 768)],
    [(8, 256, 4), (16, 64, 2), (32, 32, 4), (32, 128, 4), (64, 64, 8), (64, 256, 8), (128, 16, 4)],
)
def causal_conv(batch, length, width, times, channels, warps):
    tensors = floats(batch, length, width), floats(width, 4), floats(batch, length, width)
    grid = width // channels, length // times, batch
    _causal_conv[grid](*tensors, length, width, times, channels, num_warps=warps)


@triton.jit
def _max_pool(x, out, n, side, BLOCK: tl.constexpr):
    at = _places(BLOCK)
    corner = at // side * side * 4 + at % side * 2
    top = tl.maximum(tl.load(x + corner, at < n), tl.load(x + corner + 1, at < n))
    below = x + corner + 2 * side
    bottom = tl.maximum(tl.load(below, at < n), tl.load(below + 1, at < n))
    tl.store(out + at, tl.maximum(top, bottom), at < n)


@kind([(512, 14), (2048, 28), (4096, 56), (256, 128)], BLOCKS[:-1])
def max_pool(planes, side, block, warps):
    n = planes * side * side
    _max_pool[(cdiv(n, block),)](floats(4 * n), floats(n), n, side, block, num_warps=warps)
