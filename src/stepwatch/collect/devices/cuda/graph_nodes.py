"""Reads what a CUDA graph launches, and says how two such lists differ.

Arguments are raw bytes. Their padding holds whatever was on the stack, which changes from one
call to the next, so only differences that cannot be such garbage are believed.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

from stepwatch.collect.devices.cuda import driver

_KERNEL, _COPY, _FILL = 0, 1, 2
_WITHOUT_ARGUMENTS = (5, 6, 7)  # an empty node, and the wait for or the record of an event
_INVALID_VALUE = 1  # what asking past the last parameter gives
_BUFFER, _BUFFER_SIZE = 1, 2  # in a launch's `extra`
_MEMORY_TYPE, _DEVICE_MEMORY = 2, 2
_SCALAR_BYTES, _WORD = 4, 8
_PLAIN_ARGUMENT_BYTES = 16  # longer ones are structures, with parts that are unused
# In CUDA_MEMCPY3D: each side's host and device address, then the width, height and depth.
_COPY_WORDS = (5, 6, 16, 17, 22, 23, 24)


class _KernelParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("shape", c_uint * 7),  # the grid, the block and the shared memory
        ("arguments", POINTER(c_void_p)),
        ("extra", POINTER(c_void_p)),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


class Node(NamedTuple):
    name: str
    shape: tuple[int, ...] = ()
    arguments: tuple[bytes, ...] = ()
    is_kernel: bool = False
    is_readable: bool = True  # otherwise what it is given is not known


def nodes_of(graph: int) -> list[Node]:
    count = c_size_t()
    driver.call("cuGraphGetNodes", c_void_p(graph), None, byref(count))
    handles = (c_void_p * count.value)()
    if count.value:
        driver.call("cuGraphGetNodes", c_void_p(graph), handles, byref(count))
    return [_node(c_void_p(handle)) for handle in handles]


def _node(handle: c_void_p) -> Node:
    kind, words = c_int(), (c_uint64 * 25)()
    driver.call("cuGraphNodeGetType", handle, byref(kind))
    if kind.value == _KERNEL:
        return _kernel(handle)
    if kind.value == _COPY and not driver.status_of("cuGraphMemcpyNodeGetParams", handle, words):
        return Node("a copy", tuple(words[i] for i in _COPY_WORDS))
    if kind.value == _FILL and not driver.status_of("cuGraphMemsetNodeGetParams", handle, words):
        return Node("a fill", (words[0], *words[2:5]))
    return Node(
        f"a node of type {kind.value}",
        is_kernel=kind.value not in (_COPY, _FILL),
        is_readable=kind.value in _WITHOUT_ARGUMENTS,
    )


def _kernel(handle: c_void_p) -> Node:
    parameters, name = _KernelParameters(), c_char_p()
    try:
        driver.call("cuGraphKernelNodeGetParams_v2", handle, byref(parameters))
        driver.call("cuFuncGetName", byref(name), c_void_p(parameters.function))
        arguments = tuple(_arguments(parameters))
    except (AttributeError, driver.CudaError):  # drivers before CUDA 12.4 lack some of these
        return Node("a kernel", is_kernel=True, is_readable=False)
    label = (name.value or b"a kernel").decode(errors="replace")
    return Node(label, tuple(parameters.shape), arguments, is_kernel=True)


def _arguments(parameters: _KernelParameters) -> Iterator[bytes]:
    """They are given one by one, or packed in one buffer."""
    function, offset, size = c_void_p(parameters.function), c_size_t(), c_size_t()
    extra = parameters.extra
    packed = (
        extra and extra[0] in (_BUFFER, _BUFFER_SIZE) and extra[1 if extra[0] == _BUFFER else 3]
    )
    for index in itertools.count():
        place = (function, c_size_t(index), byref(offset), byref(size))
        if (status := driver.status_of("cuFuncGetParamInfo", *place)) == _INVALID_VALUE:
            return
        if status or not (parameters.arguments or packed):
            raise driver.CudaError("a kernel's arguments cannot be read")
        address = parameters.arguments[index] if parameters.arguments else packed + offset.value
        yield ctypes.string_at(address, size.value)


def difference(first: Sequence[Node], second: Sequence[Node], third: Sequence[Node]) -> str | None:
    """Compares three periods in a row. The first may still hold garbage from before the capture."""
    if len({len(first), len(second), len(third)}) > 1:
        return f"they make {len(first)}, {len(second)} and {len(third)} launches"
    host_memory = _host_memory()
    for number, (a, b, c) in enumerate(zip(first, second, third, strict=True), 1):
        if not a.name == b.name == c.name:
            return f"launch {number} is not the same kernel"
        if b.shape != c.shape or (a.is_kernel and a.shape != b.shape):
            return f"launch {number} has another {'grid' if a.is_kernel else 'buffer or size'}"
        if any(map(_scalar_has_changed, a.arguments, b.arguments, c.arguments)):
            return f"launch {number} is given another value"
        for is_plain, before, was, now in _changed_words(a, b, c):
            if _is_on_the_device(was) and _is_on_the_device(now):
                return f"launch {number} is given another buffer"
            is_garbage = all(any(word in span for span in host_memory) for word in (was, now))
            if is_plain and before != was and not is_garbage:
                return f"launch {number} is given another value"
    return None


def _scalar_has_changed(*versions: bytes) -> bool:
    if len(versions[0]) == 1:  # an empty structure takes one byte too, so only a flag is believed
        return versions[0] == versions[2] and set(versions) == {b"\0", b"\1"}
    return len(versions[0]) <= _SCALAR_BYTES and len(set(versions)) > 1


def _changed_words(a: Node, b: Node, c: Node) -> Iterator[tuple[bool, int, int, int]]:
    for versions in zip(a.arguments, b.arguments, c.arguments, strict=False):
        size = len(versions[0])
        if size <= _SCALAR_BYTES or versions[1] == versions[2]:
            continue
        for at in range(0, size, _WORD):
            before, was, now = (
                int.from_bytes(each[at : at + _WORD], "little") for each in versions
            )
            if was != now:
                yield size <= _PLAIN_ARGUMENT_BYTES, before, was, now


def _is_on_the_device(address: int) -> bool:
    kind = c_uint()
    failed = driver.status_of("cuPointerGetAttribute", byref(kind), _MEMORY_TYPE, c_uint64(address))
    return not failed and kind.value == _DEVICE_MEMORY


def _host_memory() -> list[range]:
    with suppress(OSError):
        lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        return [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    return []
