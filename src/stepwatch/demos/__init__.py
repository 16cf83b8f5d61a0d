"""Small programs that show stepwatch at work, on each device."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from stepwatch.collect.devices import registry
from stepwatch.collect.devices.protocol import Device
from stepwatch.errors import DeviceUnavailableError

_DIALECTS = {"hip": "portable", "metal": "portable"}


def implementation(demo: str, name: str, device: Device) -> Any:
    """The class `name` that runs a demo on this device. Another package may bring its own."""
    if device.backend in registry.ACCELERATORS:
        dialect = _DIALECTS.get(device.backend, device.backend)
        return getattr(import_module(f"stepwatch.demos.{demo}_{dialect}"), name)
    if found := getattr(registry.backend(device.backend), name, None):
        return found
    raise DeviceUnavailableError(f"the package that adds {device.backend} has no {name} for {demo}")
