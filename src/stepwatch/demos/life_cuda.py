"""Life in PTX."""

from __future__ import annotations

from typing import Any

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos.life import Cells
from stepwatch.demos.ptx import Program

_BLOCK = 16
_LOAD = """
    add.s32 column, x, {dx};  and.b32 column, column, last;
    add.s32 row, y, {dy};     and.b32 row, row, last;
    mad.lo.u32 index, row, size, column;
    mad.wide.u32 address, index, 4, old;
    ld.global.u32 cell, [address];
"""
_ADD = _LOAD + "add.u32 around, around, cell;"
_NEIGHBOURS = [(dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dx or dy]
_SOURCE = f"""
.visible .entry life(.param .u64 old_cells, .param .u64 next_cells) {{
    .reg .u32 x, y, size, last, column, row, index, cell, around;
    .reg .u64 old, next, address;
    .reg .pred alive;
    ld.param.u64 old, [old_cells];    cvta.to.global.u64 old, old;
    ld.param.u64 next, [next_cells];  cvta.to.global.u64 next, next;
    mov.u32 size, %nctaid.x;  mul.lo.u32 size, size, {_BLOCK};  sub.u32 last, size, 1;
    mov.u32 x, %ctaid.x;  mov.u32 index, %tid.x;  mad.lo.u32 x, x, {_BLOCK}, index;
    mov.u32 y, %ctaid.y;  mov.u32 index, %tid.y;  mad.lo.u32 y, y, {_BLOCK}, index;
    mov.u32 around, 0;
    {"".join(_ADD.format(dx=dx, dy=dy) for dx, dy in _NEIGHBOURS)}
    {_LOAD.format(dx=0, dy=0)}
    or.b32 around, around, cell;
    setp.eq.u32 alive, around, 3;
    selp.u32 cell, 1, 0, alive;
    mad.wide.u32 address, index, 4, next;
    st.global.u32 [address], cell;
    ret;
}}
"""


class Board:
    def __init__(self, device: Device, cells: Cells) -> None:
        self._program = Program(device, _SOURCE, cells)
        self._kernel, self._blocks = self._program.kernel("life"), len(cells) // _BLOCK

    def step(self, native: Any) -> None:
        grid = (self._blocks, self._blocks, 1)
        self._program.launch(native, self._kernel, grid, (_BLOCK, _BLOCK, 1))
        self._program.buffers.reverse()

    def read(self) -> Cells:
        return self._program.read()
