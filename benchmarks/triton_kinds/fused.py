"""Fused kernels of serving and training that have no dot."""

import torch
import triton
import triton.language as tl

from triton_kinds.corpus import dice, floats, integers, kind, shuffled, singles


def brains(*shape):
    return floats(*shape, dtype=torch.bfloat16)


@triton.jit
def merge_splits_kernel(parts, lses, out, rows, splits, DIM: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    dim = tl.arange(0, DIM)
    live = row < rows
    peak = tl.full((ROWS,), -float("inf"), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    merged = tl.zeros((ROWS, DIM), tl.float32)
    for split in range(splits):
        at = row * splits + split
        lse = tl.load(lses + at, mask=live, other=0.0)
        part = tl.load(parts + at[:, None] * DIM + dim[None, :], mask=live[:, None], other=0.0)
        higher = tl.maximum(peak, lse)
        old, new = tl.exp(peak - higher), tl.exp(lse - higher)
        merged = merged * old[:, None] + part * new[:, None]
        total = total * old + new
        peak = higher
    tl.store(out + row[:, None] * DIM + dim[None, :], merged / total[:, None], mask=live[:, None])


@kind(
    [(512, 32, 128), (4096, 8, 128), (8192, 16, 512), (131072, 2, 128)],
    [(1, 1, 2), (1, 4, 2), (2, 2, 2), (4, 4, 1), (8, 4, 3), (16, 8, 2)],
)
def merge_attention_splits(rows, splits, dim, block, warps, stages):
    parts, lses, out = singles(rows, splits, dim), singles(rows, splits), brains(rows, dim)
    merge_splits_kernel[(triton.cdiv(rows, block),)](
        parts, lses, out, rows, splits, dim, block, num_warps=warps, num_stages=stages
    )


@triton.jit
def penalties_kernel(logits, counts, prompted, settings, out, vocab, words, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    token = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = token < vocab
    repetition = 1.0 + 0.1 * tl.abs(tl.load(settings + request * 4))
    frequency = tl.load(settings + request * 4 + 1)
    presence = tl.load(settings + request * 4 + 2)
    temperature = 0.5 + tl.abs(tl.load(settings + request * 4 + 3))
    logit = tl.load(logits + request * vocab + token, mask=live).to(tl.float32)
    count = tl.load(counts + request * vocab + token, mask=live, other=0)
    word = tl.load(prompted + request * words + token // 32, mask=live, other=0)
    seen = (count > 0) | (((word >> (token % 32)) & 1) != 0)
    scale = tl.where(seen, repetition, 1.0)
    logit = tl.where(logit > 0, logit / scale, logit * scale)
    logit -= frequency * count + tl.where(count > 0, presence, 0.0)
    tl.store(out + request * vocab + token, logit / temperature, mask=live)


@kind(
    [(8, 151936), (64, 128256), (256, 50257), (192, 262144)],
    [(256, 2), (1024, 4), (1024, 8), (2048, 4), (4096, 8), (8192, 8)],
)
def sampling_penalties(requests, vocab, block, warps):
    words = triton.cdiv(vocab, 32)
    logits, out = brains(requests, vocab), singles(requests, vocab)
    counts, prompted = integers(3, requests, vocab), integers(2**31 - 1, requests, words)
    penalties_kernel[(requests, triton.cdiv(vocab, block))](
        logits, counts, prompted, singles(requests, 4), out, vocab, words, block, num_warps=warps
    )


@triton.jit
def router_kernel(
    logits, bias, weights, ids, tokens, EXPERTS: tl.constexpr, TOP: tl.constexpr, ROWS: tl.constexpr
):
    token = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    expert, slot = tl.arange(0, EXPERTS), tl.arange(0, TOP)
    live = token[:, None] < tokens
    logit = tl.load(logits + token[:, None] * EXPERTS + expert[None, :], mask=live, other=0.0)
    score = tl.sigmoid(logit.to(tl.float32))
    rank = score + tl.load(bias + expert)[None, :]
    kept = tl.zeros((ROWS, TOP), tl.float32)
    chosen = tl.zeros((ROWS, TOP), tl.int32)
    for turn in tl.static_range(TOP):
        best = tl.argmax(rank, 1)
        won = expert[None, :] == best[:, None]
        kept = tl.where(slot[None, :] == turn, tl.sum(tl.where(won, score, 0.0), 1)[:, None], kept)
        chosen = tl.where(slot[None, :] == turn, best[:, None], chosen)
        rank = tl.where(won, -float("inf"), rank)
    at = token[:, None] * TOP + slot[None, :]
    tl.store(weights + at, kept / tl.sum(kept, 1)[:, None], mask=live)
    tl.store(ids + at, chosen, mask=live)


@kind(
    [(4096, 256, 8), (16384, 128, 8), (65536, 32, 4), (32768, 512, 8)],
    [(1, 1), (2, 2), (4, 4), (8, 2), (16, 4), (32, 8)],
)
def top_k_router(tokens, experts, top, block, warps):
    logits, bias = brains(tokens, experts), singles(experts)
    weights, ids = singles(tokens, top), integers(experts, tokens, top)
    router_kernel[(triton.cdiv(tokens, block),)](
        logits, bias, weights, ids, tokens, experts, top, block, num_warps=warps
    )


@triton.jit
def combine_kernel(
    results, places, weights, shared, out, hidden, TOP: tl.constexpr, BLOCK: tl.constexpr
):
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = column < hidden
    total = tl.load(shared + token * hidden + column, mask=live).to(tl.float32)
    for slot in range(TOP):
        place = tl.load(places + token * TOP + slot).to(tl.int64)
        weight = tl.load(weights + token * TOP + slot)
        total += weight * tl.load(results + place * hidden + column, mask=live).to(tl.float32)
    tl.store(out + token * hidden + column, total, mask=live)


@kind(
    [(128, 7168, 8), (2048, 2880, 4), (8192, 4096, 2), (4096, 7168, 8)],
    [(128, 1), (256, 4), (512, 2), (1024, 4), (2048, 8), (4096, 8)],
)
def expert_combine(tokens, hidden, top, block, warps):
    results, places = brains(tokens * top, hidden), shuffled(tokens * top)
    weights, shared, out = singles(tokens, top), brains(tokens, hidden), brains(tokens, hidden)
    combine_kernel[(tokens, triton.cdiv(hidden, block))](
        results, places, weights, shared, out, hidden, top, block, num_warps=warps
    )


@triton.jit
def nf4_kernel(packed, levels, scales, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < size
    byte = tl.load(packed + at, mask=live, other=0).to(tl.int32)
    scale = tl.load(scales + at // 32, mask=live, other=0.0)
    high = tl.load(levels + (byte >> 4)) * scale
    low = tl.load(levels + (byte & 15)) * scale
    to = tl.program_id(0) * 2 * BLOCK + tl.arange(0, 2 * BLOCK)
    tl.store(out + to, tl.interleave(high, low), mask=to < 2 * size)


@kind(
    [(1024, 4096), (4096, 4096), (14336, 4096), (28672, 8192)],
    [(128, 1), (256, 4), (512, 4), (1024, 4), (2048, 8), (4096, 8)],
)
def nf4_dequantise(rows, columns, block, warps):
    size = rows * columns // 2
    packed, scales = integers(256, size, dtype=torch.uint8), singles(size // 32)
    nf4_kernel[(triton.cdiv(size, block),)](
        packed, singles(16), scales, brains(rows, columns), size, block, num_warps=warps
    )


@triton.jit
def delta_kernel(
    q, k, v, gates, betas, states, slots, out, steps, heads, DIM: tl.constexpr, BLOCK: tl.constexpr
):
    request, head = tl.program_id(1) // heads, tl.program_id(1) % heads
    key_dim = tl.arange(0, DIM)
    value_dim = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.load(slots + request).to(tl.int64)
    home = states + (slot * heads + head) * DIM * DIM + key_dim[:, None] * DIM + value_dim[None, :]
    state = tl.load(home)
    for step in range(steps):
        at = (request * steps + step) * heads + head
        query = tl.load(q + at * DIM + key_dim).to(tl.float32)
        key = tl.load(k + at * DIM + key_dim).to(tl.float32)
        value = tl.load(v + at * DIM + value_dim).to(tl.float32)
        query *= tl.rsqrt(tl.sum(query * query) + 1e-6)
        key *= tl.rsqrt(tl.sum(key * key) + 1e-6)
        state *= tl.exp(-0.1 * tl.log(1.0 + tl.exp(tl.load(gates + at))))
        change = (value - tl.sum(state * key[:, None], 0)) * tl.sigmoid(tl.load(betas + at))
        state += key[:, None] * change[None, :]
        tl.store(out + at * DIM + value_dim, tl.sum(state * query[:, None], 0))
    tl.store(home, state)


@kind(
    [(8, 1, 32, 128), (128, 1, 32, 128), (48, 4, 32, 128), (32, 16, 16, 64)],
    [(8, 1, 3), (16, 1, 3), (16, 2, 2), (32, 4, 3), (64, 4, 1), (64, 8, 2)],
)
def delta_rule_decode(requests, steps, heads, dim, block, warps, stages):
    q, k, v, out = (brains(requests, steps, heads, dim) for _ in range(4))
    gates, betas = singles(requests, steps, heads), singles(requests, steps, heads)
    tensors = q, k, v, gates, betas, singles(requests, heads, dim, dim), shuffled(requests), out
    delta_kernel[(dim // block, requests * heads)](
        *tensors, steps, heads, dim, block, num_warps=warps, num_stages=stages
    )


@triton.jit
def resize_kernel(x, out, size, side, new_side, ratio, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < size
    plane = x + at // (new_side * new_side) * side * side
    across = tl.maximum((at % new_side + 0.5) * ratio - 0.5, 0.0)
    down = tl.maximum((at // new_side % new_side + 0.5) * ratio - 0.5, 0.0)
    left, top = tl.minimum(across.to(tl.int32), side - 1), tl.minimum(down.to(tl.int32), side - 1)
    right, bottom = tl.minimum(left + 1, side - 1), tl.minimum(top + 1, side - 1)
    a = tl.load(plane + top * side + left, mask=live).to(tl.float32)
    b = tl.load(plane + top * side + right, mask=live).to(tl.float32)
    c = tl.load(plane + bottom * side + left, mask=live).to(tl.float32)
    d = tl.load(plane + bottom * side + right, mask=live).to(tl.float32)
    upper, lower = a + (b - a) * (across - left), c + (d - c) * (across - left)
    tl.store(out + at, upper + (lower - upper) * (down - top), mask=live)


@kind(
    [(96, 512, 224), (1024, 37, 74), (2048, 64, 128), (300, 128, 512)],
    [(128, 4), (256, 4), (512, 4), (512, 8), (1024, 4), (2048, 8)],
)
def bilinear_resize(planes, side, new_side, block, warps):
    x, out = floats(planes, side, side), floats(planes, new_side, new_side)
    size = planes * new_side * new_side
    resize_kernel[(triton.cdiv(size, block),)](
        x, out, size, side, new_side, side / new_side, block, num_warps=warps
    )


@triton.jit
def jagged_mean_kernel(values, offsets, out, dim, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    bag = tl.program_id(0)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start, end = tl.load(offsets + bag), tl.load(offsets + bag + 1)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(start, end, ROWS):
        row = first + tl.arange(0, ROWS)
        live = (row[:, None] < end) & (column[None, :] < dim)
        total += tl.load(values + row[:, None] * dim + column[None, :], mask=live, other=0.0)
    tl.store(out + bag * dim + column, tl.sum(total, 0) / (end - start), mask=column < dim)


@kind(
    [(64, 512, 768), (4096, 60, 128), (1024, 1000, 256), (32, 8192, 4096)],
    [(4, 128, 1), (8, 256, 4), (16, 64, 2), (32, 128, 4), (64, 32, 4), (64, 128, 8)],
)
def jagged_mean(bags, longest, dim, rows, columns, warps):
    lengths = torch.randint(1, longest + 1, (bags,), generator=dice())
    offsets = torch.tensor([0, *lengths.cumsum(0).tolist()], dtype=torch.int32)
    values, out = floats(int(offsets[-1]), dim), floats(bags, dim)
    jagged_mean_kernel[(bags, triton.cdiv(dim, columns))](
        values, offsets.cuda(), out, dim, rows, columns, num_warps=warps
    )


@triton.jit
def modulate_backward_kernel(
    dy, x, scale, dx, dscale, dshift, tokens, hidden, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    sample = tl.program_id(2)
    token = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    wide = column < hidden
    live = (token[:, None] < tokens) & wide[None, :]
    at = (sample * tokens + token[:, None]) * hidden + column[None, :]
    own = sample * hidden + column
    gradient = tl.load(dy + at, mask=live, other=0.0).to(tl.float32)
    value = tl.load(x + at, mask=live, other=0.0).to(tl.float32)
    gain = 1.0 + tl.load(scale + own, mask=wide, other=0.0).to(tl.float32)
    tl.store(dx + at, gradient * gain[None, :], mask=live)
    tl.atomic_add(dscale + own, tl.sum(gradient * value, 0), mask=wide, sem="relaxed")
    tl.atomic_add(dshift + own, tl.sum(gradient, 0), mask=wide, sem="relaxed")


@kind(
    [(16, 256, 1152), (2, 4608, 3072), (8, 1357, 1536), (1, 32760, 5120)],
    [(8, 256, 2), (16, 128, 4), (32, 64, 4), (32, 256, 8), (64, 128, 4), (128, 64, 8)],
)
def adaln_modulate_backward(samples, tokens, hidden, rows, columns, warps):
    dy, x, dx = (brains(samples, tokens, hidden) for _ in range(3))
    scale = brains(samples, hidden)
    dscale, dshift = singles(samples, hidden), singles(samples, hidden)
    modulate_backward_kernel[(triton.cdiv(hidden, columns), triton.cdiv(tokens, rows), samples)](
        dy, x, scale, dx, dscale, dshift, tokens, hidden, rows, columns, num_warps=warps
    )


@triton.jit
def sinkhorn_kernel(logits, out, count, rounds, SIDE: tl.constexpr, BLOCK: tl.constexpr):
    matrix = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None, None]
    edge = tl.arange(0, SIDE)
    at = (matrix * SIDE + edge[None, :, None]) * SIDE + edge[None, None, :]
    logit = tl.load(logits + at, mask=matrix < count, other=0.0)
    mix = tl.exp(logit - tl.max(logit, 2, keep_dims=True))
    for _ in range(rounds):
        mix /= tl.sum(mix, 2, keep_dims=True) + 1e-6
        mix /= tl.sum(mix, 1, keep_dims=True) + 1e-6
    tl.store(out + at, mix, mask=matrix < count)


@kind(
    [(16384, 4, 20), (131072, 4, 20), (32768, 8, 20), (16384, 16, 10)],
    [(1, 1), (4, 1), (8, 2), (16, 4), (32, 4), (64, 8)],
)
def sinkhorn(count, side, rounds, block, warps):
    logits, out = singles(count, side, side), singles(count, side, side)
    sinkhorn_kernel[(triton.cdiv(count, block),)](
        logits, out, count, rounds, side, block, num_warps=warps
    )


@triton.jit
def tanh(x):
    return 2.0 * tl.sigmoid(2.0 * x) - 1.0


@triton.jit
def lstm_kernel(gates, bias, cells, new_cells, out, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = column < hidden
    gate, offset = gates + row * 4 * hidden + column, bias + column
    enter = tl.load(gate, mask=live) + tl.load(offset, mask=live)
    keep = tl.load(gate + hidden, mask=live) + tl.load(offset + hidden, mask=live)
    fresh = tl.load(gate + 2 * hidden, mask=live) + tl.load(offset + 2 * hidden, mask=live)
    leave = tl.load(gate + 3 * hidden, mask=live) + tl.load(offset + 3 * hidden, mask=live)
    at = row * hidden + column
    cell = tl.sigmoid(keep) * tl.load(cells + at, mask=live) + tl.sigmoid(enter) * tanh(fresh)
    tl.store(new_cells + at, cell, mask=live)
    tl.store(out + at, tl.sigmoid(leave) * tanh(cell), mask=live)


@kind(
    [(512, 1024), (4096, 640), (2048, 1500), (16384, 2048)],
    [(128, 1), (128, 4), (256, 2), (512, 4), (1024, 4), (2048, 8)],
)
def lstm_cell(batch, hidden, block, warps):
    gates, bias, out = floats(batch, 4 * hidden), singles(4 * hidden), floats(batch, hidden)
    cells, new_cells = singles(batch, hidden), singles(batch, hidden)
    lstm_kernel[(batch, triton.cdiv(hidden, block))](
        gates, bias, cells, new_cells, out, hidden, block, num_warps=warps
    )
