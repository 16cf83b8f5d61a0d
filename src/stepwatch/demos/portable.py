"""Kernels in the plain C that both HIP and Metal compile, and the programs that run them.

A kernel's body has the buffers `first` and `second`, its thread's `index`, and the macro `REAL`
for a pointer to a buffer's floats.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stepwatch.collect.devices.hip.runtime import HipError, checked
from stepwatch.collect.devices.metal.device import SHARED_STORAGE
from stepwatch.collect.devices.protocol import Device
from stepwatch.errors import DeviceUnavailableError

_GROUP = 64
_HIP_HEADER = "#define REAL(buffer) ((float *)buffer)\n"
_HIP_KERNEL = """
extern "C" __global__ void {name}(unsigned *first, unsigned *second) {{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    {body}
}}
"""
_METAL_HEADER = """
#include <metal_stdlib>
using namespace metal;
#define REAL(buffer) ((device float *)buffer)
"""
_METAL_KERNEL = """
kernel void {name}(device unsigned *first [[buffer(0)]], device unsigned *second [[buffer(1)]],
                   unsigned index [[thread_position_in_grid]]) {{
    {body}
}}
"""


class Program(Protocol):
    """Two `buffers` the size of some data, which the first holds at the start."""

    buffers: list[Any]

    def launch(self, native: Any, name: str, threads: int) -> None: ...

    def read(self) -> NDArray[Any]:
        """The first buffer."""


def _source(header: str, kernel: str, bodies: Mapping[str, str]) -> str:
    return header + "".join(kernel.format(name=name, body=body) for name, body in bodies.items())


class HipProgram:
    def __init__(self, device: Device, bodies: Mapping[str, str], data: NDArray[Any]) -> None:
        from hip import hip

        self._hip, self._device, self._data = hip, device, data
        checked(hip.hipSetDevice(device.index))
        module = checked(hip.hipModuleLoadData(self._compile(bodies)))
        self._kernels = {n: checked(hip.hipModuleGetFunction(module, n.encode())) for n in bodies}
        self.buffers = [checked(hip.hipMalloc(data.nbytes)) for _ in range(2)]
        kind = hip.hipMemcpyKind.hipMemcpyHostToDevice
        checked(hip.hipMemcpy(self.buffers[0], data, data.nbytes, kind))
        checked(hip.hipDeviceSynchronize())

    def _compile(self, bodies: Mapping[str, str]) -> bytearray:
        """With no target named, hiprtc compiles for the current device."""
        from hip import hiprtc

        source = _source(_HIP_HEADER, _HIP_KERNEL, bodies).encode()
        program = checked(hiprtc.hiprtcCreateProgram(source, b"demo", 0, [], []))
        try:
            checked(hiprtc.hiprtcCompileProgram(program, 0, []))
        except HipError as error:
            log = bytearray(checked(hiprtc.hiprtcGetProgramLogSize(program)))
            hiprtc.hiprtcGetProgramLog(program, log)
            words = log.decode(errors="replace").strip("\0\n")
            raise DeviceUnavailableError(f"the demo did not compile: {words}") from error
        self._code = bytearray(checked(hiprtc.hiprtcGetCodeSize(program)))  # modules load lazily
        checked(hiprtc.hiprtcGetCode(program, self._code))
        return self._code

    def launch(self, native: Any, name: str, threads: int) -> None:
        shape, arguments = (threads // _GROUP, 1, 1, _GROUP, 1, 1), tuple(self.buffers)
        stream = getattr(native, "cuda_stream", native)
        kernel = self._kernels[name]
        checked(self._hip.hipModuleLaunchKernel(kernel, *shape, 0, stream, None, arguments))

    def read(self) -> NDArray[Any]:
        self._device.wait()
        data, kind = np.empty_like(self._data), self._hip.hipMemcpyKind.hipMemcpyDeviceToHost
        checked(self._hip.hipMemcpy(data, self.buffers[0], data.nbytes, kind))
        return data


def _made(result: tuple[Any, Any]) -> Any:
    """PyObjC returns an object and an error."""
    if result[0] is None:
        raise DeviceUnavailableError(f"the demo did not compile: {result[1]}")
    return result[0]


class MetalProgram:
    def __init__(self, device: Device, bodies: Mapping[str, str], data: NDArray[Any]) -> None:
        self._device, self._data, gpu = device, data, device.native.device()
        source = _source(_METAL_HEADER, _METAL_KERNEL, bodies)
        library = _made(gpu.newLibraryWithSource_options_error_(source, None, None))
        new_pipeline = gpu.newComputePipelineStateWithFunction_error_
        self._pipelines = {
            name: _made(new_pipeline(library.newFunctionWithName_(name), None)) for name in bodies
        }
        self.buffers = [
            gpu.newBufferWithBytes_length_options_(data.tobytes(), data.nbytes, SHARED_STORAGE)
            for _ in range(2)
        ]

    def launch(self, native: Any, name: str, threads: int) -> None:
        encoder = native.computeCommandEncoder()
        encoder.setLabel_(name)
        encoder.setComputePipelineState_(self._pipelines[name])
        for index, buffer in enumerate(self.buffers):
            encoder.setBuffer_offset_atIndex_(buffer, 0, index)
        groups = (threads // _GROUP, 1, 1)
        encoder.dispatchThreadgroups_threadsPerThreadgroup_(groups, (_GROUP, 1, 1))
        encoder.endEncoding()

    def read(self) -> NDArray[Any]:
        self._device.wait()
        memory = self.buffers[0].contents().as_buffer(self._data.nbytes)
        return np.frombuffer(memory, self._data.dtype).reshape(self._data.shape).copy()


def program(device: Device, bodies: Mapping[str, str], data: NDArray[Any]) -> Program:
    return (HipProgram if device.backend == "hip" else MetalProgram)(device, bodies, data)
