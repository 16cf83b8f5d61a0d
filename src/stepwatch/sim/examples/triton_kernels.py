"""The two Triton kernels that the H100's model was checked on, with their launchers.

They are ordinary Triton. The stand-in lets them be simulated where Triton is not installed, and
`stepwatch calibrate` compiles the same source.
"""

from __future__ import annotations

from stepwatch.sim.triton.stand_in import empty, tl, triton


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    pid, rows, cols = tl.program_id(0), tl.cdiv(M, BM), tl.cdiv(N, BN)
    first = pid // (8 * cols) * 8  # tiles go in bands of 8 rows, for L2 reuse
    band = min(rows - first, 8)
    m = (first + pid % (8 * cols) % band) * BM + tl.arange(0, BM)
    n = (pid % (8 * cols) // band) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    pa, pb = a + (m % M)[:, None] * K + k[None, :], b + k[:, None] * N + (n % N)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(K // BK):
        acc = tl.dot(tl.load(pa), tl.load(pb), acc)
        pa += BK
        pb += BK * N
    tl.store(
        c + m[:, None] * N + n[None, :], acc.to(tl.float16), (m[:, None] < M) & (n[None, :] < N)
    )


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    S: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    base, d = tl.program_id(1) * S * D, tl.arange(0, D)
    rows = base + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + d[None, :]
    tq, scale = tl.load(q + rows), 1.44269504 / D**0.5
    top, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, S, BN):
        cols = base + (start + tl.arange(0, BN))[:, None] * D + d[None, :]
        s = tl.dot(tq, tl.trans(tl.load(k + cols))) * scale
        new = tl.maximum(top, tl.max(s, 1))
        p, fade = tl.exp2(s - new[:, None]), tl.exp2(top - new)
        total, top = total * fade + tl.sum(p, 1), new
        acc = tl.dot(p.to(tl.float16), tl.load(v + cols), acc * fade[:, None])
    tl.store(o + rows, (acc / total[:, None]).to(tl.float16))


def triton_gemm(
    m: int = 4096,
    n: int = 4096,
    k: int = 4096,
    block_m: int = 128,
    block_n: int = 128,
    block_k: int = 64,
    stages: int = 3,
    warps: int = 4,
) -> None:
    if k % block_k:
        raise ValueError(f"k={k} must be a multiple of block_k={block_k}")
    a, b, c = (empty(shape, dtype="float16") for shape in ((m, k), (k, n), (m, n)))
    grid = (triton.cdiv(m, block_m) * triton.cdiv(n, block_n),)
    gemm[grid](a, b, c, m, n, k, block_m, block_n, block_k, num_stages=stages, num_warps=warps)


def triton_attention(
    heads: int = 32,
    seq: int = 4096,
    dim: int = 64,
    block_m: int = 128,
    block_n: int = 64,
    stages: int = 3,
    warps: int = 8,
) -> None:
    if seq % block_m or seq % block_n:
        raise ValueError(f"seq={seq} must be a multiple of block_m={block_m} and block_n={block_n}")
    q, k, v, o = (empty(heads, seq, dim, dtype="float16") for _ in range(4))
    grid = (seq // block_m, heads)
    attention[grid](q, k, v, o, seq, dim, block_m, block_n, num_stages=stages, num_warps=warps)
