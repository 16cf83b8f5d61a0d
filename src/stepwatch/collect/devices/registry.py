"""Finds the device for a name or for a user's own object, here or in another package."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from stepwatch.collect.devices.cpu import CpuDevice
from stepwatch.collect.devices.protocol import Device, Source
from stepwatch.errors import BadArgumentError, DeviceUnavailableError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "stepwatch.devices"
# The demo takes the first that has a GPU, so those that have run on hardware come first.
_MODULES = {
    "cuda": "cuda.device",
    "webgpu": "webgpu.device",
    "opencl": "opencl.device",
    "hip": "hip.device",
    "metal": "metal.device",
}
ACCELERATORS = tuple(_MODULES)
BUILT_IN = (*ACCELERATORS, "cpu")
UNTRIED = ("hip", "metal")  # on hardware


class Backend(Protocol):
    """What a device's module defines. Another package's needs only `discover`."""

    def discover(self) -> Sequence[Device]:
        """Starts every device, the best first, or raises DeviceUnavailableError."""

    def adopt(self, candidate: object) -> Device | None:
        """The device round a user's object, if the object is this backend's."""

    def sources(self) -> Sequence[Source]:
        """Sees whatever the program uses. It starts no device and imports no library."""


def _plugins() -> dict[str, EntryPoint]:
    """Looking takes tens of milliseconds, so it waits until no built-in device will do."""
    from importlib.metadata import entry_points

    return {
        each.name: each for each in entry_points(group=ENTRY_POINTS) if each.name not in BUILT_IN
    }


def names() -> list[str]:
    return [*ACCELERATORS, *sorted(_plugins()), "cpu"]


def backend(name: str) -> Backend:
    if name in _MODULES:
        return cast(Backend, import_module(f"stepwatch.collect.devices.{_MODULES[name]}"))
    if not (plugin := _plugins().get(name)):
        raise BadArgumentError(f"unknown device {name!r}: choose from {', '.join(names())}")
    try:
        return cast(Backend, plugin.load())
    except Exception as error:
        raise DeviceUnavailableError(f"{plugin.value} cannot be loaded: {error!r}") from error


def discover(name: str) -> Sequence[Device]:
    """Every device of a backend, the best first. Raises an error that says why there is none."""
    if name == "cpu":
        return [CpuDevice()]
    module = backend(name)
    try:
        found = list(module.discover())
    except DeviceUnavailableError:
        raise
    except Exception as error:
        raise DeviceUnavailableError(f"looking for {name} devices failed: {error!r}") from error
    if not found:
        raise DeviceUnavailableError(f"there is no {name} device here")
    return found


def _adopted_by_a_plugin(candidate: object) -> Device | None:
    for name in _plugins():
        try:
            adopt: Any = getattr(backend(name), "adopt", None)
        except DeviceUnavailableError:
            continue  # `stepwatch devices` says why
        if adopt and (device := adopt(candidate)):
            return cast(Device, device)
    return None


def adopt(candidate: object) -> Device:
    if Device in type(candidate).__mro__:
        return cast(Device, candidate)
    adopted = (backend(name).adopt(candidate) for name in ACCELERATORS)
    if device := next(filter(None, adopted), None) or _adopted_by_a_plugin(candidate):
        return device
    raise BadArgumentError(
        f"a {type(candidate).__module__}.{type(candidate).__name__} is not a device: pass a name "
        f"({', '.join(names())}), a PyTorch, CuPy or hip-python stream, a wgpu device, a pyopencl "
        "queue or a Metal command queue"
    )


def for_submitting(device: object) -> Device:
    """A name, a user's object, or with None the stream that the program uses, else the CPU."""
    if device is None:
        from stepwatch.collect.devices.cuda import driver
        from stepwatch.collect.devices.hip import device as hip

        device = "cuda" if driver.current_context() else "hip" if hip.in_use() else "cpu"
    return (discover(device)[0] if isinstance(device, str) else adopt(device)).pinned()


def sources(names: Sequence[str] = ACCELERATORS) -> list[Source]:
    """Those that follow the program. Another package's device has none."""
    return [source for name in names if name in _MODULES for source in backend(name).sources()]
