"""Matrix products other than the plain one: thin, quantised, routed, split and persistent."""

import torch
import triton
import triton.language as tl
from triton import cdiv

from triton_kinds.corpus import dice, floats, kind, singles

LAYERS = [(1024, 1024), (4096, 4096), (11008, 4096), (4096, 14336)]
TILES = [
    (32, 32, 32, 2, 3),
    (32, 128, 64, 4, 4),
    (64, 64, 32, 4, 2),
    (64, 64, 64, 4, 4),
    (64, 128, 64, 4, 3),
    (128, 64, 32, 4, 4),
    (128, 128, 32, 4, 3),
    (128, 128, 64, 8, 3),
]
THIN_TILES = [
    (16, 32, 128, 2, 3),
    (16, 64, 64, 4, 2),
    (16, 64, 128, 4, 4),
    (16, 128, 64, 4, 3),
    (32, 64, 64, 4, 3),
    (64, 64, 64, 4, 3),
    (64, 128, 32, 8, 4),
]


@triton.jit
def _gemv(w, x, y, depth, ROWS: tl.constexpr, DEPTH: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS, DEPTH), tl.float32)
    for start in range(0, depth, DEPTH):
        k = start + tl.arange(0, DEPTH)
        total += tl.load(w + row[:, None] * depth + k[None, :]).to(tl.float32) * tl.load(x + k)
    tl.store(y + row, tl.sum(total, 1))


@kind(
    LAYERS,
    [(1, 512, 2), (1, 1024, 4), (4, 256, 4), (8, 1024, 8), (16, 64, 4), (32, 256, 4), (64, 128, 8)],
)
def gemv(n, k, rows, depth, warps):
    _gemv[(n // rows,)](floats(n, k), floats(k), floats(n), k, rows, depth, num_warps=warps)


@triton.jit
def _int4_weights(packed, scales, start, column, n, DEPTH: tl.constexpr):
    k = start + tl.arange(0, DEPTH)[:, None]
    nibbles = (tl.load(packed + k // 8 * n + column[None, :]) >> (k % 8 * 4)) & 15
    return (nibbles - 8).to(tl.float16) * tl.load(scales + start // 128 * n + column)[None, :]


@triton.jit
def _int4_gemv(packed, scales, x, y, n, depth, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((COLUMNS,), tl.float32)
    for start in range(0, depth, DEPTH):
        w = _int4_weights(packed, scales, start, column, n, DEPTH)
        total += tl.sum(w.to(tl.float32) * tl.load(x + start + tl.arange(0, DEPTH))[:, None], 0)
    tl.store(y + column, total)


def _packed(n, k):
    return floats(k // 8, n, dtype=torch.float32).view(torch.int32), floats(k // 128, n)


@kind(
    LAYERS,
    [(8, 128, 2), (16, 128, 4), (32, 32, 1), (32, 64, 4), (32, 128, 8), (64, 128, 4), (128, 32, 4)],
)
def int4_gemv(n, k, columns, depth, warps):
    arguments = *_packed(n, k), floats(k), floats(n), n, k, columns, depth
    _int4_gemv[(n // columns,)](*arguments, num_warps=warps)


@triton.jit
def _int4_gemm(
    packed, scales, x, y, m, n, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    row = tl.program_id(1) * M + tl.arange(0, M)[:, None]
    column = tl.program_id(0) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        a = tl.load(x + row * depth + start + tl.arange(0, K)[None, :], row < m, 0.0)
        total = tl.dot(a, _int4_weights(packed, scales, start, column, n, K), total)
    tl.store(y + row * n + column[None, :], total, row < m)


@kind([(1, 4096, 4096), (16, 11008, 4096), (128, 4096, 4096), (1024, 4096, 1024)], THIN_TILES)
def int4_gemm(m, n, k, tile_m, tile_n, tile_k, warps, stages):
    arguments = *_packed(n, k), floats(m, k), floats(m, n), m, n, k, tile_m, tile_n, tile_k
    _int4_gemm[(n // tile_n, cdiv(m, tile_m))](*arguments, num_warps=warps, num_stages=stages)


@triton.jit
def _split_gemm(a, b, c, m, n, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    row = tl.program_id(1) * M + tl.arange(0, M)[:, None]
    column = tl.program_id(0) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(tl.program_id(2) * K, depth, tl.num_programs(2) * K):
        k = start + tl.arange(0, K)
        left = tl.load(a + row * depth + k[None, :], row < m, 0.0)
        total = tl.dot(left, tl.load(b + k[:, None] * n + column), total)
    tl.atomic_add(c + row * n + column, total, row < m)


@kind(
    [(16, 4096, 4096, 4), (64, 1024, 16384, 16), (256, 256, 32768, 32), (512, 2048, 2048, 2)],
    THIN_TILES,
)
def split_k_gemm(m, n, k, splits, tile_m, tile_n, tile_k, warps, stages):
    arguments = floats(m, k), floats(k, n), singles(m, n), m, n, k, tile_m, tile_n, tile_k
    grid = n // tile_n, cdiv(m, tile_m), splits
    _split_gemm[grid](*arguments, num_warps=warps, num_stages=stages)


@triton.jit
def _fp8_gemm(
    a, b, a_scales, b_scales, c, n, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    row, column = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        k = start + tl.arange(0, K)
        left = tl.load(a + row[:, None] * depth + k[None, :])
        right = tl.load(b + column[None, :] * depth + k[:, None])
        a_scale = tl.load(a_scales + (row * depth + start) // 128)
        b_scale = tl.load(b_scales + (column // 128 * depth + start) // 128)
        total += tl.dot(left, right) * a_scale[:, None] * b_scale[None, :]
    tl.store(c + row[:, None] * n + column[None, :], total)


@kind(
    [(128, 4096, 7168), (1024, 2048, 2048), (4096, 4096, 1024), (2048, 7168, 2048)],
    [
        (16, 64, 128, 4, 3),
        (64, 32, 128, 4, 4),
        (64, 64, 64, 4, 2),
        (64, 128, 128, 4, 3),
        (128, 64, 128, 4, 4),
        (128, 128, 128, 8, 3),
    ],
)
def block_scaled_fp8_gemm(m, n, k, tile_m, tile_n, tile_k, warps, stages):
    a, b = floats(m, k, dtype=torch.float8_e4m3fn), floats(n, k, dtype=torch.float8_e4m3fn)
    tensors = a, b, singles(m, k // 128), singles(n // 128, k // 128), floats(m, n)
    _fp8_gemm[(m // tile_m, n // tile_n)](
        *tensors, n, k, tile_m, tile_n, tile_k, num_warps=warps, num_stages=stages
    )


@triton.jit
def _batched(
    a, b, c, m, n, depth, PRECISION: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    row = tl.program_id(2) * m + tl.program_id(0) * M + tl.arange(0, M)[:, None]
    column = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    b += tl.program_id(2) * depth * n
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        k = start + tl.arange(0, K)
        left, right = tl.load(a + row * depth + k[None, :]), tl.load(b + k[:, None] * n + column)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + row * n + column, total)


@kind(
    [
        (64, 128, 128, 64, "tf32"),
        (32, 512, 512, 128, "tf32"),
        (4, 1024, 1024, 1024, "tf32"),
        (8, 512, 512, 512, "ieee"),
    ],
    TILES,
)
def batched_fp32_gemm(batch, m, n, k, precision, tile_m, tile_n, tile_k, warps, stages):
    tensors = singles(batch, m, k), singles(batch, k, n), singles(batch, m, n)
    _batched[(m // tile_m, n // tile_n, batch)](
        *tensors, m, n, k, precision, tile_m, tile_n, tile_k, num_warps=warps, num_stages=stages
    )


@triton.jit
def _experts(
    x, w, y, order, owners, tokens, n, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    expert = tl.load(owners + tl.program_id(1))
    if expert < 0:
        return
    token = tl.load(order + tl.program_id(1) * M + tl.arange(0, M))[:, None]
    column = tl.program_id(0) * N + tl.arange(0, N)[None, :]
    left = x + token * depth + tl.arange(0, K)[None, :]
    right = w + (expert.to(tl.int64) * n + column) * depth + tl.arange(0, K)[:, None]
    total = tl.zeros((M, N), tl.float32)
    for _ in range(depth // K):
        total = tl.dot(tl.load(left, token < tokens, 0.0), tl.load(right), total)
        left += K
        right += K
    tl.store(y + token * n + column, total, token < tokens)


def _routed(tokens, experts, tile):
    """Tokens in their experts' order, padded to whole tiles, and each tile's expert."""
    chosen = torch.randint(experts, (tokens,), generator=dice())
    order, owners = [], []
    for expert in range(experts):
        its = (chosen == expert).nonzero().flatten().tolist()
        order += its + [tokens] * (-len(its) % tile)
        owners += [expert] * cdiv(len(its), tile)
    owners += [-1] * (cdiv(tokens, tile) + experts - len(owners))
    return [torch.tensor(each, dtype=torch.int32).cuda() for each in (order, owners)]


@kind(
    [(32, 8, 4096, 2048), (512, 64, 1024, 2048), (4096, 8, 2048, 1024), (8192, 32, 768, 2048)],
    [*THIN_TILES[1:6], *TILES[-2:]],
)
def mixture_of_experts(tokens, experts, n, k, tile_m, tile_n, tile_k, warps, stages):
    order, owners = _routed(tokens, experts, tile_m)
    tensors = floats(tokens, k), floats(experts, n, k), floats(tokens, n), order, owners
    _experts[(n // tile_n, len(owners))](
        *tensors, tokens, n, k, tile_m, tile_n, tile_k, num_warps=warps, num_stages=stages
    )


@triton.jit
def _persistent(
    a, b, c, m, n, depth, SPLIT: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    a = tl.make_tensor_descriptor(a, [m, depth], [depth, 1], [M, K])
    b = tl.make_tensor_descriptor(b, [n, depth], [depth, 1], [N, K])
    c = tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, N])
    tiles = m // M * (n // N)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), warp_specialize=SPLIT):
        row, column = tile % (m // M) * M, tile // (m // M) * N
        total = tl.zeros((M, N), tl.float32)
        for start in range(0, depth, K):
            total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
        c.store([row, column], total.to(tl.float16))


@kind(
    [(1024, 1024, 1024), (4096, 4096, 512), (2048, 8192, 2048), (256, 4096, 4096)],
    [
        (64, 64, 64, 4, 4, False),
        (64, 128, 128, 4, 3, False),
        (128, 128, 64, 4, 2, False),
        (128, 128, 64, 4, 4, False),
        (128, 128, 64, 8, 4, False),
        (128, 256, 64, 8, 3, False),
        (128, 128, 64, 4, 4, True),
        (128, 256, 64, 4, 3, True),
    ],
)
def persistent_descriptor_gemm(m, n, k, tile_m, tile_n, tile_k, warps, stages, split):
    triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
    a, b, c = floats(m, k), floats(n, k), floats(m, n)
    _persistent[(min(132, m // tile_m * (n // tile_n)),)](
        a, b, c, m, n, k, split, tile_m, tile_n, tile_k, num_warps=warps, num_stages=stages
    )


@triton.jit
def _convolution(
    x, w, y, pixels, side, channels, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    pixel = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    column = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, 9 * channels, K):
        tap = start // channels
        down, right = tap // 3 - 1, tap % 3 - 1
        r, c = pixel // side % side + down, pixel % side + right
        inside = (pixel < pixels) & (r >= 0) & (r < side) & (c >= 0) & (c < side)
        channel = tl.multiple_of(start % channels, K) + tl.arange(0, K)[None, :]
        patch = tl.load(x + (pixel + down * side + right) * channels + channel, inside, 0.0)
        taps = tl.load(w + column * 9 * channels + start + tl.arange(0, K)[:, None])
        total = tl.dot(patch, taps, total)
    tl.store(y + pixel * channels + column, tl.maximum(total, 0), pixel < pixels)


@kind([(8, 28, 128), (32, 56, 128), (64, 14, 256), (32, 7, 512)], TILES)
def convolution(batch, side, channels, tile_m, tile_n, tile_k, warps, stages):
    pixels = batch * side * side
    tensors = floats(pixels, channels), floats(channels, 9, channels), floats(pixels, channels)
    _convolution[(cdiv(pixels, tile_m), channels // tile_n)](
        *tensors, pixels, side, channels, tile_m, tile_n, tile_k, num_warps=warps, num_stages=stages
    )
