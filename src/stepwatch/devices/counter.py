"""The function that a loop calls once a step."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from operator import length_hint
from typing import Protocol


class Step(Protocol):
    def __call__(self, steps: int = 1) -> None: ...


class Counter(Protocol):
    """`step()` uses up a free mark if there is one. Any other call goes to the slow path."""

    step: Step

    def refill(self, free: int) -> int:
        """Returns how many were left."""

    def left(self) -> int: ...

    def close(self) -> None:
        return


class PythonCounter(Counter):
    def __init__(self, slow_path: Step) -> None:
        # Between a framework's calls every bytecode runs cold, and this has the fewest: taking
        # an item from an iterator both counts the mark and tests whether it is free.
        free = self._free = repeat(None, 0)

        def step(steps: int = 1) -> None:
            """Marks the end of a step, or of a batch of `steps`."""
            if steps == 1:
                for _ in free:
                    return
            slow_path(steps)

        def replace(marks: repeat[None]) -> None:
            nonlocal free
            free = marks

        self.step, self._replace = step, replace

    def refill(self, free: int) -> int:
        unused: Iterator[None] = self._free
        self._free = repeat(None, free)
        self._replace(self._free)
        return length_hint(unused)

    def left(self) -> int:
        return length_hint(self._free)
