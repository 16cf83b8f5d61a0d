"""Runs PTX, which the driver compiles itself: the demos need no CUDA library or toolkit."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import addressof, byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.collect.devices.cuda import driver
from stepwatch.collect.devices.cuda.device import context_of
from stepwatch.collect.devices.cuda.streams import stream_handle
from stepwatch.collect.devices.protocol import Device

_HEADER = ".version 6.0\n.target sm_50\n.address_size 64\n"


class Program:
    """Kernels that each take two `buffers` the size of `data`. The first begins as a copy."""

    def __init__(self, device: Device, source: str, data: NDArray[Any]) -> None:
        self._data, self._bytes = data, c_size_t(data.nbytes)
        driver.call("cuCtxSetCurrent", c_void_p(context_of(device.index or 0)))
        self._module = driver.handle_from("cuModuleLoadData", (_HEADER + source).encode())
        self.buffers = [c_uint64(), c_uint64()]
        for buffer in self.buffers:
            driver.call("cuMemAlloc_v2", byref(buffer), self._bytes)
        driver.call("cuMemcpyHtoD_v2", self.buffers[0], c_void_p(data.ctypes.data), self._bytes)
        driver.call("cuCtxSynchronize")

    def kernel(self, name: str) -> int:
        return driver.handle_from("cuModuleGetFunction", c_void_p(self._module), name.encode())

    def launch(self, native: Any, kernel: int, grid: Sequence[int], block: Sequence[int]) -> None:
        arguments = (c_void_p * 2)(*map(addressof, self.buffers))
        stream = c_void_p(stream_handle(native))
        driver.call("cuLaunchKernel", c_void_p(kernel), *grid, *block, 0, stream, arguments, None)

    def read(self) -> NDArray[Any]:
        """The first buffer."""
        data = np.empty_like(self._data)
        driver.call("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), self.buffers[0], self._bytes)
        return data
