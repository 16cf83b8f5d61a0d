"""Norms, losses and other kernels that reduce, with their backward passes."""

import torch
import triton
import triton.language as tl
from triton import next_power_of_2

from triton_kinds.corpus import floats, integers, kind, singles

ROWS = [(32, 4096), (32768, 128), (8192, 768), (4096, 4096), (2048, 5000), (1024, 16384)]
WARPS = [(1,), (2,), (4,), (8,), (16,), (32,)]
VOCABULARIES = [(16, 128256), (256, 32000), (1024, 50257), (2048, 32768)]
CHUNKS = [(512, 4), (1024, 4), (2048, 8), (4096, 4), (4096, 16), (8192, 8), (32768, 32)]


@triton.jit
def _softmax(x, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    v = tl.load(x + at, column < columns, -float("inf")).to(tl.float32)
    powers = tl.exp(v - tl.max(v))
    tl.store(out + at, powers / tl.sum(powers), column < columns)


@kind(ROWS, WARPS)
def softmax(rows, columns, warps):
    tensors = floats(rows, columns), floats(rows, columns)
    _softmax[(rows,)](*tensors, columns, next_power_of_2(columns), num_warps=warps)


@triton.jit
def _rms_norm(x, residual, weight, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * columns + column, column < columns
    v = tl.load(x + at, inside, 0).to(tl.float32) + tl.load(residual + at, inside, 0)
    tl.store(residual + at, v, inside)
    scale = tl.rsqrt(tl.sum(v * v) / columns + 1e-6)
    tl.store(out + at, v * scale * tl.load(weight + column, inside), inside)


@kind(ROWS, WARPS)
def residual_rms_norm(rows, columns, warps):
    x, residual, out = (floats(rows, columns, dtype=torch.bfloat16) for _ in range(3))
    block = next_power_of_2(columns)
    _rms_norm[(rows,)](x, residual, floats(columns), out, columns, block, num_warps=warps)


@triton.jit
def _layer_norm(x, weight, bias, out, columns, BLOCK: tl.constexpr):
    x += tl.program_id(0) * columns
    out += tl.program_id(0) * columns
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        sums += tl.load(x + column, column < columns, 0)
    mean = tl.sum(sums) / columns
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        off = tl.where(column < columns, tl.load(x + column, column < columns, 0) - mean, 0)
        squares += off * off
    scale = 1 / tl.sqrt(tl.sum(squares) / columns + 1e-5)
    for start in range(0, columns, BLOCK):
        column = start + tl.arange(0, BLOCK)
        inside = column < columns
        v = (tl.load(x + column, inside) - mean) * scale
        v = v * tl.load(weight + column, inside) + tl.load(bias + column, inside)
        tl.store(out + column, v, inside)


@kind([ROWS[0], *ROWS[2:]], [(128, 1), (256, 4), (1024, 2), (1024, 8), (4096, 4), (4096, 16)])
def layer_norm(rows, columns, block, warps):
    tensors = floats(rows, columns), floats(columns), floats(columns), floats(rows, columns)
    _layer_norm[(rows,)](*tensors, columns, block, num_warps=warps)


@triton.jit
def _norm_backward(x, grad, weight, scales, dx, dweight, rows, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    w = tl.load(weight + column, inside, 0).to(tl.float32)
    dw = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = row * columns + column
        scale = tl.load(scales + row)
        normed = tl.load(x + at, inside, 0) * scale
        g = tl.load(grad + at, inside, 0).to(tl.float32)
        dw += g * normed
        g *= w
        tl.store(dx + at, (g - normed * tl.sum(g * normed) / columns) * scale, inside)
    tl.store(dweight + tl.program_id(0) * columns + column, dw, inside)


@kind(
    [(8192, 768), (2048, 2048), (4096, 4096), (4096, 8192)],
    [(132, 4), (132, 8), (132, 16), (132, 32), (264, 8), (528, 2), (528, 4), (1056, 8)],
)
def rms_norm_backward(rows, columns, programs, warps):
    x, grad, dx = (floats(rows, columns) for _ in range(3))
    tensors = x, grad, floats(columns), singles(rows), dx, singles(programs, columns)
    _norm_backward[(programs,)](*tensors, rows, columns, next_power_of_2(columns), num_warps=warps)


@triton.jit
def _group_norm(x, out, pixels, channels, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    corner = tl.program_id(1) * pixels * channels + tl.program_id(0) * GROUP
    tile = corner + tl.arange(0, BLOCK)[:, None] * channels + tl.arange(0, GROUP)[None, :]
    total, square = 0.0, 0.0
    for start in range(0, pixels, BLOCK):
        v = tl.load(x + tile + start * channels).to(tl.float32)
        total += tl.sum(v)
        square += tl.sum(v * v)
    mean = total / (pixels * GROUP)
    scale = tl.rsqrt(square / (pixels * GROUP) - mean * mean + 1e-5)
    for start in range(0, pixels, BLOCK):
        at = tile + start * channels
        tl.store(out + at, (tl.load(x + at) - mean) * scale)


@kind(
    [(2, 4096, 512), (16, 1024, 256), (32, 1024, 1024), (8, 4096, 2048)],
    [(32, 2), (64, 4), (128, 4), (256, 4), (256, 8), (512, 16)],
)
def channels_last_group_norm(batch, pixels, channels, block, warps):
    tensors = floats(batch, pixels, channels), floats(batch, pixels, channels)
    _group_norm[(32, batch)](*tensors, pixels, channels, channels // 32, block, num_warps=warps)


@triton.jit
def _cross_entropy(logits, labels, losses, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * classes
    label = tl.load(labels + row)
    if label < 0:
        return
    chosen = tl.load(logits + label).to(tl.float32)
    most, total = -float("inf"), 0.0
    for start in range(0, classes, BLOCK):
        at = start + tl.arange(0, BLOCK)
        v = tl.load(logits + at, at < classes, -float("inf")).to(tl.float32)
        higher = tl.maximum(most, tl.max(v))
        total = total * tl.exp(most - higher) + tl.sum(tl.exp(v - higher))
        most = higher
    for start in range(0, classes, BLOCK):
        at = start + tl.arange(0, BLOCK)
        v = tl.load(logits + at, at < classes).to(tl.float32)
        tl.store(logits + at, tl.exp(v - most) / total - tl.where(at == label, 1, 0), at < classes)
    tl.store(losses + row, most + tl.log(total) - chosen)


@kind(VOCABULARIES, CHUNKS)
def cross_entropy(rows, classes, block, warps):
    labels = integers(classes, rows, least=-classes // 8, dtype=torch.int64)
    tensors = floats(rows, classes, dtype=torch.bfloat16), labels, singles(rows)
    _cross_entropy[(rows,)](*tensors, classes, block, num_warps=warps)


@triton.jit
def _divergence(student, teacher, losses, classes, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, classes, BLOCK):
        column = start + tl.arange(0, BLOCK)
        at = tl.program_id(0) * classes + column
        p = tl.abs(tl.load(teacher + at, column < classes, 0).to(tl.float32))
        total += p * (tl.log(tl.maximum(p, 1e-9)) - tl.load(student + at, column < classes, 0))
    tl.store(losses + tl.program_id(0), tl.sum(total))


@kind(VOCABULARIES, CHUNKS)
def kl_divergence(rows, classes, block, warps):
    tensors = floats(rows, classes), floats(rows, classes), singles(rows)
    _divergence[(rows,)](*tensors, classes, block, num_warps=warps)


@triton.jit
def _argmax(x, out, classes, BLOCK: tl.constexpr):
    best, place = -float("inf"), 0
    for start in range(0, classes, BLOCK):
        at = start + tl.arange(0, BLOCK)
        v = tl.load(x + tl.program_id(0) * classes + at, at < classes, -float("inf"))
        most, where = tl.max(v, 0, return_indices=True)
        place = tl.where(most > best, start + where, place)
        best = tl.maximum(best, most)
    tl.store(out + tl.program_id(0), place)


@kind(VOCABULARIES, CHUNKS)
def argmax(rows, classes, block, warps):
    _argmax[(rows,)](singles(rows, classes), integers(1, rows), classes, block, num_warps=warps)


@triton.jit
def _column_sums(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((COLUMNS,), tl.float32)
    for start in range(0, rows, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        total += tl.sum(tl.load(x + row * columns + column[None, :], row < rows, 0), 0)
    tl.store(out + column, total)


@kind(
    [(256, 4096), (4096, 1024), (4096, 8192), (512, 65536)],
    [(4, 256, 2), (32, 32, 4), (32, 128, 4), (64, 64, 8), (128, 16, 4), (256, 4, 4), (256, 32, 8)],
)
def column_sums(rows, columns, tile_rows, tile_columns, warps):
    arguments = singles(rows, columns), singles(columns), rows, columns, tile_rows, tile_columns
    _column_sums[(columns // tile_columns,)](*arguments, num_warps=warps)


@triton.jit
def _quantise(x, out, scales, GROUP: tl.constexpr, GROUPS: tl.constexpr):
    group = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    at = group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    v = tl.load(x + at).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(v), 1), 1e-10) / 448
    tl.store(out + at, tl.clamp(v / scale[:, None], -448, 448).to(out.dtype.element_ty))
    tl.store(scales + group, scale)


@kind(
    [(2**12, 128), (2**16, 128), (2**18, 128), (2**19, 32)],
    [(1, 1), (1, 4), (4, 1), (8, 4), (32, 4), (64, 8), (128, 4)],
)
def fp8_quantise(count, group, groups, warps):
    tensors = floats(count, group), floats(count, group, dtype=torch.float8_e4m3fn), singles(count)
    _quantise[(count // groups,)](*tensors, group, groups, num_warps=warps)
