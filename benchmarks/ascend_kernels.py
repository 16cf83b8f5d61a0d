"""The schedules of the published micro-benchmarks, written from their descriptions."""

from stepwatch import sim
from stepwatch.sim import (
    ALL,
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
)

SIZE, HALF = 128, 64
READY, FREE = 0, 1


def then(earlier, later):
    sim.set_flag(earlier, later)
    sim.wait_flag(earlier, later)


def blocks(name, rounds):
    """This core's square for each round."""
    return Tensor((sim.get_block_num(), rounds, SIZE, SIZE), name=name)[sim.get_block_idx()]


def my_half(block):
    return block[sim.get_subblockid() * HALF :][:HALF]


class Multiplier:
    """One buffer of each kind, with the right-hand matrix resident."""

    def __init__(self, right):
        self.a1, b1 = Tile(L1, (SIZE, SIZE)), Tile(L1, (SIZE, SIZE))
        self.a0, self.b0 = Tile(L0A, (SIZE, SIZE)), Tile(L0B, (SIZE, SIZE))
        self.product = Tile(L0C, (SIZE, SIZE), "f32")
        sim.TLOAD(b1, right)
        then(MTE2, MTE1)
        sim.TMOV(self.b0, b1)
        sim.barrier(ALL)

    def multiply(self, left):
        sim.TLOAD(self.a1, left)
        then(MTE2, MTE1)
        sim.TMOV(self.a0, self.a1)
        then(MTE1, CUBE)
        sim.TMATMUL(self.product, self.a0, self.b0)
        then(CUBE, FIXP)


def add_halves(x, y, one, other):
    sim.TLOAD(x, my_half(one))
    sim.TLOAD(y, my_half(other))
    then(MTE2, VEC)
    sim.TADD(x, x, y)
    then(VEC, MTE3)


def cube_to_vector(rounds):
    right, left, slot = Tensor((SIZE, SIZE)), blocks("left", 1)[0], blocks("slot", 1)[0]
    if sim.is_cube():
        cube = Multiplier(right)
        cube.multiply(left)
        for _ in range(rounds):
            sim.TSTORE(slot, cube.product)
            sim.barrier(ALL)
            sim.set_cross(FIXP, READY)
            sim.wait_cross(FREE)
        return
    x = Tile(UB, (HALF, SIZE))
    for _ in range(rounds):
        sim.wait_cross(READY)
        sim.TLOAD(x, my_half(slot))
        sim.set_cross(MTE2, FREE)


def vector_to_cube(rounds):
    one, other, slot = blocks("one", rounds), blocks("other", rounds), blocks("slot", 1)[0]
    if sim.is_cube():
        tile = Tile(L1, (SIZE, SIZE))
        for _ in range(rounds):
            sim.wait_cross(READY)
            sim.TLOAD(tile, slot)
            sim.set_cross(MTE2, FREE)
        return
    x, y = Tile(UB, (HALF, SIZE)), Tile(UB, (HALF, SIZE))
    for i in range(rounds):
        add_halves(x, y, one[i], other[i])
        if i:
            sim.wait_cross(FREE)
        sim.TSTORE(my_half(slot), x)
        sim.barrier(ALL)
        sim.set_cross(MTE3, READY)
    sim.wait_cross(FREE)


def two_stages(rounds, cube_first):
    """A @ B + D, or (A + B) @ D. One kind of unit does all its rounds, and then the other."""
    right = Tensor((SIZE, SIZE))
    first, second, between, result = (blocks(name, rounds) for name in ("a", "b", "between", "c"))
    if sim.is_cube() != cube_first:
        sim.wait_cross(READY)
    if sim.is_cube():
        cube, (source, target) = (
            Multiplier(right),
            (first, between) if cube_first else (between, result),
        )
        for i in range(rounds):
            cube.multiply(source[i])
            sim.TSTORE(target[i], cube.product)
            sim.barrier(ALL)
    else:
        x, y = Tile(UB, (HALF, SIZE)), Tile(UB, (HALF, SIZE))
        source, target = (between, result) if cube_first else (first, between)
        for i in range(rounds):
            add_halves(x, y, source[i], second[i])
            sim.TSTORE(my_half(target[i]), x)
            sim.barrier(ALL)
    if sim.is_cube() == cube_first:
        sim.set_cross(FIXP if cube_first else MTE3, READY)
