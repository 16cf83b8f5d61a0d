"""What is measured: each constant of the model decides the time of some of these."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from stepwatch.sim.examples.triton_kernels import triton_attention, triton_gemm
from stepwatch.sim.triton.stand_in import empty, tl, triton


@triton.jit
def _scale(x: tl.tensor, y: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))


@triton.jit
def _row_sums(x: tl.tensor, y: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr) -> None:
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, length, BLOCK):
        total += tl.load(x + tl.program_id(0) * length + start + tl.arange(0, BLOCK))
    tl.store(y + tl.program_id(0), tl.sum(total, 0))


def scale(size: int, block: int, warps: int) -> None:
    _scale[(size // block,)](empty(size), empty(size), block, num_warps=warps)


def row_sums(rows: int, length: int, block: int, warps: int) -> None:
    _row_sums[(rows,)](empty(rows, length), empty(rows), length, block, num_warps=warps)


LAUNCHERS: dict[str, Callable[..., None]] = {
    each.__name__: each for each in (triton_gemm, triton_attention, scale, row_sums)
}


class Case(NamedTuple):
    kernel: str
    problem: tuple[int, ...]
    tiles: tuple[int, ...]

    def launch(self) -> None:
        LAUNCHERS[self.kernel](*self.problem, *self.tiles)


def _gemm_tiles() -> Iterator[tuple[int, ...]]:
    shapes = ((64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128))
    for (m, n), (k, stages) in product(shapes, ((32, 3), (32, 5), (64, 2), (64, 4), (128, 3))):
        yield m, n, k, stages, 8 if m * n > 128 * 128 or (k, stages) == (32, 5) else 4
    yield from ((32, 32, 64, 3, 2), (32, 128, 64, 3, 4), (16, 128, 64, 4, 4), (128, 256, 64, 3, 4))


def cases() -> list[Case]:
    products = (
        (768, 768, 768),
        (256, 6144, 3072),
        (3072, 1536, 1024),
        (1024, 768, 6144),
        (3584, 4608, 3072),
    )
    attention = [(m, n, s, m // 16) for m, n, s in product((64, 128), (32, 64, 128), (1, 2, 3))]
    attention += [(128, 64, 3, 4), (128, 128, 3, 4), (64, 64, 3, 8)]
    groups = (
        ("triton_gemm", products, _gemm_tiles()),
        ("triton_attention", ((24, 768, 64), (24, 3072, 64), (24, 1536, 128)), attention),
        ("scale", [(1 << n,) for n in (14, 18, 20, 22, 24, 26)], ((128, 1), (1024, 4), (8192, 8))),
        (
            "row_sums",
            ((64, 1 << 17), (1024, 4096), (32768, 2048)),
            ((256, 2), (1024, 4), (2048, 8)),
        ),
    )
    return [Case(name, *each) for name, *choices in groups for each in product(*choices)]
