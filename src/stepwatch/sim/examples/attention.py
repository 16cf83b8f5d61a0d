"""Flash attention. The cube unit multiplies, and each vector unit takes half of the rows.

Scores, weights and partial outputs pass through `preload + 1` slots of global memory. No flag has
to say that a slot is free: a unit reuses one only after hearing of work that read it.
"""

from __future__ import annotations

from itertools import cycle, product
from typing import NamedTuple

from stepwatch import sim
from stepwatch.sim import (
    CUBE,
    FIXP,
    L0A,
    L0B,
    L0C,
    L1,
    MTE1,
    MTE2,
    MTE3,
    UB,
    VEC,
    Tensor,
    Tile,
    barrier,
    set_flag,
    wait_flag,
)
from stepwatch.sim.examples.common import check_sizes, clear_free, mark_free

SCORES_READY, WEIGHTS_READY, PARTIAL_READY = 0, 1, 2
_MOST_PRELOAD = 15
_SIDES = 2


class Slots(NamedTuple):
    """This core's, indexed by slot."""

    scores: Tensor
    weights: Tensor
    partials: Tensor


def attention(
    s_q: int = 1024,
    s_kv: int = 1024,
    head_size: int = 128,
    heads: int = 1,
    tile_q: int = 128,
    tile_kv: int = 128,
    preload: int = 2,
) -> None:
    """`preload` is how many blocks of scores are made ahead of the block being multiplied by V."""
    check_sizes(
        s_q=s_q, s_kv=s_kv, head_size=head_size, heads=heads, tile_q=tile_q, tile_kv=tile_kv
    )
    if preload not in range(_MOST_PRELOAD + 1):
        raise ValueError(f"preload must be from 0 to {_MOST_PRELOAD}, not {preload!r}")
    q, out = (Tensor((heads, s_q, head_size), "f16", name) for name in ("q", "out"))
    k, v = (Tensor((heads, s_kv, head_size), "f16", name) for name in "kv")
    core, cores, count = sim.get_block_idx(), sim.get_block_num(), preload + 1
    widths = {"scores": tile_kv, "weights": tile_kv, "partials": head_size}
    slots = Slots(
        *(Tensor((cores, count, tile_q, w), "f16", name)[core] for name, w in widths.items())
    )
    unit = _Cube(slots) if sim.is_cube() else _Vector(slots)
    blocks = [slice(start, min(s_kv, start + tile_kv)) for start in range(0, s_kv, tile_kv)]
    for head, top in list(product(range(heads), range(0, s_q, tile_q)))[core::cores]:
        unit.begin(q[head, top : top + tile_q])
        for step in range(len(blocks) + preload):
            if step < len(blocks):
                unit.score(step % count, k[head, blocks[step]])
            if step >= preload:
                unit.gather((step - preload) % count, v[head, blocks[step - preload]])
        unit.finish(out[head, top : top + tile_q])
    unit.close()


class _Cube:
    _Q_FLAG = _SIDES

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        rows, tile_kv, head = *slots.scores.shape[1:], slots.partials.shape[2]
        wide = max(tile_kv, head)
        self._q = Tile(L1, (rows, head))
        self._l1 = [(Tile(L1, (rows, tile_kv)), Tile(L1, (tile_kv, head))) for _ in range(_SIDES)]
        self._a = [Tile(L0A, (rows, wide)) for _ in range(_SIDES)]
        self._v = [Tile(L0B, (tile_kv, head)) for _ in range(_SIDES)]
        self._k = [Tile(L0B, (head, tile_kv), address=each.address) for each in self._v]
        self._c = [Tile(L0C, (rows, wide), "f32") for _ in range(_SIDES)]
        self._sides = cycle(range(_SIDES))
        self._free = ((MTE1, MTE2, _SIDES + 1), (CUBE, MTE1, _SIDES), (FIXP, CUBE, _SIDES))
        for flags in self._free:
            mark_free(*flags)

    def begin(self, q: Tensor) -> None:
        self._rows = q.shape[0]
        wait_flag(MTE1, MTE2, self._Q_FLAG)
        sim.TLOAD(self._q[: self._rows, :], q)  # the flag for the first K covers this load too

    def score(self, slot: int, k: Tensor) -> None:
        side, keys = next(self._sides), k.shape[0]
        k1 = self._l1[side][1][:keys, :]
        wait_flag(MTE1, MTE2, side)
        sim.TLOAD(k1, k)
        scores = self._slots.scores[slot, : self._rows, :keys]
        self._multiply(side, self._q[: self._rows, :], k1, self._k[side][:, :keys], scores, True)
        sim.set_cross(FIXP, SCORES_READY)

    def gather(self, slot: int, v: Tensor) -> None:
        side, keys = next(self._sides), v.shape[0]
        p1, v1 = self._l1[side][0][: self._rows, :keys], self._l1[side][1][:keys, :]
        wait_flag(MTE1, MTE2, side)
        sim.TLOAD(v1, v)
        sim.wait_cross(WEIGHTS_READY)
        sim.TLOAD(p1, self._slots.weights[slot, : self._rows, :keys])
        partial = self._slots.partials[slot, : self._rows]
        self._multiply(side, p1, v1, self._v[side][:keys, :], partial, False)
        sim.set_cross(FIXP, PARTIAL_READY)

    def _multiply(
        self, side: int, a1: Tile, b1: Tile, b0: Tile, to: Tensor, transpose: bool
    ) -> None:
        a0, c0 = (
            self._a[side][: self._rows, : a1.shape[1]],
            self._c[side][: self._rows, : b0.shape[1]],
        )
        set_flag(MTE2, MTE1, side)

        wait_flag(MTE2, MTE1, side)
        wait_flag(CUBE, MTE1, side)
        sim.TMOV(a0, a1)
        sim.TMOV(b0, b1, transpose)
        set_flag(MTE1, MTE2, side)
        set_flag(MTE1, CUBE, side)

        wait_flag(MTE1, CUBE, side)
        wait_flag(FIXP, CUBE, side)
        sim.TMATMUL(c0, a0, b0)
        set_flag(CUBE, MTE1, side)
        set_flag(CUBE, FIXP, side)

        wait_flag(CUBE, FIXP, side)
        sim.TSTORE(to, c0)
        set_flag(FIXP, CUBE, side)

    def finish(self, out: Tensor) -> None:
        set_flag(MTE1, MTE2, self._Q_FLAG)

    def close(self) -> None:
        for flags in self._free:
            clear_free(*flags)


class _Vector:
    """Keeps each row's largest score and its sum of weights, and rescales as the largest grows."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        count, tile_q, tile_kv, head = *slots.scores.shape, slots.partials.shape[2]
        self._half = -(-tile_q // sim.get_subblockdim())
        wide = (self._half, max(tile_kv, head))
        self._inputs = [Tile(UB, wide) for _ in range(_SIDES)]
        self._work, self._output = Tile(UB, wide, "f32"), Tile(UB, wide)
        self._sum = Tile(UB, (self._half, head), "f32")
        self._by_row = [Tile(UB, (self._half, 1), "f32") for _ in range(4 + count)]
        self._sides = cycle(range(_SIDES))
        mark_free(VEC, MTE2, _SIDES)
        mark_free(MTE3, VEC, 1)

    def begin(self, q: Tensor) -> None:
        top = sim.get_subblockid() * self._half
        self._rows = max(0, min(self._half, q.shape[0] - top))
        self._mine = slice(top, top + self._rows)
        if self._rows:
            self._top, self._next_top, self._total, self._part, *self._scales = (
                each[: self._rows, :] for each in self._by_row
            )
            barrier(VEC)
            sim.TEXPANDS(self._top, float("-inf"))
            sim.TEXPANDS(self._total, 0)
            sim.TEXPANDS(self._view(self._sum), 0)

    def _view(self, tile: Tile, columns: int | None = None) -> Tile:
        """Packed, so that narrow rows take no more passes than they need."""
        shape = (self._rows, columns or tile.shape[1])
        return tile if shape == tile.shape else Tile(UB, shape, tile.dtype, tile.address)

    def _fetch(self, source: Tensor) -> Tile:
        side, columns = next(self._sides), source.shape[1]
        narrow, work = self._view(self._inputs[side], columns), self._view(self._work, columns)
        wait_flag(VEC, MTE2, side)
        sim.TLOAD(narrow, source)
        set_flag(MTE2, VEC, side)
        wait_flag(MTE2, VEC, side)
        barrier(VEC)
        sim.TCVT(work, narrow)
        set_flag(VEC, MTE2, side)
        barrier(VEC)
        return work

    def _send(self, to: Tensor, values: Tile) -> None:
        narrow = self._view(self._output, to.shape[1])
        wait_flag(MTE3, VEC)
        sim.TCVT(narrow, values)
        set_flag(VEC, MTE3)
        wait_flag(VEC, MTE3)
        sim.TSTORE(to, narrow)
        set_flag(MTE3, VEC)

    def score(self, slot: int, k: Tensor) -> None:
        sim.wait_cross(SCORES_READY)
        if self._rows:
            self._weigh(slot, (slot, self._mine, slice(k.shape[0])))
        sim.set_cross(MTE3, WEIGHTS_READY)

    def _weigh(self, slot: int, part: tuple[int, slice, slice]) -> None:
        top, next_top, scale = self._top, self._next_top, self._scales[slot]
        scores = self._fetch(self._slots.scores[part])
        sim.TMULS(scores, scores, self._sum.shape[1] ** -0.5)
        barrier(VEC)
        sim.TROWMAX(next_top, scores)
        barrier(VEC)
        sim.TMAX(next_top, next_top, top)
        barrier(VEC)
        sim.TSUB(scale, top, next_top)
        sim.TROWEXPANDSUB(scores, scores, next_top)
        barrier(VEC)
        sim.TEXP(scale, scale)
        sim.TEXP(scores, scores)
        barrier(VEC)
        self._send(self._slots.weights[part], scores)
        sim.TROWSUM(self._part, scores)
        sim.TMUL(self._total, self._total, scale)
        barrier(VEC)
        sim.TADD(self._total, self._total, self._part)
        self._top, self._next_top = next_top, top

    def gather(self, slot: int, v: Tensor) -> None:
        sim.wait_cross(PARTIAL_READY)
        if self._rows:
            partial, total = (
                self._fetch(self._slots.partials[slot, self._mine]),
                self._view(self._sum),
            )
            sim.TROWEXPANDMUL(total, total, self._scales[slot])
            barrier(VEC)
            sim.TADD(total, total, partial)

    def finish(self, out: Tensor) -> None:
        if self._rows:
            total = self._view(self._sum)
            barrier(VEC)
            sim.TROWEXPANDDIV(total, total, self._total)
            barrier(VEC)
            self._send(out[self._mine], total)

    def close(self) -> None:
        clear_free(VEC, MTE2, _SIDES)
        clear_free(MTE3, VEC, 1)
