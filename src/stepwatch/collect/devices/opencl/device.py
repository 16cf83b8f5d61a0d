"""A pyopencl queue as a device."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from threading import get_ident
from typing import Any

from stepwatch.collect.devices.opencl.fences import Fence, Readback
from stepwatch.collect.devices.opencl.source import SOURCE, STATUS
from stepwatch.collect.devices.protocol import Device, Source, Submission, Timing
from stepwatch.errors import DeviceUnavailableError

_GPU = 4


class OpenClDevice(Device):
    backend = "opencl"

    def __init__(self, queue: Any) -> None:
        self._native = queue
        self.name = queue.device.name.strip()
        self.is_gpu = bool(queue.device.type & _GPU)
        self.waits_asleep = not self.is_gpu  # GPU drivers may spin
        self._lane = SOURCE.lane(queue)
        self.index = self._lane.device
        self.clock = SOURCE.method if self._lane.clock else None
        self._readback = Readback(queue)
        self._has_hooks = False

    @property
    def native(self) -> Any:
        return self._native

    def open(self, timed: bool = True) -> Submission:
        if not timed:
            return Submission(self.native)
        if not self._has_hooks:
            SOURCE.patches.acquire(self)
            self._has_hooks = True
        fence = Fence(self._readback)
        if self.clock:
            SOURCE.open_submissions[get_ident()] = (self._lane, fence.launches)
        return Submission(self.native, fence)

    def abandon(self, submission: Submission) -> None:
        if submission.state:
            SOURCE.open_submissions.pop(get_ident(), None)

    def commit(self, submission: Submission) -> None:
        self.abandon(submission)
        if submission.state:
            submission.fence = submission.state.enqueue()
        else:
            submission.fence = sys.modules["pyopencl"].enqueue_marker(self.native)
        self.native.flush()

    def wait(self, submission: Submission | None = None) -> None:
        if submission:
            submission.fence.wait()
        else:
            self.native.finish()

    def is_done(self, submission: Submission) -> bool:
        status: int = submission.fence.get_info(STATUS)
        if status < 0:
            raise RuntimeError(f"OpenCL error {status}")
        return not status

    def has_run(self, submission: Submission) -> bool:
        return bool(submission.state.has_run())

    def timing(self, submission: Submission) -> Timing | None:
        fence: Fence = submission.state
        return fence.timing(self._lane.clock)

    def sources(self) -> Sequence[Source]:
        return sources()

    def close(self) -> None:
        self._has_hooks = False
        SOURCE.patches.release(self)


def _can_build(device: Any) -> bool:
    """PoCL's compiler calls a processor that is newer than it "generic", and then refuses that."""
    return not re.search(r"(?i)pocl.*x86_64.*-generic$", device.version)


def discover() -> Sequence[Device]:
    try:
        import pyopencl as cl
    except ImportError as error:
        raise DeviceUnavailableError(
            f"pyopencl cannot be imported ({error}): pip install 'pyopencl[pocl]'"
        ) from error
    profiled = cl.command_queue_properties.PROFILING_ENABLE
    try:
        listed = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        found = [
            OpenClDevice(cl.CommandQueue(cl.Context([device]), properties=profiled))
            for device in filter(_can_build, listed)
        ]
    except cl.Error as error:
        raise DeviceUnavailableError(f"no OpenCL driver works ({error}): install PoCL") from error
    if listed and not found:
        raise DeviceUnavailableError(
            "this PoCL is too old to build kernels for this processor: install the system's "
            "(pocl-opencl-icd on Debian and Ubuntu)"
        )
    if not found:
        raise DeviceUnavailableError("no OpenCL driver has a device: install PoCL")
    return sorted(found, key=lambda device: not device.is_gpu)


def adopt(candidate: object) -> Device | None:
    cl = sys.modules.get("pyopencl")
    return OpenClDevice(candidate) if cl and isinstance(candidate, cl.CommandQueue) else None


def sources() -> Sequence[Source]:
    return [SOURCE]
