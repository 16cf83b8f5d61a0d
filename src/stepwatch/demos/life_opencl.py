"""Life in OpenCL C."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos.life import Cells

_SOURCE = """
kernel void life(global const uint *old, global uint *next) {
    uint x = get_global_id(0), y = get_global_id(1), size = get_global_size(0), last = size - 1;
    uint left = (x - 1) & last, right = (x + 1) & last;
    uint up = ((y - 1) & last) * size, row = y * size, down = ((y + 1) & last) * size;
    uint around = old[up + left] + old[up + x] + old[up + right] + old[row + left]
                + old[row + right] + old[down + left] + old[down + x] + old[down + right];
    next[row + x] = (around | old[row + x]) == 3;
}
"""


class Board:
    def __init__(self, device: Device, cells: Cells) -> None:
        self._queue, self._shape = device.native, cells.shape
        context, flags = self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self._buffers = [cl.Buffer(context, flags, hostbuf=cells) for _ in range(2)]
        self._kernel = cl.Kernel(cl.Program(context, _SOURCE).build(), "life")

    def step(self, native: Any) -> None:
        self._kernel(native, self._shape, None, *self._buffers)
        self._buffers.reverse()

    def read(self) -> Cells:
        cells = np.empty(self._shape, np.uint32)
        cl.enqueue_copy(self._queue, cells, self._buffers[0])
        return cells
