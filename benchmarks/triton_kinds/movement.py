"""Kernels that move data about: transposes, gathers, scatters and atomics."""

import torch
import triton
import triton.language as tl
from triton import cdiv

from triton_kinds.corpus import floats, integers, kind, shuffled, singles

BLOCKS = [(128, 4), (256, 2), (512, 4), (1024, 4), (2048, 8), (4096, 4)]


@triton.jit
def _transpose(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    tl.store(out + column * rows + row, tl.load(x + row * columns + column, inside), inside)


@kind(
    [(1024, 1024), (4096, 4096), (3001, 5003), (65536, 256)],
    [
        (8, 8, 1),
        (16, 16, 4),
        (32, 32, 4),
        (64, 64, 4),
        (128, 128, 8),
        (4, 256, 4),
        (256, 4, 4),
        (128, 32, 2),
    ],
)
def transpose(rows, columns, tile_rows, tile_columns, warps):
    tensors = floats(rows, columns), floats(columns, rows)
    grid = cdiv(rows, tile_rows), cdiv(columns, tile_columns)
    _transpose[grid](*tensors, rows, columns, tile_rows, tile_columns, num_warps=warps)


@triton.jit
def _permute(x, out, n, first, second, inner, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rest = at // inner
    plane, i, j = rest // (first * second), rest % first, rest // first % second
    source = ((plane * first + i) * second + j) * inner + at % inner
    tl.store(out + at, tl.load(x + source, at < n), at < n)


@kind([(8, 1024, 16, 64), (32, 64, 3136, 1), (4, 2048, 32, 128), (16, 196, 96, 6)], BLOCKS)
def permute(batch, first, second, inner, block, warps):
    n = batch * first * second * inner
    arguments = floats(n), floats(n), n, first, second, inner, block
    _permute[(cdiv(n, block),)](*arguments, num_warps=warps)


@triton.jit
def _rotary(
    x,
    cosines,
    sines,
    positions,
    heads,
    HALF: tl.constexpr,
    PAIRED: tl.constexpr,
    HEADS: tl.constexpr,
):
    token, pair = tl.program_id(0), tl.arange(0, HALF)
    angle = tl.load(positions + token) * HALF + pair
    cos, sin = tl.load(cosines + angle)[None, :], tl.load(sines + angle)[None, :]
    x += (token * heads + tl.program_id(1) * HEADS + tl.arange(0, HEADS))[:, None] * 2 * HALF
    if PAIRED:
        first, second = x + 2 * pair[None, :], x + 2 * pair[None, :] + 1
    else:
        first, second = x + pair[None, :], x + HALF + pair[None, :]
    a, b = tl.load(first), tl.load(second)
    tl.store(first, a * cos - b * sin)
    tl.store(second, b * cos + a * sin)


@kind(
    [
        (*shape, paired)
        for shape in ((128, 32, 64), (4096, 32, 64), (16384, 16, 32))
        for paired in (0, 1)
    ],
    [(1, 1), (1, 4), (4, 2), (8, 4), (16, 1), (16, 4), (16, 8)],
)
def rotary(tokens, heads, half, paired, tile_heads, warps):
    tables = singles(4096, half), singles(4096, half), integers(4096, tokens)
    arguments = floats(tokens, heads, 2 * half), *tables, heads, half, paired, tile_heads
    _rotary[(tokens, heads // tile_heads)](*arguments, num_warps=warps)


@triton.jit
def _embedding(table, ids, out, width, TOKENS: tl.constexpr, COLUMNS: tl.constexpr):
    token = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    rows = tl.load(table + tl.load(ids + token)[:, None] * width + column)
    tl.store(out + token[:, None] * width + column, rows)


LOOKUPS = [(1, 128, 1), (1, 256, 4), (8, 128, 4), (16, 256, 4), (64, 32, 4), (128, 128, 8)]


@kind([(32000, 4096, 512), (32000, 4096, 8192), (256, 1024, 32768), (500000, 256, 65536)], LOOKUPS)
def embedding(words, width, count, tokens, columns, warps):
    tensors = floats(words, width), integers(words, count), floats(count, width)
    grid = count // tokens, width // columns
    _embedding[grid](*tensors, width, tokens, columns, num_warps=warps)


@triton.jit
def _embedding_backward(table, ids, grad, width, TOKENS: tl.constexpr, COLUMNS: tl.constexpr):
    token = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    rows = tl.load(grad + token[:, None] * width + column).to(tl.float32)
    tl.atomic_add(table + tl.load(ids + token)[:, None] * width + column, rows)


@kind([(32000, 1024, 4096), (2, 768, 8192), (512, 768, 16384), (200000, 256, 32768)], LOOKUPS)
def embedding_backward(words, width, count, tokens, columns, warps):
    tensors = singles(words, width), integers(words, count), floats(count, width)
    grid = count // tokens, width // columns
    _embedding_backward[grid](*tensors, width, tokens, columns, num_warps=warps)


@triton.jit
def _cache_write(keys, cache, slots, heads, WIDTH: tl.constexpr, HEADS: tl.constexpr):
    slot = tl.load(slots + tl.program_id(0))
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    key = tl.load(keys + (tl.program_id(0) * heads + head) * WIDTH + column)
    # Pages of 16 tokens, with eight columns of each token side by side.
    inside = column // 8 * 128 + slot % 16 * 8 + column % 8
    tl.store(cache + (slot // 16 * heads + head) * 16 * WIDTH + inside, key)


@kind(
    [(256, 8, 128), (4096, 8, 128), (8192, 32, 64), (16384, 8, 128)],
    [(1, 1), (1, 4), (4, 2), (8, 1), (8, 4)],
)
def cache_write(tokens, heads, width, tile_heads, warps):
    tensors = floats(tokens, heads, width), floats(tokens, heads, width), shuffled(tokens)
    _cache_write[(tokens, heads // tile_heads)](*tensors, heads, width, tile_heads, num_warps=warps)


@triton.jit
def _gather(x, places, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + tl.load(places + at)))


@kind([(2**22, 2**8), (2**22, 2**14), (2**22, 2**20), (2**22, 2**26), (2**18, 2**24)], BLOCKS)
def gather(n, among, block, warps):
    _gather[(n // block,)](singles(among), integers(among, n), singles(n), block, num_warps=warps)


@triton.jit
def _histogram(ids, counts, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + tl.load(ids + at), 1, sem="relaxed")


@kind(
    [(2**18, 1), (2**20, 16), (2**20, 256), (2**22, 4096), (2**22, 2**18), (2**21, 2**24)], BLOCKS
)
def histogram(n, bins, block, warps):
    counts = torch.zeros(bins, dtype=torch.int32, device="cuda")
    _histogram[(n // block,)](integers(bins, n), counts, block, num_warps=warps)


@triton.jit
def _scatter_add(x, ids, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + tl.load(ids + at), tl.load(x + at))


@kind([(2**16, 1), (2**18, 64), (2**20, 2048), (2**20, 2**16), (2**21, 2**22)], BLOCKS)
def scatter_add(n, bins, block, warps):
    tensors = singles(n), integers(bins, n), singles(bins)
    _scatter_add[(n // block,)](*tensors, block, num_warps=warps)


@triton.jit
def _squared_norm(x, total, BLOCK: tl.constexpr):
    v = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)).to(tl.float32)
    tl.atomic_add(total, tl.sum(v * v))


@kind([(2**18,), (2**22,), (2**24,), (2**26,)], [*BLOCKS, (16384, 8)])
def squared_norm(n, block, warps):
    _squared_norm[(n // block,)](floats(n), singles(1), block, num_warps=warps)


@triton.jit
def _bias_backward(grad, out, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    tile = tl.load(grad + row * columns + column[None, :]).to(tl.float32)
    tl.atomic_add(out + column, tl.sum(tile, 0), sem="relaxed")


@kind([(1024, 1024), (32768, 256), (8192, 4096)], [*LOOKUPS, (4, 256, 2), (32, 64, 2)])
def bias_backward(rows, columns, tile_rows, tile_columns, warps):
    arguments = floats(rows, columns), singles(columns), columns, tile_rows, tile_columns
    _bias_backward[(columns // tile_columns, rows // tile_rows)](*arguments, num_warps=warps)
