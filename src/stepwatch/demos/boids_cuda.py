"""Boids in PTX."""

from __future__ import annotations

import struct
from string import Template
from typing import Any

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos.boids import GROUP, Birds, Rules
from stepwatch.demos.ptx import Program

_ENTRY = """(.param .u64 all_birds, .param .u64 all_headings) {
    .reg .u32 index, i, kin;
    .reg .u64 other, me, heading;
    .reg .f32 x, y, u, v, dx, dy, ou, ov, t, distance, weight, seen, pullx, pully, pushx, pushy;
    .reg .pred more, alike;
    ld.param.u64 other, [all_birds];       cvta.to.global.u64 other, other;
    ld.param.u64 heading, [all_headings];  cvta.to.global.u64 heading, heading;
    mov.u32 index, %ctaid.x;  mov.u32 i, %tid.x;  mad.lo.u32 index, index, $group, i;
    mad.wide.u32 me, index, 16, other;     mad.wide.u32 heading, index, 8, heading;
    ld.global.v4.f32 {x, y, u, v}, [me];
"""
_SOURCE = """
.visible .entry steer$entry
    mov.f32 seen, 0.0;  mov.f32 pullx, 0.0;  mov.f32 pully, 0.0;
    mov.f32 pushx, 0.0;  mov.f32 pushy, 0.0;  mov.u32 i, 0;
next_bird:
    ld.global.v4.f32 {dx, dy, ou, ov}, [other];
    sub.f32 dx, dx, x;  cvt.rni.f32.f32 t, dx;  sub.f32 dx, dx, t;  mul.f32 dx, dx, $reach;
    sub.f32 dy, dy, y;  cvt.rni.f32.f32 t, dy;  sub.f32 dy, dy, t;  mul.f32 dy, dy, $reach;
    mul.f32 distance, dx, dx;  fma.rn.f32 distance, dy, dy, distance;
    sub.f32 weight, 1.0, distance;  max.f32 weight, weight, 0.0;
    xor.b32 kin, i, index;  rem.u32 kin, kin, $kinds;  setp.eq.u32 alike, kin, 0;
    selp.f32 weight, weight, 0.0, alike;  add.f32 seen, seen, weight;
    mul.f32 t, ou, $align;  fma.rn.f32 t, dx, $gather, t;  fma.rn.f32 pullx, weight, t, pullx;
    mul.f32 t, ov, $align;  fma.rn.f32 t, dy, $gather, t;  fma.rn.f32 pully, weight, t, pully;
    mul.f32 t, distance, $crowding;  sub.f32 weight, 1.0, t;  max.f32 weight, weight, 0.0;
    add.f32 t, distance, $softening;  rsqrt.approx.f32 t, t;  mul.f32 weight, weight, t;
    fma.rn.f32 pushx, weight, dx, pushx;  fma.rn.f32 pushy, weight, dy, pushy;
    add.u64 other, other, 16;  add.u32 i, i, 1;  setp.lt.u32 more, i, $count;
    @more bra next_bird;
    div.rn.f32 t, pullx, seen;  add.f32 u, u, t;  mul.f32 t, pushx, $avoid;  sub.f32 u, u, t;
    div.rn.f32 t, pully, seen;  add.f32 v, v, t;  mul.f32 t, pushy, $avoid;  sub.f32 v, v, t;
    mul.f32 t, u, u;  fma.rn.f32 t, v, v, t;  rsqrt.approx.f32 t, t;
    mul.f32 u, u, t;  mul.f32 v, v, t;
    st.global.v2.f32 [heading], {u, v};
    ret;
}
.visible .entry fly$entry
    ld.global.v2.f32 {u, v}, [heading];
    fma.rn.f32 x, u, $speed, x;  cvt.rmi.f32.f32 t, x;  sub.f32 x, x, t;
    fma.rn.f32 y, v, $speed, y;  cvt.rmi.f32.f32 t, y;  sub.f32 y, y, t;
    st.global.v4.f32 [me], {x, y, u, v};
    ret;
}
"""


def source(count: int, rules: Rules) -> str:
    literals = {
        name: "0f" + struct.pack(">f", value).hex() if isinstance(value, float) else value
        for name, value in rules.constants().items()
    }
    return Template(_SOURCE.replace("$entry", _ENTRY)).substitute(literals, count=count)


class Flock:
    def __init__(self, device: Device, birds: Birds, rules: Rules) -> None:
        self._program = Program(device, source(len(birds), rules), birds)
        self._kernels = [self._program.kernel(name) for name in ("steer", "fly")]
        self._grid = (len(birds) // GROUP, 1, 1)

    def step(self, native: Any) -> None:
        for kernel in self._kernels:
            self._program.launch(native, kernel, self._grid, (GROUP, 1, 1))

    def read(self) -> Birds:
        return self._program.read()
