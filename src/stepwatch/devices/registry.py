"""Finds the device for a name or for a user's own object."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from stepwatch.devices.cpu import CpuDevice
from stepwatch.devices.protocol import Device, Source
from stepwatch.errors import BadArgumentError, DeviceUnavailableError

ACCELERATORS = ("cuda", "webgpu", "opencl")
NAMES = (*ACCELERATORS, "cpu")
_NOT_BUILT = ("hip", "metal")


class Backend(Protocol):
    """What the module `stepwatch.devices.<name>.device` defines."""

    def discover(self) -> Sequence[Device]:
        """Starts every device, the best first, or raises DeviceUnavailableError."""

    def adopt(self, candidate: object) -> Device | None:
        """The device round a user's object, if the object is this backend's."""

    def sources(self) -> Sequence[Source]:
        """Sees whatever the program uses. It starts no device and imports no library."""


def _backend(name: str) -> Backend:
    return cast(Backend, import_module(f"stepwatch.devices.{name}.device"))


def check_name(name: str) -> None:
    if name in _NOT_BUILT:
        raise DeviceUnavailableError(f"this version of stepwatch has no {name} device")
    if name not in NAMES:
        raise BadArgumentError(f"unknown device {name!r}: choose from {', '.join(NAMES)}")


def discover(name: str) -> Sequence[Device]:
    """Every device of a backend, the best first. Raises an error that says why there is none."""
    check_name(name)
    return [CpuDevice()] if name == "cpu" else _backend(name).discover()


def adopt(candidate: object) -> Device:
    if Device in type(candidate).__mro__:
        return cast(Device, candidate)
    for name in ACCELERATORS:
        if device := _backend(name).adopt(candidate):
            return device
    raise BadArgumentError(
        f"a {type(candidate).__module__}.{type(candidate).__name__} is not a device: pass a name "
        f"({', '.join(NAMES)}), a PyTorch or CuPy stream, a wgpu device or a pyopencl queue"
    )


def for_submitting(device: object) -> Device:
    """A name, a user's object, or with None whichever of CUDA and the CPU the program is using."""
    if device is None:
        from stepwatch.devices.cuda import driver

        device = "cuda" if driver.current_context() else "cpu"
    return (discover(device)[0] if isinstance(device, str) else adopt(device)).pinned()


def sources(names: Sequence[str] = ACCELERATORS) -> list[Source]:
    return [source for name in names if name != "cpu" for source in _backend(name).sources()]
