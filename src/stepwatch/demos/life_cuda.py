"""Life in PTX, which the driver compiles itself: the demo needs no CUDA library or toolkit."""

from __future__ import annotations

from ctypes import addressof, byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from stepwatch.demos.life import Cells
from stepwatch.devices.cuda import driver
from stepwatch.devices.cuda.device import context_of, stream_handle
from stepwatch.devices.protocol import Device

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
.version 6.0
.target sm_50
.address_size 64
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
        self._size, self._bytes = len(cells), c_size_t(cells.nbytes)
        driver.call("cuCtxSetCurrent", c_void_p(context_of(device.index or 0)))
        module, self._kernel = c_void_p(), c_void_p()
        driver.call("cuModuleLoadData", byref(module), _SOURCE.encode())
        driver.call("cuModuleGetFunction", byref(self._kernel), module, b"life")
        self._buffers = [c_uint64(), c_uint64()]
        for buffer in self._buffers:
            driver.call("cuMemAlloc_v2", byref(buffer), self._bytes)
        driver.call("cuMemcpyHtoD_v2", self._buffers[0], c_void_p(cells.ctypes.data), self._bytes)
        driver.call("cuCtxSynchronize")

    def step(self, native: Any) -> None:
        blocks, arguments = self._size // _BLOCK, (c_void_p * 2)(*map(addressof, self._buffers))
        shape, stream = (blocks, blocks, 1, _BLOCK, _BLOCK, 1), c_void_p(stream_handle(native))
        driver.call("cuLaunchKernel", self._kernel, *shape, 0, stream, arguments, None)
        self._buffers.reverse()

    def read(self) -> Cells:
        cells = np.empty((self._size, self._size), np.uint32)
        driver.call("cuMemcpyDtoH_v2", c_void_p(cells.ctypes.data), self._buffers[0], self._bytes)
        return cells
