"""The host as a device: work runs as it is recorded, and there is no device clock."""

from __future__ import annotations

from stepwatch.collect.devices.protocol import Device, Submission, Timing
from stepwatch.host import processor_name


class CpuDevice(Device):
    backend = "cpu"
    clock = None

    def __init__(self) -> None:
        self.name = processor_name()

    @property
    def native(self) -> None:
        return None

    def open(self, timed: bool = True) -> Submission:
        return Submission(None)

    def commit(self, submission: Submission) -> None:
        """The work has already run."""

    def wait(self, submission: Submission | None = None) -> None:
        """The work has already run."""

    def is_done(self, submission: Submission) -> bool:
        return True

    def has_run(self, submission: Submission) -> bool:
        return True

    def timing(self, submission: Submission) -> Timing | None:
        return None
