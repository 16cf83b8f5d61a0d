"""What devices this machine has, and why others are missing."""

from __future__ import annotations

from dataclasses import dataclass

from stepwatch.collect.devices import registry
from stepwatch.collect.devices.cuda.source import sampler_status
from stepwatch.collect.devices.protocol import Device
from stepwatch.errors import DeviceUnavailableError


@dataclass(frozen=True)
class Finding:
    backend: str
    name: str | None  # None when the backend has no device here
    detail: str  # the clock, or the reason
    position: int = 0  # among its backend's devices

    @property
    def untried(self) -> bool:
        return self.backend in registry.UNTRIED


def _clock(device: Device) -> str:
    if device.backend == "cuda":
        return sampler_status()
    return device.clock or "no device clock: host times only"


def survey() -> list[Finding]:
    found = []
    for name in registry.names():
        try:
            devices = enumerate(registry.discover(name))
            found += [Finding(name, each.name, _clock(each), at) for at, each in devices]
        except DeviceUnavailableError as error:
            found.append(Finding(name, None, str(error)))
    return found


def best_device() -> Device:
    """A GPU, else OpenCL on the processor, else the processor itself."""
    fallback = registry.discover("cpu")[0]
    for name in registry.ACCELERATORS:
        try:
            device = registry.discover(name)[0]
        except DeviceUnavailableError:
            continue
        if device.is_gpu:
            return device
        if name == "opencl":
            fallback = device
    return fallback
