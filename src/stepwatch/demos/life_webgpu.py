"""Life in WGSL."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch.demos.life import Cells
from stepwatch.devices.protocol import Device

_GROUP = 16
_SOURCE = """
@group(0) @binding(0) var<storage, read> old: array<u32>;
@group(0) @binding(1) var<storage, read_write> next: array<u32>;

@compute @workgroup_size(16, 16)
fn life(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let size = groups.x * 16u;
    let last = size - 1u;
    let left = (id.x + last) & last;
    let right = (id.x + 1u) & last;
    let up = ((id.y + last) & last) * size;
    let row = id.y * size;
    let down = ((id.y + 1u) & last) * size;
    let around = old[up + left] + old[up + id.x] + old[up + right] + old[row + left]
               + old[row + right] + old[down + left] + old[down + id.x] + old[down + right];
    next[row + id.x] = u32((around | old[row + id.x]) == 3u);
}
"""


class Board:
    def __init__(self, device: Device, cells: Cells) -> None:
        gpu = self._gpu = device.native
        self._size = len(cells)
        self._buffers = [
            gpu.create_buffer_with_data(data=cells, usage="STORAGE|COPY_SRC") for _ in range(2)
        ]
        stage = {"module": gpu.create_shader_module(code=_SOURCE), "entry_point": "life"}
        self._pipeline = gpu.create_compute_pipeline(label="life", layout="auto", compute=stage)
        self._groups = [
            gpu.create_bind_group(
                layout=self._pipeline.get_bind_group_layout(0),
                entries=[
                    {"binding": i, "resource": {"buffer": each}} for i, each in enumerate(pair)
                ],
            )
            for pair in (self._buffers, self._buffers[::-1])
        ]

    def step(self, native: Any) -> None:
        compute = native.begin_compute_pass()
        compute.set_pipeline(self._pipeline)
        compute.set_bind_group(0, self._groups[0])
        compute.dispatch_workgroups(self._size // _GROUP, self._size // _GROUP)
        compute.end()
        self._buffers.reverse()
        self._groups.reverse()

    def read(self) -> Cells:
        data = self._gpu.queue.read_buffer(self._buffers[0])
        return np.frombuffer(data, np.uint32).reshape(self._size, self._size)
