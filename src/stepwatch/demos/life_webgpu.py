"""Life in WGSL."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos import shaders
from stepwatch.demos.life import Cells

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
_PICTURE = f"""{shaders.WHOLE_VIEWPORT}
@group(0) @binding(0) var<storage, read> cells: array<u32>;

@fragment
fn fragment(corner: Corner) -> @location(0) vec4f {{
    let at = vec2u(corner.uv * f32(SIZE));
    return vec4f(vec3f(0.4, 0.9, 0.6) * f32(cells[at.y * SIZE + at.x]), 1.0);
}}
"""


class Board:
    def __init__(self, device: Device, cells: Cells) -> None:
        gpu = self._gpu = device.native
        self._size = len(cells)
        self._buffers = [
            gpu.create_buffer_with_data(data=cells, usage="STORAGE|COPY_SRC") for _ in range(2)
        ]
        self._pipeline = shaders.compute_pipeline(gpu, _SOURCE, "life")
        self._groups = [
            shaders.bind(gpu, self._pipeline, pair) for pair in (self._buffers, self._buffers[::-1])
        ]
        self._shown: Any = None

    def step(self, native: Any) -> None:
        groups = self._size // _GROUP
        shaders.dispatch(native, self._pipeline, self._groups[0], groups, groups)
        if self._shown:
            native.copy_buffer_to_buffer(self._buffers[1], 0, self._shown, 0, self._shown.size)
        self._buffers.reverse()
        self._groups.reverse()

    def read(self) -> Cells:
        data = self._gpu.queue.read_buffer(self._buffers[0])
        return np.frombuffer(data, np.uint32).reshape(self._size, self._size)

    def picture(self) -> shaders.Picture:
        """From now on each generation is copied, since a frame cannot know which buffer is new."""
        self._shown = self._gpu.create_buffer(size=self._buffers[0].size, usage="STORAGE|COPY_DST")
        return shaders.Picture(f"const SIZE = {self._size}u;{_PICTURE}", self._shown)
