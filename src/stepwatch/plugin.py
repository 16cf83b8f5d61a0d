"""What another package needs to add a device. docs/architecture.md has an example."""

from stepwatch.collect.devices.protocol import Device, Submission, Timing
from stepwatch.errors import DeviceUnavailableError

__all__ = ["Device", "DeviceUnavailableError", "Submission", "Timing"]
