"""Attention as it is served and trained: ragged, paged, backward and linear."""

import torch
import triton
import triton.language as tl
from triton import cdiv

from triton_kinds.corpus import dice, floats, kind, shuffled, singles

TILES = [
    (32, 32, 2, 2),
    (64, 32, 4, 3),
    (64, 64, 4, 1),
    (64, 64, 4, 3),
    (128, 32, 4, 2),
    (128, 64, 8, 3),
    (128, 128, 8, 2),
]


def _lengths(count, longest):
    """Many short sequences and a few long ones."""
    return (torch.rand(count, generator=dice()) ** 2 * (longest - 16)).int() + 16


@triton.jit
def _attend(scores, values, most, weight, total):
    higher = tl.maximum(most, tl.max(scores, 1))
    powers, kept = tl.exp2(scores - higher[:, None]), tl.exp2(most - higher)
    total = tl.dot(powers.to(tl.float16), values, total * kept[:, None])
    return higher, weight * kept + tl.sum(powers, 1), total


@triton.jit
def _ragged(q, k, v, out, starts, heads, WIDTH: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    first = tl.load(starts + tl.program_id(2))
    length = tl.load(starts + tl.program_id(2) + 1) - first
    if tl.program_id(0) * M >= length:
        return
    corner = (first * heads + tl.program_id(1)) * WIDTH + tl.arange(0, WIDTH)[None, :]
    row = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    query = tl.load(q + corner + row * heads * WIDTH, row < length, 0.0)
    most, weight = tl.full((M,), -1e9, tl.float32), tl.zeros((M,), tl.float32)
    total = tl.zeros((M, WIDTH), tl.float32)
    for start in range(0, tl.minimum(length, (tl.program_id(0) + 1) * M), N):
        key = start + tl.arange(0, N)
        at, inside = corner + key[:, None] * heads * WIDTH, key[:, None] < length
        scores = tl.dot(query, tl.load(k + at, inside, 0.0).T) * 0.1
        scores = tl.where(row >= key[None, :], scores, -1e9)
        most, weight, total = _attend(scores, tl.load(v + at, inside, 0.0), most, weight, total)
    tl.store(out + corner + row * heads * WIDTH, total / weight[:, None], row < length)


@kind([(4, 1024, 8, 64), (16, 2048, 16, 128), (64, 512, 12, 64), (6, 8192, 8, 128)], TILES)
def ragged_attention(count, longest, heads, width, tile_m, tile_n, warps, stages):
    lengths = _lengths(count, longest)
    starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    tensors = [floats(int(starts[-1]), heads, width) for _ in range(4)]
    _ragged[(cdiv(int(lengths.max()), tile_m), heads, count)](
        *tensors, starts.cuda(), heads, width, tile_m, tile_n, num_warps=warps, num_stages=stages
    )


@triton.jit
def _cached(pages, token, length, WIDTH: tl.constexpr):
    page = tl.load(pages + token // 16, token < length, 0)
    row = (page * 16 + token % 16) * tl.num_programs(1) + tl.program_id(1)
    return row[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def _paged_groups(q, k, v, out, pages, lengths, most_pages, WIDTH: tl.constexpr, N: tl.constexpr):
    length = tl.load(lengths + tl.program_id(0))
    member = tl.arange(0, 16)[:, None]
    row = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * 8 + member
    here = row * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = tl.load(q + here, member < 8, 0.0)
    most, weight = tl.full((16,), -1e9, tl.float32), tl.zeros((16,), tl.float32)
    total = tl.zeros((16, WIDTH), tl.float32)
    for start in range(0, length, N):
        token = start + tl.arange(0, N)
        at = _cached(pages + tl.program_id(0) * most_pages, token, length, WIDTH)
        scores = tl.dot(query, tl.load(k + at, token[:, None] < length, 0.0).T) * 0.1
        scores = tl.where(token[None, :] < length, scores, -1e9)
        values = tl.load(v + at, token[:, None] < length, 0.0)
        most, weight, total = _attend(scores, values, most, weight, total)
    tl.store(out + here, total / weight[:, None], member < 8)


@triton.jit
def _paged_heads(q, k, v, out, pages, lengths, most_pages, WIDTH: tl.constexpr, N: tl.constexpr):
    length = tl.load(lengths + tl.program_id(0))
    here = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * WIDTH + tl.arange(0, WIDTH)
    query = tl.load(q + here).to(tl.float32)
    most, weight, total = -1e9, 0.0, tl.zeros((WIDTH,), tl.float32)
    for start in range(0, length, N):
        token = start + tl.arange(0, N)
        at = _cached(pages + tl.program_id(0) * most_pages, token, length, WIDTH)
        scores = tl.sum(query[None, :] * tl.load(k + at, token[:, None] < length, 0.0), 1)
        scores = tl.where(token < length, scores * 0.1, -1e9)
        higher = tl.maximum(most, tl.max(scores))
        powers, kept = tl.exp(scores - higher), tl.exp(most - higher)
        values = tl.load(v + at, token[:, None] < length, 0.0)
        total = total * kept + tl.sum(powers[:, None] * values, 0)
        most, weight = higher, weight * kept + tl.sum(powers)
    tl.store(out + here, total / weight)


def _decode(kernel, group, count, longest, heads, width, tile, warps, stages):
    q, out = (floats(count, heads * group, width) for _ in range(2))
    k, v = (floats(count * longest, heads, width) for _ in range(2))
    tables = shuffled(count * longest // 16), _lengths(count, longest).cuda(), longest // 16
    kernel[(count, heads)](q, k, v, out, *tables, width, tile, num_warps=warps, num_stages=stages)


BATCHES = [(8, 4096, 8, 128), (64, 2048, 8, 128), (256, 512, 4, 64), (32, 1024, 32, 64)]


@kind(
    BATCHES, [(16, 2, 2), (32, 4, 1), (32, 4, 3), (64, 4, 2), (64, 8, 3), (128, 4, 2), (128, 8, 1)]
)
def paged_grouped_attention(*settings):
    _decode(_paged_groups, 8, *settings)


@kind(
    BATCHES, [(16, 1, 2), (16, 4, 2), (32, 2, 2), (64, 1, 2), (64, 4, 2), (128, 4, 2), (128, 8, 2)]
)
def paged_attention(*settings):
    _decode(_paged_heads, 1, *settings)


@triton.jit
def _attention_backward(
    q,
    k,
    v,
    grad,
    sums,
    deltas,
    dk,
    dv,
    length,
    WIDTH: tl.constexpr,
    N: tl.constexpr,
    M: tl.constexpr,
):
    first, column = tl.program_id(1) * length, tl.arange(0, WIDTH)[None, :]
    key = tl.program_id(0) * N + tl.arange(0, N)[:, None]
    here = (first + key) * WIDTH + column
    keys, values = tl.load(k + here), tl.load(v + here)
    key_grads, value_grads = tl.zeros((N, WIDTH), tl.float32), tl.zeros((N, WIDTH), tl.float32)
    for start in range(tl.program_id(0) * N, length, M):
        row = start + tl.arange(0, M)
        at = (first + row[:, None]) * WIDTH + column
        queries, grads = tl.load(q + at), tl.load(grad + at)
        powers = tl.exp2(tl.dot(keys, queries.T) * 0.1 - tl.load(sums + first + row)[None, :])
        powers = tl.where(row[None, :] >= key, powers, 0.0)
        value_grads = tl.dot(powers.to(tl.float16), grads, value_grads)
        slopes = powers * (tl.dot(values, grads.T) - tl.load(deltas + first + row)[None, :])
        key_grads = tl.dot(slopes.to(tl.float16), queries, key_grads)
    tl.store(dk + here, key_grads)
    tl.store(dv + here, value_grads)


@kind(
    [(16, 512, 64), (64, 1024, 64), (32, 2048, 128), (8, 4096, 64)], [*TILES[:-1], (64, 16, 4, 4)]
)
def attention_backward(heads, length, width, tile_n, tile_m, warps, stages):
    q, k, v, grad, dk, dv = (floats(heads, length, width) for _ in range(6))
    tensors = q, k, v, grad, singles(heads, length), singles(heads, length), dk, dv
    _attention_backward[(length // tile_n, heads)](
        *tensors, length, width, tile_n, tile_m, num_warps=warps, num_stages=stages
    )


@triton.jit
def _linear(q, k, v, out, length, WIDTH: tl.constexpr, CHUNK: tl.constexpr, PART: tl.constexpr):
    time = tl.arange(0, CHUNK)
    state = tl.zeros((WIDTH, PART), tl.float32)
    for start in range(0, length, CHUNK):
        row = (tl.program_id(1) * length + start + time[:, None]) * WIDTH
        whole = row + tl.arange(0, WIDTH)[None, :]
        part = row + tl.program_id(0) * PART + tl.arange(0, PART)[None, :]
        queries, keys, values = tl.load(q + whole), tl.load(k + whole), tl.load(v + part)
        scores = tl.where(time[:, None] >= time[None, :], tl.dot(queries, keys.T), 0.0)
        earlier = tl.dot(queries, state.to(tl.float16))
        tl.store(out + part, tl.dot(scores.to(tl.float16), values, earlier))
        state = tl.dot(keys.T, values, state * 0.9)


@kind(
    [(8, 2048, 64), (32, 2048, 128), (128, 1024, 64), (256, 512, 128)],
    [
        (16, 32, 2, 2),
        (32, 32, 4, 3),
        (32, 64, 4, 1),
        (64, 32, 4, 2),
        (64, 64, 4, 3),
        (64, 64, 8, 2),
        (128, 64, 8, 2),
    ],
)
def chunked_linear_attention(heads, length, width, chunk, part, warps, stages):
    tensors = [floats(heads, length, width) for _ in range(4)]
    grid = width // part, heads
    _linear[grid](*tensors, length, width, chunk, part, num_warps=warps, num_stages=stages)


@triton.jit
def _chunk_outputs(
    q, k, v, gates, states, out, WIDTH: tl.constexpr, K: tl.constexpr, V: tl.constexpr
):
    time = tl.arange(0, 64)
    row = tl.program_id(1) * 64 + time
    column = tl.program_id(0) * V + tl.arange(0, V)[None, :]
    total, scores = tl.zeros((64, V), tl.float32), tl.zeros((64, 64), tl.float32)
    for start in range(0, WIDTH, K):
        inner = start + tl.arange(0, K)
        queries = tl.load(q + row[:, None] * WIDTH + inner[None, :])
        state = tl.load(states + (tl.program_id(1) * WIDTH + inner[:, None]) * WIDTH + column)
        total = tl.dot(queries, state, total)
        scores = tl.dot(queries, tl.load(k + row[None, :] * WIDTH + inner[:, None]), scores)
    gate = tl.load(gates + row)
    scores = tl.where(
        time[:, None] >= time[None, :], scores * tl.exp(gate[:, None] - gate[None, :]), 0
    )
    at = row[:, None] * WIDTH + column
    tl.store(
        out + at, tl.dot(scores.to(tl.float16), tl.load(v + at), total * tl.exp(gate)[:, None])
    )


@kind(
    [(128, 64), (512, 128), (4096, 64), (2048, 128)],
    [
        (32, 32, 2, 2),
        (32, 32, 4, 3),
        (32, 64, 4, 2),
        (64, 32, 8, 2),
        (64, 64, 2, 3),
        (64, 64, 4, 3),
        (64, 64, 8, 4),
    ],
)
def gated_chunk_outputs(chunks, width, tile_k, tile_v, warps, stages):
    q, k, v, out = (floats(chunks * 64, width) for _ in range(4))
    tensors = q, k, v, singles(chunks * 64), floats(chunks, width, width), out
    _chunk_outputs[(width // tile_v, chunks)](
        *tensors, width, tile_k, tile_v, num_warps=warps, num_stages=stages
    )
