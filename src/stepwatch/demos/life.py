"""Conway's Life on a torus, on any device, checked against NumPy."""

from __future__ import annotations

import os
import time
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stepwatch.collect.devices import ceiling
from stepwatch.collect.devices.protocol import Device
from stepwatch.collect.watch import watch
from stepwatch.demos import implementation
from stepwatch.report.report import Report

Cells = NDArray[np.uint32]
_GPU_SIZE, _CPU_SIZE = 4096, 512
VIEWED_SIZE = 256
_BATCH = 16
_CHECKED_STEPS = 5


class Board(Protocol):
    def step(self, native: Any) -> None:
        """Records one generation."""

    def read(self) -> Cells: ...


def next_generation(cells: Cells) -> Cells:
    rows = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
    block = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1)
    return np.asarray((block == 3) | (block - cells == 3), np.uint32)


class NumpyBoard:
    """Counts in another way than `next_generation`, so that the check means something."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells.astype(np.uint8)

    def step(self, native: Any) -> None:
        size, padded = len(self._cells), np.pad(self._cells, 1, "wrap")
        around = (
            sum(padded[y : y + size, x : x + size] for y in range(3) for x in range(3))
            - self._cells
        )
        self._cells = ((around | self._cells) == 3).astype(np.uint8)

    def read(self) -> Cells:
        return self._cells.astype(np.uint32)


def new_board(device: Device, size: int) -> Board:
    """A seeded random board. `size` is a power of two, 16 or more."""
    cells = np.random.default_rng(0).integers(0, 2, (size, size), np.uint32)
    if device.backend == "cpu":
        return NumpyBoard(cells)
    board: Board = implementation("life", "Board", device)(device, cells)
    return board


def matches_numpy(device: Device, board: Board, steps: int = _CHECKED_STEPS) -> bool:
    expected = board.read()
    ceiling.submit(device, board.step, steps)
    for _ in range(steps):
        expected = next_generation(expected)
    device.wait()
    return bool(expected.any()) and np.array_equal(board.read(), expected)


def run(
    device: Device, seconds: float, perf_json: str | os.PathLike[str] | None
) -> tuple[Report, bool]:
    """Prints the report. Returns it, and whether generations round the run matched NumPy's."""
    board = new_board(device, _GPU_SIZE if device.is_gpu else _CPU_SIZE)
    right = matches_numpy(device, board)
    with watch(device=device, perf_json=perf_json) as w:
        deadline = time.perf_counter() + seconds
        while True:
            with w.batch(steps=_BATCH) as native:
                for _ in range(_BATCH):
                    board.step(native)
            w.wait()
            if time.perf_counter() > deadline:
                break
    return w.report(), right and matches_numpy(device, board)
