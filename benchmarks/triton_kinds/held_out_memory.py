"""Kinds without a dot, written without sight of the model or of its predictions."""

import torch
import triton
import triton.language as tl

from triton_kinds.corpus import dice, floats, integers, kind, shuffled, singles


def brains(*shape):
    return floats(*shape, dtype=torch.bfloat16)


@triton.jit
def qk_norm_kernel(
    qkv, gains, angles, positions, out, queries, keys, HALF: tl.constexpr, HEADS: tl.constexpr
):
    token = tl.program_id(0)
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    dim = tl.arange(0, HALF)[None, :]
    live = head < queries + keys
    source = qkv + (token * (queries + 2 * keys) + head) * 2 * HALF + dim
    first = tl.load(source, mask=live, other=0.0).to(tl.float32)
    second = tl.load(source + HALF, mask=live, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(first * first + second * second, 1) / (2 * HALF) + 1e-6)[:, None]
    gain = gains + tl.where(head < queries, 0, 2 * HALF) + dim
    first *= scale * tl.load(gain)
    second *= scale * tl.load(gain + HALF)
    angle = angles + tl.load(positions + token) * 2 * HALF + dim
    cos, sin = tl.load(angle), tl.load(angle + HALF)
    target = out + (token * (queries + keys) + head) * 2 * HALF + dim
    tl.store(target, first * cos - second * sin, mask=live)
    tl.store(target + HALF, second * cos + first * sin, mask=live)


@kind(
    [(512, 32, 8, 128), (4096, 64, 4, 128), (8192, 8, 4, 256), (16384, 40, 8, 128)],
    [(1, 1), (4, 1), (4, 4), (8, 2), (16, 4), (32, 8)],
)
def qk_norm_rotary(tokens, queries, keys, dim, heads, warps):
    qkv, out = brains(tokens, queries + 2 * keys, dim), brains(tokens, queries + keys, dim)
    tensors = qkv, brains(2, dim), singles(8192, dim), integers(8192, tokens), out
    qk_norm_kernel[(tokens, triton.cdiv(queries + keys, heads))](
        *tensors, queries, keys, dim // 2, heads, num_warps=warps
    )


@triton.jit
def gated_norm_kernel(
    x, z, gain, out, inverses, rows, width, group, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    within = tl.arange(0, BLOCK)
    column = tl.program_id(1) * group + within
    live = (row[:, None] < rows) & (within[None, :] < group)
    at = row[:, None] * width + column[None, :]
    gate = tl.load(z + at, mask=live, other=0.0).to(tl.float32)
    value = tl.load(x + at, mask=live, other=0.0).to(tl.float32) * gate * tl.sigmoid(gate)
    inverse = 1.0 / tl.sqrt(tl.sum(value * value, 1) / group + 1e-5)
    tl.store(inverses + tl.program_id(1) * rows + row, inverse, mask=row < rows)
    weight = tl.load(gain + column, mask=within < group, other=0.0).to(tl.float32)
    tl.store(out + at, value * inverse[:, None] * weight[None, :], mask=live)


@kind(
    [(256, 8192, 1024), (4096, 1536, 1536), (8192, 4096, 128), (16384, 5120, 640)],
    [(1, 1), (1, 4), (2, 2), (2, 8), (4, 4), (8, 8)],
)
def gated_rms_norm(rows, width, group, block, warps):
    x, z, out = (brains(rows, width) for _ in range(3))
    tensors = x, z, brains(width), out, singles(width // group, rows)
    gated_norm_kernel[(triton.cdiv(rows, block), width // group)](
        *tensors, rows, width, group, block, triton.next_power_of_2(group), num_warps=warps
    )


@triton.jit
def conv_step_kernel(x, taps, bias, states, slots, out, width, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = channel < width
    slot = tl.load(slots + request).to(tl.int64)
    if slot < 0:  # a request that only pads the batch
        return
    state = states + slot * 3 * width + channel
    oldest = tl.load(state, mask=live)
    older = tl.load(state + width, mask=live)
    old = tl.load(state + 2 * width, mask=live)
    new = tl.load(x + request * width + channel, mask=live)
    total = tl.load(bias + channel, mask=live).to(tl.float32)
    total += oldest.to(tl.float32) * tl.load(taps + channel * 4, mask=live)
    total += older.to(tl.float32) * tl.load(taps + channel * 4 + 1, mask=live)
    total += old.to(tl.float32) * tl.load(taps + channel * 4 + 2, mask=live)
    total += new.to(tl.float32) * tl.load(taps + channel * 4 + 3, mask=live)
    tl.store(state, older, mask=live)
    tl.store(state + width, old, mask=live)
    tl.store(state + 2 * width, new, mask=live)
    tl.store(out + request * width + channel, total * tl.sigmoid(total), mask=live)


@kind(
    [(128, 8192), (256, 5376), (512, 10240), (1024, 18432)],
    [(128, 1), (256, 2), (256, 4), (512, 4), (1024, 4), (2048, 8)],
)
def conv_state_update(requests, width, block, warps):
    x, out, states = brains(requests, width), brains(requests, width), brains(requests, 3, width)
    conv_step_kernel[(requests, triton.cdiv(width, block))](
        x, brains(width, 4), brains(width), states, shuffled(requests), out, width, block,
        num_warps=warps,
    )  # fmt: skip


@triton.jit
def mxfp4_kernel(x, packed, scales, rows, width, ROWS: tl.constexpr, GROUPS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * GROUPS * 32 + tl.arange(0, GROUPS * 32)[None, :]
    value = tl.load(x + row * width + column, mask=(row < rows) & (column < width), other=0.0)
    value = tl.reshape(value.to(tl.float32), (ROWS, GROUPS, 32))
    peak = tl.max(tl.abs(value), 2)
    exponent = tl.maximum((peak.to(tl.int32, bitcast=True) >> 23) - 2, 1)
    size = tl.abs(value) * ((254 - exponent) << 23).to(tl.float32, bitcast=True)[:, :, None]
    steps = tl.where(size < 2.0, size * 2.0, tl.where(size < 4.0, size + 2.0, size * 0.5 + 4.0))
    code = tl.minimum((steps + 0.5).to(tl.int32), 7) | tl.where(value < 0, 8, 0)
    low, high = tl.split(tl.reshape(code, (ROWS, GROUPS * 16, 2)))
    pair = tl.program_id(1) * GROUPS * 16 + tl.arange(0, GROUPS * 16)[None, :]
    byte = (low | (high << 4)).to(tl.uint8)
    tl.store(packed + row * (width // 2) + pair, byte, mask=(row < rows) & (pair < width // 2))
    group = tl.program_id(1) * GROUPS + tl.arange(0, GROUPS)[None, :]
    live = (row < rows) & (group < width // 32)
    tl.store(scales + row * (width // 32) + group, exponent.to(tl.uint8), mask=live)


@kind(
    [(1024, 2880), (4096, 4096), (8192, 7168), (16384, 14336)],
    [(1, 32, 4), (8, 8, 2), (16, 4, 4), (32, 4, 4), (64, 2, 4), (64, 8, 8)],
)
def mxfp4_quantise(rows, width, block, groups, warps):
    packed = torch.empty(rows, width // 2, device="cuda", dtype=torch.uint8)
    scales = torch.empty(rows, width // 32, device="cuda", dtype=torch.uint8)
    mxfp4_kernel[(triton.cdiv(rows, block), triton.cdiv(width, groups * 32))](
        brains(rows, width), packed, scales, rows, width, block, groups, num_warps=warps
    )


@triton.jit
def expert_swiglu_kernel(x, counts, out, scales, capacity, width, STAGES: tl.constexpr):
    group, expert = tl.program_id(0), tl.program_id(2)
    column = group * 128 + tl.arange(0, 128)
    count = tl.load(counts + expert)
    for token in tl.range(tl.program_id(1), count, tl.num_programs(1), num_stages=STAGES):
        row = expert.to(tl.int64) * capacity + token
        gate = tl.load(x + row * 2 * width + column).to(tl.float32)
        up = tl.load(x + row * 2 * width + width + column).to(tl.float32)
        value = up * gate / (1.0 + tl.exp(-gate))
        scale = tl.maximum(tl.max(tl.abs(value)), 1e-10) / 448.0
        tl.store(out + row * width + column, tl.clamp(value / scale, -448.0, 448.0))
        tl.store(scales + row * (width // 128) + group, scale)


@kind(
    [(8, 256, 2048), (16, 1024, 768), (32, 1024, 2048), (48, 2048, 1536)],
    [(8, 1, 3), (16, 1, 1), (32, 1, 4), (32, 4, 2), (64, 1, 2), (64, 2, 4)],
)
def masked_swiglu_quantise(experts, capacity, width, workers, warps, stages):
    x, counts = brains(experts, capacity, 2 * width), integers(capacity + 1, experts)
    out = floats(experts, capacity, width, dtype=torch.float8_e4m3fn)
    scales = singles(experts, capacity, width // 128)
    expert_swiglu_kernel[(width // 128, workers, experts)](
        x, counts, out, scales, capacity, width, stages, num_warps=warps
    )


@triton.jit
def policy_backward_kernel(
    logits, chosen, lses, old, advantages, kept, grad, vocab, inverse_heat, BLOCK: tl.constexpr
):
    token = tl.program_id(0).to(tl.int64)
    logits += token * vocab
    grad += token * vocab
    if tl.load(kept + token) == 0:
        for start in range(0, vocab, BLOCK):
            word = start + tl.arange(0, BLOCK)
            tl.store(grad + word, 0.0, mask=word < vocab)
    else:
        target, lse = tl.load(chosen + token), 12.0 + tl.load(lses + token)
        log_chance = tl.load(logits + target).to(tl.float32) * inverse_heat - lse
        ratio = tl.exp(log_chance + 12.0 - tl.load(old + token))
        advantage = tl.load(advantages + token)
        clipped = tl.clamp(ratio, 0.8, 1.2) * advantage < ratio * advantage
        slope = tl.where(clipped, 0.0, -ratio * advantage) * inverse_heat
        for start in range(0, vocab, BLOCK):
            word = start + tl.arange(0, BLOCK)
            logit = tl.load(logits + word, mask=word < vocab, other=0.0).to(tl.float32)
            chance = tl.exp(logit * inverse_heat - lse)
            change = tl.where(word == target, 1.0 - chance, -chance) * slope
            tl.store(grad + word, change, mask=word < vocab)


@kind(
    [(256, 32000), (1024, 50257), (512, 151936), (2048, 128256)],
    [(1024, 4), (2048, 4), (2048, 16), (4096, 8), (8192, 16), (16384, 32)],
)
def grpo_loss_backward(tokens, vocab, block, warps):
    logits, grad = brains(tokens, vocab), brains(tokens, vocab)
    chosen = integers(vocab, tokens, dtype=torch.int64)
    per_token = [singles(tokens) for _ in range(3)]
    policy_backward_kernel[(tokens,)](
        logits, chosen, *per_token, integers(5, tokens), grad, vocab, 1.1, block, num_warps=warps
    )


@triton.jit
def softmax_backward_kernel(
    chances, dy, dx, rows, width, scale, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)[None, :]
    live, at = (row < rows) & (column < width), row * width + column
    chance = tl.load(chances + at, mask=live, other=0.0).to(tl.float32)
    product = chance * tl.load(dy + at, mask=live, other=0.0).to(tl.float32)
    tl.store(dx + at, (product - chance * tl.sum(product, 1)[:, None]) * scale, mask=live)


@kind(
    [(24576, 128), (75648, 197), (49152, 512), (65536, 2048)],
    [(1, 1), (1, 4), (2, 2), (4, 4), (8, 4), (8, 8)],
)
def softmax_backward(rows, width, block, warps):
    tensors = [floats(rows, width) for _ in range(3)]
    softmax_backward_kernel[(triton.cdiv(rows, block),)](
        *tensors, rows, width, 0.125, block, triton.next_power_of_2(width), num_warps=warps
    )


@triton.jit
def gumbel_kernel(logits, seeds, heats, peaks, winners, vocab, BLOCK: tl.constexpr):
    request, part = tl.program_id(0), tl.program_id(1)
    word = part * BLOCK + tl.arange(0, BLOCK)
    live = word < vocab
    logit = tl.load(logits + request * vocab + word, mask=live, other=-float("inf"))
    uniform = tl.maximum(tl.rand(tl.load(seeds + request), word), 1e-20)
    score = logit / (0.5 + tl.abs(tl.load(heats + request))) - tl.log(-tl.log(uniform))
    peak, winner = tl.max(score, 0, return_indices=True)
    at = request * tl.num_programs(1) + part
    tl.store(peaks + at, peak)
    tl.store(winners + at, part * BLOCK + winner)


@kind(
    [(8, 128256), (128, 32000), (96, 201088), (512, 151936)],
    [(512, 2), (1024, 4), (1024, 8), (2048, 4), (4096, 8), (8192, 16)],
)
def gumbel_sample(requests, vocab, block, warps):
    parts = triton.cdiv(vocab, block)
    inputs = singles(requests, vocab), integers(2**31 - 1, requests), singles(requests)
    gumbel_kernel[(requests, parts)](
        *inputs, singles(requests, parts), integers(1, requests, parts), vocab, block,
        num_warps=warps,
    )  # fmt: skip


@triton.jit
def gather_pages_kernel(
    cache, table, starts, scale, out, pages, width, TOKENS: tl.constexpr, BLOCK: tl.constexpr
):
    request = tl.program_id(1)
    start = tl.load(starts + request)
    length = tl.load(starts + request + 1) - start
    if tl.program_id(0) * TOKENS >= length:
        return
    token = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    page = tl.load(table + request * pages + token // 16, mask=token < length, other=0)
    source = cache + (page.to(tl.int64) * 16 + token % 16)[:, None] * width
    target = out + (start + token).to(tl.int64)[:, None] * width
    factor = tl.load(scale)
    for first in range(0, width, BLOCK):
        column = first + tl.arange(0, BLOCK)[None, :]
        live = (token[:, None] < length) & (column < width)
        value = tl.load(source + column, mask=live, other=0.0).to(tl.float32)
        tl.store(target + column, value * factor, mask=live)


@kind(
    [(8, 2048, 576), (64, 1024, 256), (16, 8192, 1024), (32, 16384, 576)],
    [(4, 256, 2), (8, 512, 4), (16, 64, 2), (16, 256, 4), (32, 128, 4), (64, 128, 8)],
)
def paged_cache_dequantise(requests, longest, width, tokens, block, warps):
    lengths = torch.randint(longest // 8, longest + 1, (requests,), generator=dice())
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).to(torch.int32).cuda()
    pages = longest // 16
    cache = floats(requests * pages, 16, width, dtype=torch.float8_e4m3fn)
    out = brains(int(lengths.sum()), width)
    tensors = cache, shuffled(requests * pages), starts, singles(1), out
    gather_pages_kernel[(triton.cdiv(longest, tokens), requests)](
        *tensors, pages, width, tokens, block, num_warps=warps
    )


@triton.jit
def cast_both_ways_kernel(
    x, scale, out, turned, amax, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    live = (row < rows) & (column < width)
    value = tl.load(x + row * width + column, mask=live, other=0.0).to(tl.float32)
    narrow = tl.clamp(value * tl.load(scale), -448.0, 448.0).to(tl.float8e4nv)
    tl.store(out + row * width + column, narrow, mask=live)
    tl.store(turned + column * rows + row, narrow, mask=live)
    tl.atomic_max(amax, tl.max(tl.abs(value)), sem="relaxed")


@kind(
    [(2048, 1024), (4096, 4096), (8192, 5120), (16384, 14336)],
    [(32, 32, 2), (32, 128, 4), (64, 64, 4), (128, 32, 4), (128, 64, 8), (128, 128, 8)],
)
def fp8_cast_transpose(rows, width, tile_rows, tile_columns, warps):
    out, turned = (floats(rows * width, dtype=torch.float8_e4m3fn) for _ in range(2))
    tensors = brains(rows, width), singles(1), out, turned, singles(1)
    cast_both_ways_kernel[(triton.cdiv(width, tile_columns), triton.cdiv(rows, tile_rows))](
        *tensors, rows, width, tile_rows, tile_columns, num_warps=warps
    )


@triton.jit
def pool_moments(mean, spread, count, other_mean, other_spread, other_count):
    total = count + other_count
    share = tl.where(total == 0.0, 0.0, other_count / total)
    gap = other_mean - mean
    return mean + gap * share, spread + other_spread + gap * gap * count * share, total


@triton.jit
def moments_kernel(
    x, means, inverses, channels, area, size, CHANNELS: tl.constexpr, BLOCK: tl.constexpr
):
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    mean = tl.zeros((CHANNELS, BLOCK), tl.float32)
    spread = tl.zeros((CHANNELS, BLOCK), tl.float32)
    count = tl.zeros((CHANNELS, BLOCK), tl.float32)
    for start in range(0, size, BLOCK):
        index = start + tl.arange(0, BLOCK)[None, :]
        live = (channel[:, None] < channels) & (index < size)
        at = (index // area * channels + channel[:, None]) * area + index % area
        value = tl.load(x + at, mask=live, other=0.0, eviction_policy="evict_first").to(tl.float32)
        gap = value - mean
        count = tl.where(live, count + 1.0, count)
        mean = tl.where(live, mean + gap / count, mean)
        spread = tl.where(live, spread + gap * (value - mean), spread)
    centre, squares, _ = tl.reduce((mean, spread, count), 1, pool_moments)
    tl.store(means + channel, centre, mask=channel < channels)
    tl.store(inverses + channel, tl.rsqrt(squares / size + 1e-5), mask=channel < channels)


@kind(
    [(32, 2048, 49), (64, 1024, 196), (64, 512, 784), (128, 256, 3136)],
    [(1, 512, 4), (1, 1024, 8), (1, 2048, 8), (1, 2048, 16), (2, 1024, 8), (4, 512, 8)],
)
def batch_norm_statistics(batch, channels, area, group, block, warps):
    tensors = floats(batch, channels, area), singles(channels), singles(channels)
    moments_kernel[(triton.cdiv(channels, group),)](
        *tensors, channels, area, batch * area, group, block, num_warps=warps
    )


@triton.jit
def step_sums_kernel(
    raw, bias, rates, steps, sums, length, heads, CHUNK: tl.constexpr, HEADS: tl.constexpr
):
    sample = tl.program_id(1)
    time = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)[None, :]
    head = tl.program_id(2) * HEADS + tl.arange(0, HEADS)[:, None]
    live = (head < heads) & (time < length)
    step = tl.load(raw + (sample * length + time) * heads + head, mask=live, other=0.0)
    step = step.to(tl.float32) + tl.load(bias + head, mask=head < heads, other=0.0)
    step = tl.where(live, tl.where(step < 20.0, tl.log(1.0 + tl.exp(step)), step), 0.0)
    rate = -tl.exp(tl.load(rates + head, mask=head < heads, other=0.0))
    at = (sample * heads + head) * length + time
    tl.store(steps + at, step, mask=live)
    tl.store(sums + at, tl.cumsum(step * rate, 1), mask=live)


@kind(
    [(2, 4096, 64, 256), (16, 2048, 24, 64), (8, 8192, 80, 256), (4, 32768, 128, 128)],
    [(1, 2), (2, 4), (4, 4), (8, 4), (16, 4), (32, 8)],
)
def chunk_decay_sums(batch, length, heads, chunk, block, warps):
    inputs = brains(batch, length, heads), singles(heads), singles(heads)
    outputs = singles(batch, heads, length), singles(batch, heads, length)
    step_sums_kernel[(triton.cdiv(length, chunk), batch, triton.cdiv(heads, block))](
        *inputs, *outputs, length, heads, chunk, block, num_warps=warps
    )


@triton.jit
def join_streams_kernel(
    text, image, gates, out, size, WORDS: tl.constexpr, PATCHES: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < size
    column, token = at % WIDTH, at // WIDTH % (WORDS + PATCHES)
    sample = at // (WIDTH * (WORDS + PATCHES))
    is_word = token < WORDS
    word_at = (sample * WORDS + token) * WIDTH + column
    patch_at = (sample * PATCHES + token - WORDS) * WIDTH + column
    word = tl.load(text + word_at, mask=live & is_word, other=0.0)
    patch = tl.load(image + patch_at, mask=live & (token >= WORDS), other=0.0)
    gate = tl.load(gates + sample * WIDTH + column, mask=live, eviction_policy="evict_last")
    value = tl.where(is_word, word, patch).to(tl.float32)
    tl.store(out + at, value * (1.0 + gate.to(tl.float32)), mask=live)


@kind(
    [(2, 77, 1024, 1152), (1, 512, 4096, 3072), (8, 154, 4096, 1536), (2, 226, 17550, 3072)],
    [(256, 4), (512, 4), (512, 8), (1024, 4), (2048, 8), (4096, 8)],
)
def scaled_concatenation(batch, words, patches, width, block, warps):
    size = batch * (words + patches) * width
    inputs = brains(batch, words, width), brains(batch, patches, width), brains(batch, width)
    join_streams_kernel[(triton.cdiv(size, block),)](
        *inputs, brains(size), size, words, patches, width, block, num_warps=warps
    )
