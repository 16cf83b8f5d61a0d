"""Dots with other work fused into them."""

import torch
import triton
import triton.language as tl

from triton_kinds.corpus import dice, floats, integers, kind, singles


@triton.jit
def lora_expand_kernel(
    x,
    adapters,
    base,
    out,
    offsets,
    ids,
    hidden,
    RANK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    request = tl.program_id(2)
    first = tl.load(offsets + request) + tl.program_id(1) * BM
    end = tl.load(offsets + request + 1)
    if first >= end:
        return
    row, column = first + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
    rank = tl.arange(0, RANK)
    adapter = adapters + tl.load(ids + request) * hidden * RANK
    tall, wide = row[:, None] < end, column[None, :] < hidden
    low = tl.load(x + row[:, None] * RANK + rank[None, :], mask=tall, other=0.0)
    up = tl.load(adapter + column[None, :] * RANK + rank[:, None], mask=wide, other=0.0)
    at = row[:, None] * hidden + column[None, :]
    result = tl.dot(low.to(up.dtype), up) + tl.load(base + at, mask=tall & wide)
    tl.store(out + at, result, mask=tall & wide)


@kind(
    [(32, 16, 4096, 16), (8, 1024, 4096, 32), (16, 512, 14336, 16), (16, 2048, 8192, 64)],
    [(16, 128, 4), (16, 256, 4), (32, 64, 2), (64, 64, 4), (64, 128, 4), (128, 128, 8)],
)
def lora_expand(requests, longest, hidden, rank, bm, bn, warps):
    lengths = torch.randint(1, longest + 1, (requests,), generator=dice())
    offsets = torch.tensor([0, *lengths.cumsum(0).tolist()], dtype=torch.int32)
    tokens = int(offsets[-1])
    x, adapters, ids = singles(tokens, rank), floats(8, hidden, rank), integers(8, requests)
    base, out = floats(tokens, hidden), floats(tokens, hidden)
    lora_expand_kernel[(triton.cdiv(hidden, bn), triton.cdiv(longest, bm), requests)](
        x, adapters, base, out, offsets.cuda(), ids, hidden, rank, bm, bn, num_warps=warps
    )


@triton.jit
def logsumexp_kernel(
    x, w, out, tokens, vocab, hidden, span, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    start = tl.program_id(1) * span
    peak = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    for first in range(start, tl.minimum(start + span, vocab), BN):
        column = first + tl.arange(0, BN)
        known = column[None, :] < vocab
        left = x + row[:, None] * hidden + tl.arange(0, BK)[None, :]
        right = w + column[None, :] * hidden + tl.arange(0, BK)[:, None]
        logits = tl.zeros((BM, BN), tl.float32)
        for _ in range(hidden // BK):
            a = tl.load(left, mask=row[:, None] < tokens, other=0.0)
            logits = tl.dot(a, tl.load(right, mask=known, other=0.0), logits)
            left += BK
            right += BK
        logits = tl.where(known, logits, -float("inf"))
        higher = tl.maximum(peak, tl.max(logits, 1))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        peak = higher
    tl.store(out + tl.program_id(1) * tokens + row, peak + tl.log(total), mask=row < tokens)


@kind(
    [(256, 32000, 2048), (2048, 50257, 768), (512, 151936, 896), (1024, 32000, 4096)],
    [
        (64, 64, 64, 4, 4),
        (64, 128, 32, 4, 4),
        (128, 64, 64, 4, 3),
        (128, 128, 32, 4, 4),
        (128, 128, 64, 8, 3),
        (128, 256, 64, 8, 3),
    ],
)
def linear_logsumexp(tokens, vocab, hidden, bm, bn, bk, warps, stages):
    span = 1024
    splits = triton.cdiv(vocab, span)
    x, w = floats(tokens, hidden, dtype=torch.bfloat16), floats(vocab, hidden, dtype=torch.bfloat16)
    out = singles(splits, tokens)
    logsumexp_kernel[(triton.cdiv(tokens, bm), splits)](
        x, w, out, tokens, vocab, hidden, span, bm, bn, bk, num_warps=warps, num_stages=stages
    )


@triton.jit
def gram_kernel(x, out, rows, depth, BLOCK: tl.constexpr, BK: tl.constexpr):
    down, across = tl.program_id(1), tl.program_id(0)
    if across > down:
        return
    x += tl.program_id(2) * rows * depth
    out += tl.program_id(2) * rows * rows
    row, column = down * BLOCK + tl.arange(0, BLOCK), across * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, depth, BK):
        k = (first + tl.arange(0, BK))[None, :]
        a = tl.load(x + (row % rows)[:, None] * depth + k, mask=k < depth, other=0.0)
        b = tl.load(x + (column % rows)[:, None] * depth + k, mask=k < depth, other=0.0)
        total = tl.dot(a, tl.trans(b), total)
    tile = total.to(out.dtype.element_ty)
    live = (row[:, None] < rows) & (column[None, :] < rows)
    tl.store(out + row[:, None] * rows + column[None, :], tile, mask=live)
    if across < down:
        mirrored = (column[:, None] < rows) & (row[None, :] < rows)
        tl.store(out + column[:, None] * rows + row[None, :], tl.trans(tile), mask=mirrored)


@kind(
    [(4, 768, 3072), (1, 2048, 8192), (32, 1408, 2048), (1, 4096, 11008)],
    [
        (64, 32, 4, 4),
        (64, 64, 4, 3),
        (64, 128, 4, 3),
        (128, 32, 4, 4),
        (128, 64, 4, 3),
        (128, 64, 8, 4),
    ],
)
def muon_gram(batch, rows, depth, block, bk, warps, stages):
    x = floats(batch, rows, depth, dtype=torch.bfloat16)
    out = floats(batch, rows, rows, dtype=torch.bfloat16)
    tiles = triton.cdiv(rows, block)
    gram_kernel[(tiles, tiles, batch)](
        x, out, rows, depth, block, bk, num_warps=warps, num_stages=stages
    )


@triton.jit
def block_sparse_kernel(blocks, offsets, places, x, out, n, SIDE: tl.constexpr, BN: tl.constexpr):
    band = tl.program_id(0)
    edge = tl.arange(0, SIDE)
    column = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((SIDE, BN), tl.float32)
    for entry in range(tl.load(offsets + band), tl.load(offsets + band + 1)):
        a = tl.load(blocks + (entry * SIDE + edge[:, None]) * SIDE + edge[None, :])
        row = tl.load(places + entry) * SIDE + edge[:, None]
        total = tl.dot(a, tl.load(x + row * n + column, mask=column < n, other=0.0), total)
    tl.store(out + (band * SIDE + edge[:, None]) * n + column, total, mask=column < n)


@kind(
    [
        (4096, 4096, 512, 32, 20),
        (3072, 768, 16384, 64, 30),
        (8192, 8192, 4096, 64, 10),
        (4096, 11008, 2048, 16, 10),
    ],
    [(32, 2, 3), (64, 4, 2), (64, 4, 4), (128, 4, 3), (128, 8, 4), (256, 8, 3)],
)
def block_sparse_matmul(m, k, n, side, percent, bn, warps, stages):
    kept = torch.randint(100, (m // side, k // side), generator=dice()) < percent
    offsets = torch.tensor([0, *kept.sum(1).cumsum(0).tolist()], dtype=torch.int32).cuda()
    places = kept.nonzero()[:, 1].to(torch.int32).contiguous().cuda()
    blocks, x, out = floats(len(places), side, side), floats(k, n), floats(m, n)
    block_sparse_kernel[(m // side, triton.cdiv(n, bn))](
        blocks, offsets, places, x, out, n, side, bn, num_warps=warps, num_stages=stages
    )


@triton.jit
def window_kernel(
    qkv, bias, out, area, heads, scale, DIM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    window, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    row, dim = tl.program_id(1) * BM + tl.arange(0, BM), tl.arange(0, DIM)
    width = heads * DIM
    own = qkv + window * area * 3 * width + head * DIM
    tall = row[:, None] < area
    q = tl.load(own + row[:, None] * 3 * width + dim[None, :], mask=tall, other=0.0)
    peak = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    mixed = tl.zeros((BM, DIM), tl.float32)
    for first in range(0, area, BN):
        key = first + tl.arange(0, BN)
        pair = own + key[:, None] * 3 * width + dim[None, :]
        k = tl.load(pair + width, mask=key[:, None] < area, other=0.0)
        v = tl.load(pair + 2 * width, mask=key[:, None] < area, other=0.0)
        wide = key[None, :] < area
        at = (head * area + row[:, None]) * area + key[None, :]
        scores = tl.dot(q, tl.trans(k)) * scale + tl.load(bias + at, mask=tall & wide, other=0.0)
        scores = tl.where(wide, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, old = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mixed = tl.dot(shares.to(v.dtype), v, mixed * old[:, None])
        total = total * old + tl.sum(shares, 1)
        peak = higher
    to = out + (window * area + row[:, None]) * width + head * DIM + dim[None, :]
    tl.store(to, mixed / total[:, None], mask=tall)


@kind(
    [(4096, 49, 3, 32), (128, 144, 16, 32), (100, 196, 12, 64), (512, 256, 8, 32)],
    [
        (16, 32, 1, 2),
        (32, 32, 2, 2),
        (64, 32, 4, 3),
        (64, 64, 4, 1),
        (64, 64, 4, 3),
        (128, 64, 8, 2),
    ],
)
def biased_window_attention(windows, area, heads, dim, bm, bn, warps, stages):
    qkv, bias = floats(windows, area, 3, heads, dim), floats(heads, area, area)
    out = floats(windows, area, heads, dim)
    window_kernel[(windows * heads, triton.cdiv(area, bm))](
        qkv, bias, out, area, heads, dim**-0.5, dim, bm, bn, num_warps=warps, num_stages=stages
    )
