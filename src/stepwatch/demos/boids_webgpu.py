"""Boids in WGSL, and how they are drawn."""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos import shaders
from stepwatch.demos.boids import GROUP, Birds, Rules

_SOURCE = """
@group(0) @binding(0) var<storage, read_write> birds: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> headings: array<vec2f>;

@compute @workgroup_size(GROUP)
fn steer(@builtin(global_invocation_id) id: vec3u) {
    let me = birds[id.x];
    var pull = vec2f();
    var push = vec2f();
    var seen = 0.0;
    for (var i = 0u; i < COUNT; i++) {
        let other = birds[i];
        let offset = (other.xy - me.xy - round(other.xy - me.xy)) * REACH;
        let distance = dot(offset, offset);
        let near = max(0.0, 1.0 - distance) * f32(i % KINDS == id.x % KINDS);
        pull += near * (ALIGN * other.zw + GATHER * offset);
        push += max(0.0, 1.0 - CROWDING * distance) * inverseSqrt(distance + SOFTENING) * offset;
        seen += near;
    }
    headings[id.x] = normalize(me.zw + pull / seen - AVOID * push);
}

@compute @workgroup_size(GROUP)
fn fly(@builtin(global_invocation_id) id: vec3u) {
    birds[id.x] = vec4f(fract(birds[id.x].xy + SPEED * headings[id.x]), headings[id.x]);
}
"""
_PICTURE = """
@group(0) @binding(0) var<storage, read> birds: array<vec4f>;
struct Corner { @builtin(position) at: vec4f, @location(0) colour: vec3f }

@vertex
fn vertex(@builtin(vertex_index) index: u32) -> Corner {
    var shape = array(vec2f(1.0, 0.0), vec2f(-0.7, 0.5), vec2f(-0.7, -0.5));
    let bird = birds[index / 3u];
    let corner = shape[index % 3u] * 0.075 / REACH;
    let at = bird.xy + corner.x * bird.zw + corner.y * vec2f(-bird.w, bird.z);
    let hue = 0.55 + 0.45 * cos(6.28 * f32(index / 3u % KINDS) / KINDS + vec3f(0.0, 2.1, 4.2));
    return Corner(vec4f(at * 2.0 - 1.0, 0.0, 1.0), hue);
}

@fragment
fn fragment(corner: Corner) -> @location(0) vec4f { return vec4f(corner.colour, 1.0); }
"""


class Flock:
    def __init__(self, device: Device, birds: Birds, rules: Rules) -> None:
        gpu = self._gpu = device.native
        self._count = len(birds)
        values = {**rules.constants(), "count": len(birds)}
        self._constants = "".join(f"const {k.upper()} = {v!r};\n" for k, v in values.items())
        self._buffers = [
            gpu.create_buffer_with_data(data=birds, usage="STORAGE|COPY_SRC") for _ in range(2)
        ]
        code = self._constants + _SOURCE
        pipelines = [shaders.compute_pipeline(gpu, code, name) for name in ("steer", "fly")]
        self._kernels = [(each, shaders.bind(gpu, each, self._buffers)) for each in pipelines]

    def step(self, native: Any) -> None:
        for pipeline, group in self._kernels:
            shaders.dispatch(native, pipeline, group, self._count // GROUP)

    def read(self) -> Birds:
        return np.frombuffer(self._gpu.queue.read_buffer(self._buffers[0]), np.float32).reshape(
            -1, 4
        )

    def picture(self) -> shaders.Picture:
        return shaders.Picture(self._constants + _PICTURE, self._buffers[0], 3 * self._count)
