"""What the compiler can prove of an index along each axis, which decides how wide loads are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

ALIGNED = 16


class Axis(NamedTuple):
    """All are powers of two."""

    run: int = 1  # values count up by one, in groups of this length
    divisor: int = 1  # of each group's first value
    same: int = 1  # values are equal, in groups of this length

    @property
    def common_divisor(self) -> int:
        return self.divisor if self.run == 1 else 1


def divisor_of(number: int) -> int:
    return min(ALIGNED, number & -number) or ALIGNED


def either(*axes: Axis) -> Axis:
    """What holds whichever of them is taken."""
    run = min(each.run for each in axes)
    divisor = min(e.divisor if e.run == run else min(e.divisor, run) for e in axes)
    return Axis(run, divisor, min(each.same for each in axes))


def after(name: str, operands: Sequence[Axis], length: int) -> Axis:
    """Of an operation's result."""
    a, b, same = operands[0], operands[-1], min(each.same for each in operands)
    if name in ("add", "sub"):
        run = max(min(a.run, b.same), min(b.run, a.same) if name == "add" else 1)
        divisors = (e.divisor if e.run <= run else min(e.divisor, run) for e in operands)
        return Axis(run, min(divisors), same)
    if name == "mul":
        return Axis(1, min(ALIGNED, a.common_divisor * b.common_divisor), same)
    if name in ("gt", "le"):
        a, b = b, a
    # A run that starts at a multiple of the other side crosses it only between groups.
    group = min(a.run, a.divisor, b.divisor, b.same)
    if name in ("lt", "le", "gt", "ge", "floordiv"):
        return Axis(1, 1, max(same, group))
    if name == "mod" and a.run > 1:
        return Axis(group, min(a.divisor, b.divisor) if group > 1 else 1, same)
    if name == "mod":
        return Axis(1, min(a.divisor, b.divisor), same)
    if name in ("minimum", "maximum"):
        return either(a, b)
    if name == "where":
        return either(*operands[1:], Axis(min(a.same, length), ALIGNED, a.same))
    return Axis(1, 1, same)
