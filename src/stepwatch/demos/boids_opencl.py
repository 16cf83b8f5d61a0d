"""Boids in OpenCL C."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos.boids import Birds, Rules

_SOURCE = """
kernel void steer(global const float4 *birds, global float2 *headings) {
    float4 me = birds[get_global_id(0)];
    float2 pull = 0, push = 0;
    float seen = 0;
    for (int i = 0; i < get_global_size(0); i++) {
        float2 offset = birds[i].xy - me.xy;
        offset = (offset - rint(offset)) * REACH;
        float distance = offset.x * offset.x + offset.y * offset.y;
        if (distance >= 1) continue;
        float near = i % KINDS == get_global_id(0) % KINDS ? 1 - distance : 0;
        pull += near * (ALIGN * birds[i].zw + GATHER * offset);
        push += max(0.0f, 1 - CROWDING * distance) * rsqrt(distance + SOFTENING) * offset;
        seen += near;
    }
    headings[get_global_id(0)] = normalize(me.zw + pull / seen - AVOID * push);
}

kernel void fly(global float4 *birds, global const float2 *headings) {
    int i = get_global_id(0);
    float2 position = birds[i].xy + SPEED * headings[i];
    birds[i] = (float4)(position - floor(position), headings[i]);
}
"""


class Flock:
    def __init__(self, device: Device, birds: Birds, rules: Rules) -> None:
        self._queue, self._count = device.native, len(birds)
        context, flags = self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self._buffers = [cl.Buffer(context, flags, hostbuf=birds) for _ in range(2)]
        constants = [f"-D{name.upper()}={value!r}" for name, value in rules.constants().items()]
        program = cl.Program(context, _SOURCE).build([*constants, "-cl-single-precision-constant"])
        self._kernels = [cl.Kernel(program, name) for name in ("steer", "fly")]

    def step(self, native: Any) -> None:
        for kernel in self._kernels:
            kernel(native, (self._count,), None, *self._buffers)

    def read(self) -> Birds:
        birds = np.empty((self._count, 4), np.float32)
        cl.enqueue_copy(self._queue, birds, self._buffers[0])
        return birds
