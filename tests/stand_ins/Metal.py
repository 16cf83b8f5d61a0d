"""PyObjC's Metal, as far as Apple documents the calls that we make.

A queue is a thread, and shaders are compiled for the processor. What Metal would abort the process
for aborts this one. Tests compare the selectors with the real binding's.
"""

import ctypes
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from types import SimpleNamespace

from objc import autoreleased

_COMMITTED, _COMPLETED, _ERROR = 2, 4, 5
_PRELUDE = """
#include <math.h>
#include <unistd.h>
namespace metal {}
#define kernel static
#define device
"""
_LAUNCHER = """
extern "C" void launch_{0}(unsigned *first, unsigned *second, unsigned threads) {{
    for (unsigned i = 0; i < threads; i++) {0}(first, second, i);
}}
"""
fate = {}  # a command buffer's label, to "error" or "dropped"


def _assert(holds, words):
    if not holds:
        print(f"failed assertion `{words}'", file=sys.stderr)
        os.abort()


class _Labelled:
    _label = None

    def label(self):
        return self._label

    def setLabel_(self, label):
        self._label = label


class Buffer:
    def __init__(self, data):
        self._memory = ctypes.create_string_buffer(bytes(data), len(data))

    def contents(self):
        return SimpleNamespace(as_buffer=lambda size: memoryview(self._memory).cast("B")[:size])


class Pipeline(_Labelled):
    def __init__(self, function):
        self._function = function


class Library:
    def __init__(self, library):
        self._library = library

    def newFunctionWithName_(self, name):
        return getattr(self._library, f"launch_{name}", None)


class _Encoder(_Labelled):
    def __init__(self, commands):
        _assert(not commands._is_encoding, "A command encoder is already encoding")
        _assert(commands._status < _COMMITTED, "_status < MTLCommandBufferStatusCommitted")
        commands._is_encoding, self._commands = True, commands

    def endEncoding(self):
        _assert(self._commands, "endEncoding has already been called")
        self._commands._is_encoding, self._commands = False, None

    def __del__(self):
        _assert(not self._commands, "Command encoder released without endEncoding")


class BlitEncoder(_Encoder):
    def fillBuffer_range_value_(self, buffer, span, value):
        start, length = span
        _assert(not start % 4 and not length % 4, "the range must be a multiple of 4")
        self._commands._work.append(
            lambda: ctypes.memset(ctypes.byref(buffer._memory, start), value, length)
        )


class ComputeEncoder(_Encoder):
    def __init__(self, commands):
        super().__init__(commands)
        self._pipeline, self._slots = None, {}

    def setComputePipelineState_(self, pipeline):
        self._pipeline = pipeline

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        self._slots[index] = (buffer, offset)

    def setBufferOffset_atIndex_(self, offset, index):
        _assert(index in self._slots, "no buffer is bound there")
        self._slots[index] = (self._slots[index][0], offset)

    def setBytes_length_atIndex_(self, data, length, index):
        self._slots[index] = (Buffer(bytes(data)[:length]), 0)

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, threads):
        _assert(self._pipeline and len(self._slots) == 2, "missing a pipeline or a binding")
        function, slots = self._pipeline._function, [self._slots[0], self._slots[1]]
        self._commands._work.append(
            lambda: function(
                *(ctypes.byref(buffer._memory, offset) for buffer, offset in slots),
                groups[0] * threads[0],
            )
        )


class CommandBuffer(_Labelled):
    def __init__(self, owner):
        self._queue, self._status, self._is_encoding = owner, 0, False
        self._work, self._handlers, self._timestamps = [], [], (0.0, 0.0)
        self._done = threading.Event()

    def computeCommandEncoder(self):
        return autoreleased(ComputeEncoder(self))

    def blitCommandEncoder(self):
        return autoreleased(BlitEncoder(self))

    def addCompletedHandler_(self, handler):
        _assert(self._status < _COMMITTED, "Completed handler provided after commit call")
        self._handlers.append(handler)

    def commit(self):
        _assert(self._status < _COMMITTED, "commit an already committed command buffer")
        _assert(not self._is_encoding, "commit command buffer with uncommitted encoder")
        self._status = _COMMITTED
        self._queue._committed.put(self)

    def waitUntilCompleted(self):
        self._done.wait()

    def status(self):
        return self._status

    def error(self):
        failure = SimpleNamespace(localizedDescription=lambda: "Caused GPU Timeout Error")
        return failure if self._status == _ERROR else None

    def GPUStartTime(self):
        return self._timestamps[0]

    def GPUEndTime(self):
        return self._timestamps[1]

    def _run(self):
        start, end = time.monotonic() + 86_400, fate.get(self._label)
        for each in [] if end else self._work:
            each()
        if self._work:
            self._timestamps = (start, time.monotonic() + 86_400)
        self._status = _ERROR if end == "error" else _COMPLETED
        for handler in self._handlers:
            handler(self)
        self._queue._places.release()
        self._done.set()

    def __del__(self):
        if self._status < _COMMITTED:
            self._queue._places.release()


class CommandQueue:
    def __init__(self, gpu):
        self._gpu, self._places, self._committed = gpu, threading.Semaphore(64), queue.Queue()
        threading.Thread(target=self._run, daemon=True).start()

    def device(self):
        return self._gpu

    def commandBuffer(self):
        self._places.acquire()
        return autoreleased(CommandBuffer(self))

    def _run(self):
        while True:
            self._committed.get()._run()


@cache
def _compiled(source):
    launchers = map(_LAUNCHER.format, re.findall(r"kernel void (\w+)", source))
    code = _PRELUDE + source.replace("#include <metal_stdlib>", "") + "".join(launchers)
    with tempfile.TemporaryDirectory() as folder:
        command = f"g++ -O2 -w -shared -fPIC -x c++ - -o {folder}/shaders.so".split()
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.CDLL(f"{folder}/shaders.so")


class Device:
    def name(self):
        return "stand-in Apple GPU"

    def registryID(self):
        return 0x1_0000_04D2

    def newCommandQueue(self):
        return CommandQueue(self)

    def newBufferWithLength_options_(self, length, options):
        return Buffer(bytes(length))

    def newBufferWithBytes_length_options_(self, data, length, options):
        return Buffer(data[:length])

    def newLibraryWithSource_options_error_(self, source, options, error):
        return Library(_compiled(source)), None

    def newComputePipelineStateWithFunction_error_(self, function, error):
        return Pipeline(function), None


def MTLCreateSystemDefaultDevice():
    return Device()
