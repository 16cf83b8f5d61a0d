"""Boids for HIP and Metal. `first` holds the birds, and `second` their new headings."""

from __future__ import annotations

from string import Template
from typing import Any

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos.boids import Birds, Rules
from stepwatch.demos.portable import program

_KERNELS = {
    "steer": """
    auto me = REAL(first) + 4 * index;
    float pull[2] = {0, 0}, push[2] = {0, 0}, turned[2], offset[2], seen = 0;
    for (unsigned i = 0; i < $count; i++) {
        auto other = REAL(first) + 4 * i;
        for (int k = 0; k < 2; k++)
            offset[k] = (other[k] - me[k] - rint(other[k] - me[k])) * $reach;
        float apart = offset[0] * offset[0] + offset[1] * offset[1];
        if (apart >= 1) continue;
        float weight = i % $kinds == index % $kinds ? 1 - apart : 0;
        float crowded = fmax(0.0f, 1 - $crowding * apart) / sqrt(apart + $softening);
        for (int k = 0; k < 2; k++) {
            pull[k] += weight * ($align * other[2 + k] + $gather * offset[k]);
            push[k] += crowded * offset[k];
        }
        seen += weight;
    }
    for (int k = 0; k < 2; k++) turned[k] = me[2 + k] + pull[k] / seen - $avoid * push[k];
    float norm = sqrt(turned[0] * turned[0] + turned[1] * turned[1]);
    for (int k = 0; k < 2; k++) REAL(second)[2 * index + k] = turned[k] / norm;
    """,
    "fly": """
    auto me = REAL(first) + 4 * index;
    for (int k = 0; k < 2; k++) {
        me[2 + k] = REAL(second)[2 * index + k];
        float position = me[k] + $speed * me[2 + k];
        me[k] = position - floor(position);
    }
    """,
}


class Flock:
    def __init__(self, device: Device, birds: Birds, rules: Rules) -> None:
        self._count = len(birds)
        literals = {
            name: f"{value:e}f" if isinstance(value, float) else value
            for name, value in (rules.constants() | {"count": self._count}).items()
        }
        bodies = {name: Template(body).substitute(literals) for name, body in _KERNELS.items()}
        self._program = program(device, bodies, birds)

    def step(self, native: Any) -> None:
        for name in _KERNELS:
            self._program.launch(native, name, self._count)

    def read(self) -> Birds:
        return self._program.read()
