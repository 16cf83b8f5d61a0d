"""Kinds with a dot, written without sight of the model or of its predictions."""

import torch
import triton
import triton.language as tl

from triton_kinds.corpus import dice, floats, integers, kind, shuffled, singles


def brains(*shape):
    return floats(*shape, dtype=torch.bfloat16)


@triton.jit
def banded_tile(m, n, BM: tl.constexpr, BN: tl.constexpr):
    """The program's rows and columns, going down bands of eight tiles for the cache's sake."""
    per_band = 8 * tl.cdiv(n, BN)
    top, within = tl.program_id(0) // per_band * 8, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(m, BM) - top, 8)
    return (top + within % height) * BM + tl.arange(0, BM), within // height * BN + tl.arange(0, BN)


@triton.jit
def gate_up_kernel(x, w, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = banded_tile(m, n, BM, BN)
    depth = tl.arange(0, BK)
    x += (row % m)[:, None] * k + depth[None, :]
    w += (column % n)[None, :] * k + depth[:, None]
    gate = tl.zeros((BM, BN), tl.float32)
    up = tl.zeros((BM, BN), tl.float32)
    for _ in range(k // BK):
        tile = tl.load(x)
        gate = tl.dot(tile, tl.load(w), gate)
        up = tl.dot(tile, tl.load(w + n * k), up)
        x += BK
        w += BK
    live = (row[:, None] < m) & (column[None, :] < n)
    tl.store(out + row[:, None] * n + column[None, :], gate * tl.sigmoid(gate) * up, mask=live)


@kind(
    [(32, 14336, 4096), (512, 4864, 896), (4096, 5632, 2048), (1500, 11008, 4096)],
    [
        (32, 64, 128, 4, 3),
        (64, 64, 64, 4, 4),
        (64, 128, 32, 4, 4),
        (128, 64, 64, 4, 3),
        (128, 64, 32, 8, 5),
        (128, 128, 64, 8, 3),
    ],
)
def fused_gate_up(m, n, k, bm, bn, bk, warps, stages):
    tensors = brains(m, k), brains(2, n, k), brains(m, n)
    gate_up_kernel[(triton.cdiv(m, bm) * triton.cdiv(n, bn),)](
        *tensors, m, n, k, bm, bn, bk, num_warps=warps, num_stages=stages
    )


@triton.jit
def w8a8_kernel(
    x, w, x_scales, w_scales, bias, out, m, n, k,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    row, column = banded_tile(m, n, BM, BN)
    down, across = row[:, None] < m, column[None, :] < n
    total = tl.zeros((BM, BN), tl.int32)
    for start in range(0, k, BK):
        depth = start + tl.arange(0, BK)
        a = tl.load(x + row[:, None] * k + depth[None, :], down & (depth[None, :] < k), 0)
        b = tl.load(w + column[None, :] * k + depth[:, None], across & (depth[:, None] < k), 0)
        total = tl.dot(a, b, total, out_dtype=tl.int32)
    value = total.to(tl.float32) * tl.load(x_scales + row[:, None], mask=down)
    value *= tl.load(w_scales + column[None, :], mask=across)
    value += tl.load(bias + column[None, :], mask=across)
    tl.store(out + row[:, None] * n + column[None, :], value, mask=down & across)


@kind(
    [(48, 6144, 4096), (512, 3584, 3584), (2048, 4096, 14336), (8192, 5120, 2560)],
    [
        (32, 64, 256, 4, 3),
        (64, 64, 128, 4, 4),
        (64, 128, 128, 4, 3),
        (128, 128, 64, 4, 4),
        (128, 128, 128, 8, 3),
        (128, 256, 128, 8, 3),
    ],
)
def w8a8_scaled_gemm(m, n, k, bm, bn, bk, warps, stages):
    x, w = (integers(128, rows, k, least=-127, dtype=torch.int8) for rows in (m, n))
    tensors = x, w, singles(m), singles(n), brains(n), brains(m, n)
    w8a8_kernel[(triton.cdiv(m, bm) * triton.cdiv(n, bn),)](
        *tensors, m, n, k, bm, bn, bk, num_warps=warps, num_stages=stages
    )


@triton.jit
def latent_decode_kernel(
    q, cache, table, lengths, parts, lses, heads, pages, scale, BH: tl.constexpr, BN: tl.constexpr
):
    request, split, splits = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    head = tl.program_id(0) * BH + tl.arange(0, BH)
    latent, turned = tl.arange(0, 512), 512 + tl.arange(0, 64)
    live = head < heads
    q += (request * heads + head)[:, None] * 576
    q_latent = tl.load(q + latent[None, :], mask=live[:, None], other=0.0)
    q_turned = tl.load(q + turned[None, :], mask=live[:, None], other=0.0)
    length = tl.load(lengths + request)
    share = tl.cdiv(length, splits)
    end = tl.minimum((split + 1) * share, length)
    peak = tl.full((BH,), -float("inf"), tl.float32)
    total = tl.zeros((BH,), tl.float32)
    mixed = tl.zeros((BH, 512), tl.float32)
    for start in range(split * share, end, BN):
        token = start + tl.arange(0, BN)
        seen = token < end
        page = tl.load(table + request * pages + token // 64, mask=seen, other=0)
        entry = cache + (page * 64 + token % 64)[:, None] * 576
        k_latent = tl.load(entry + latent[None, :], mask=seen[:, None], other=0.0)
        k_turned = tl.load(entry + turned[None, :], mask=seen[:, None], other=0.0)
        score = tl.dot(q_turned, tl.trans(k_turned), tl.dot(q_latent, tl.trans(k_latent)))
        score = tl.where(seen[None, :], score * scale, -float("inf"))
        higher = tl.maximum(peak, tl.max(score, 1))
        weight, fade = tl.exp(score - higher[:, None]), tl.exp(peak - higher)
        mixed = tl.dot(weight.to(tl.bfloat16), k_latent, mixed * fade[:, None])
        total = total * fade + tl.sum(weight, 1)
        peak = higher
    at = (request * heads + head) * splits + split
    tl.store(parts + at[:, None] * 512 + latent[None, :], mixed / total[:, None], live[:, None])
    tl.store(lses + at, peak + tl.log(total), mask=live)


@kind(
    [(8, 16, 2048, 16), (64, 16, 4096, 4), (16, 128, 4096, 4), (96, 32, 8192, 8)],
    [
        (16, 16, 4, 2),
        (16, 32, 4, 2),
        (16, 32, 4, 1),
        (16, 64, 8, 2),
        (32, 32, 8, 2),
        (32, 64, 8, 1),
    ],
)
def latent_attention_decode(requests, heads, longest, splits, bh, bn, warps, stages):
    pages, lengths = longest // 64, integers(longest + 1, requests, least=longest // 4)
    inputs = brains(requests, heads, 576), brains(requests * longest, 576)
    outputs = singles(requests, heads, splits, 512), singles(requests, heads, splits)
    arguments = *inputs, shuffled(requests * pages), lengths, *outputs, heads, pages, 0.07
    latent_decode_kernel[(triton.cdiv(heads, bh), requests, splits)](
        *arguments, bh, bn, num_warps=warps, num_stages=stages
    )


@triton.jit
def sliding_kernel(
    q, k, v, sinks, out, length, heads, shared, window, scale,
    DIM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    first, head, sample = tl.program_id(0) * BM, tl.program_id(1), tl.program_id(2)
    row, dim = first + tl.arange(0, BM), tl.arange(0, DIM)
    at = ((sample * length + row[:, None]) * heads + head) * DIM + dim[None, :]
    query = tl.load(q + at, mask=row[:, None] < length, other=0.0)
    source = head // (heads // shared)
    peak = tl.zeros((BM,), tl.float32) + tl.load(sinks + head)
    total = tl.full((BM,), 1.0, tl.float32)
    mixed = tl.zeros((BM, DIM), tl.float32)
    earliest = tl.maximum(first - window + 1, 0) // BN * BN
    for start in range(earliest, tl.minimum(first + BM, length), BN):
        token = start + tl.arange(0, BN)
        there = ((sample * length + token[:, None]) * shared + source) * DIM + dim[None, :]
        key = tl.load(k + there, mask=token[:, None] < length, other=0.0)
        back = row[:, None] - token[None, :]
        score = tl.dot(query, tl.trans(key)) * scale
        score = tl.where((back >= 0) & (back < window), score, -float("inf"))
        higher = tl.maximum(peak, tl.max(score, 1))
        weight, fade = tl.exp2(score - higher[:, None]), tl.exp2(peak - higher)
        value = tl.load(v + there, mask=token[:, None] < length, other=0.0)
        mixed = tl.dot(weight.to(tl.bfloat16), value, mixed * fade[:, None])
        total = total * fade + tl.sum(weight, 1)
        peak = higher
    tl.store(out + at, mixed / total[:, None], mask=row[:, None] < length)


@kind(
    [
        (1, 1000, 64, 8, 64, 128),
        (4, 4096, 64, 8, 64, 128),
        (2, 3000, 32, 16, 128, 1024),
        (1, 8192, 16, 4, 128, 4096),
    ],
    [
        (32, 32, 2, 2),
        (64, 32, 4, 3),
        (64, 64, 4, 2),
        (128, 32, 4, 3),
        (128, 64, 8, 3),
        (128, 128, 8, 2),
    ],
)
def sliding_sink_attention(batch, length, heads, shared, dim, window, bm, bn, warps, stages):
    q, out = (brains(batch, length, heads, dim) for _ in range(2))
    k, v = (brains(batch, length, shared, dim) for _ in range(2))
    arguments = q, k, v, singles(heads), out, length, heads, shared, window, 1.4427 / dim**0.5
    sliding_kernel[(triton.cdiv(length, bm), heads, batch)](
        *arguments, dim, bm, bn, num_warps=warps, num_stages=stages
    )


@triton.jit
def chunk_state_kernel(
    x, b, steps, sums, states, tokens, heads, groups, dim, size, chunk,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    first, head = tl.program_id(1) * chunk, tl.program_id(2)
    row = tl.program_id(0) // tl.cdiv(size, BN) * BM + tl.arange(0, BM)[:, None]
    column = tl.program_id(0) % tl.cdiv(size, BN) * BN + tl.arange(0, BN)[None, :]
    group = head // (heads // groups)
    last = tl.load(sums + head * tokens + first + chunk - 1)
    state = tl.zeros((BM, BN), tl.float32)
    for start in range(0, chunk, BK):
        time = first + start + tl.arange(0, BK)
        left = tl.load(x + (time[None, :] * heads + head) * dim + row, row < dim, 0.0)
        right = tl.load(b + (time[:, None] * groups + group) * size + column, column < size, 0.0)
        decay = tl.exp(tl.minimum(last - tl.load(sums + head * tokens + time), 0.0))
        decay *= tl.load(steps + head * tokens + time)
        state = tl.dot(left, (right.to(tl.float32) * decay[:, None]).to(tl.bfloat16), state)
    at = ((tl.program_id(1) * heads + head) * dim + row) * size + column
    tl.store(states + at, state, mask=(row < dim) & (column < size))


@kind(
    [
        (2048, 24, 1, 64, 128, 256),
        (8192, 64, 1, 64, 64, 128),
        (16384, 80, 1, 64, 128, 256),
        (16384, 128, 8, 64, 128, 128),
    ],
    [
        (32, 64, 32, 2, 5),
        (64, 32, 32, 2, 4),
        (64, 64, 32, 4, 4),
        (64, 64, 64, 4, 2),
        (64, 128, 32, 4, 4),
        (64, 128, 64, 8, 3),
    ],
)
def state_space_chunk_states(tokens, heads, groups, dim, size, chunk, bm, bn, bk, warps, stages):
    x, b = brains(tokens, heads, dim), brains(tokens, groups, size)
    steps, sums = singles(heads, tokens), singles(heads, tokens)
    tensors = x, b, steps, sums, singles(tokens // chunk, heads, dim, size)
    arguments = *tensors, tokens, heads, groups, dim, size, chunk, bm, bn, bk
    chunk_state_kernel[(triton.cdiv(dim, bm) * triton.cdiv(size, bn), tokens // chunk, heads)](
        *arguments, num_warps=warps, num_stages=stages
    )


@triton.jit
def expert_gradient_kernel(
    dy, x, starts, dw, n, k, BN: tl.constexpr, BK: tl.constexpr, BT: tl.constexpr
):
    expert = tl.program_id(2)
    row = tl.program_id(1) * BN + tl.arange(0, BN)
    column = tl.program_id(0) * BK + tl.arange(0, BK)
    end = tl.load(starts + expert + 1)
    total = tl.zeros((BN, BK), tl.float32)
    for start in range(tl.load(starts + expert), end, BT):
        token = start + tl.arange(0, BT)[:, None]
        grad = tl.load(dy + token * n + row[None, :], (token < end) & (row[None, :] < n), 0.0)
        seen = tl.load(x + token * k + column[None, :], (token < end) & (column[None, :] < k), 0.0)
        total = tl.dot(tl.trans(grad), seen, total)
    at = (expert * n + row[:, None]) * k + column[None, :]
    tl.store(dw + at, total, mask=(row[:, None] < n) & (column[None, :] < k))


@kind(
    [(32, 128, 512, 1024), (64, 256, 1408, 2048), (16, 2048, 768, 2048), (8, 1024, 3584, 4096)],
    [
        (64, 64, 32, 4, 4),
        (64, 128, 64, 4, 3),
        (128, 64, 32, 4, 4),
        (128, 128, 32, 4, 4),
        (128, 128, 64, 8, 3),
        (128, 256, 64, 8, 3),
    ],
)
def expert_weight_gradient(experts, usual, n, k, bn, bk, bt, warps, stages):
    counts = torch.randint(usual // 4, usual * 7 // 4, (experts,), generator=dice())
    starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)]).to(torch.int32).cuda()
    tokens = int(counts.sum())
    tensors = brains(tokens, n), brains(tokens, k), starts, brains(experts, n, k)
    expert_gradient_kernel[(triton.cdiv(k, bk), triton.cdiv(n, bn), experts)](
        *tensors, n, k, bn, bk, bt, num_warps=warps, num_stages=stages
    )


@triton.jit
def wy_kernel(
    k, v, betas, gates, inverses, w, u, heads,
    KEY: tl.constexpr, VALUE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = (tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]) * heads + tl.program_id(1)
    beta = tl.load(betas + at).to(tl.float32)
    inverse = tl.load(inverses + at * 64 + tl.arange(0, 64)[None, :])
    for start in range(0, VALUE, BLOCK):
        there = at * VALUE + start + tl.arange(0, BLOCK)[None, :]
        tl.store(u + there, tl.dot(inverse, (tl.load(v + there) * beta).to(tl.bfloat16)))
    faded = beta * tl.exp(tl.load(gates + at))
    for start in range(0, KEY, BLOCK):
        there = at * KEY + start + tl.arange(0, BLOCK)[None, :]
        tl.store(w + there, tl.dot(inverse, (tl.load(k + there) * faded).to(tl.bfloat16)))


@kind(
    [(1024, 16, 128, 128), (8192, 8, 128, 256), (8192, 32, 128, 128), (32768, 16, 256, 256)],
    [(32, 2, 2), (32, 4, 3), (64, 2, 3), (64, 4, 2), (64, 8, 4), (128, 4, 2)],
)
def delta_rule_wy_factors(tokens, heads, key, value, block, warps, stages):
    k, w = (brains(tokens, heads, key) for _ in range(2))
    v, u = (brains(tokens, heads, value) for _ in range(2))
    tensors = k, v, brains(tokens, heads), singles(tokens, heads), brains(tokens, heads, 64), w, u
    wy_kernel[(tokens // 64, heads)](
        *tensors, heads, key, value, block, num_warps=warps, num_stages=stages
    )
