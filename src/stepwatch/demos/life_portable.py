"""Life for HIP and Metal."""

from __future__ import annotations

from typing import Any

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos.life import Cells
from stepwatch.demos.portable import program

_LIFE = """
    unsigned x = index % size, y = index / size, block = 0;
    for (unsigned row = y + size - 1; row <= y + size + 1; row++)
        for (unsigned column = x + size - 1; column <= x + size + 1; column++)
            block += first[row % size * size + column % size];
    second[index] = ((block - first[index]) | first[index]) == 3;
"""


class Board:
    def __init__(self, device: Device, cells: Cells) -> None:
        self._cells = cells.size
        body = f"const unsigned size = {len(cells)};{_LIFE}"
        self._program = program(device, {"life": body}, cells)

    def step(self, native: Any) -> None:
        self._program.launch(native, "life", self._cells)
        self._program.buffers.reverse()

    def read(self) -> Cells:
        return self._program.read()
