"""A wgpu device as a device."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from threading import get_ident
from typing import Any

from stepwatch.collect.devices import waits
from stepwatch.collect.devices.protocol import Device, Source, Submission, Timing
from stepwatch.collect.devices.webgpu import native
from stepwatch.collect.devices.webgpu.fences import Fences
from stepwatch.collect.devices.webgpu.source import SOURCE
from stepwatch.errors import DeviceUnavailableError

_ADAPTER_ORDER = ("DiscreteGPU", "IntegratedGPU")


class WebGpuDevice(Device):
    backend = "webgpu"
    defers = counts_passes = True

    def __init__(self, device: Any) -> None:
        try:
            native.check_version()
        except RuntimeError as error:
            raise DeviceUnavailableError(str(error)) from error
        self._native = device
        self.is_gpu = device.adapter.info["adapter_type"] in _ADAPTER_ORDER
        self._queries = SOURCE.queries(device)
        self.index, self.name = self._queries.index, self._queries.name
        self.clock = SOURCE.method if self._queries.clock.period_ns else None
        self._fences = Fences(device, self._queries.clock.period_ns)

    @property
    def native(self) -> Any:
        return self._native

    def open(self, timed: bool = True) -> Submission:
        submission = Submission(self.native.create_command_encoder())
        if timed:
            SOURCE.patches.acquire(self)
            submission.state = self._fences.begin(submission.native)
        SOURCE.open_submissions[get_ident()] = submission
        return submission

    def abandon(self, submission: Submission) -> None:
        SOURCE.open_submissions.pop(get_ident(), None)

    def commit(self, submission: Submission) -> None:
        self.abandon(submission)
        fence = submission.state
        if fence:
            fence.end(submission.native)
        self.native.queue.submit([submission.native.finish()])
        submission.fence = fence.fetch() if fence else native.when_work_is_done(self.native)

    def wait(self, submission: Submission | None = None) -> None:
        waited = submission or Submission(None, fence=native.when_work_is_done(self.native))
        waits.poll_until(lambda: self.is_done(waited))

    def is_done(self, submission: Submission) -> bool:
        if not submission.fence.done:
            native.poll(self.native)
        if submission.fence.done and not submission.fence.succeeded:
            raise RuntimeError("wgpu reported that its work failed")
        return bool(submission.fence.done)

    def has_run(self, submission: Submission) -> bool:
        return bool(submission.fence.succeeded and submission.state.has_run())

    def timing(self, submission: Submission) -> Timing | None:
        return self._fences.timing(submission.state)

    def sources(self) -> Sequence[Source]:
        return sources()

    def close(self) -> None:
        SOURCE.patches.release(self)


def _rank(adapter: Any) -> tuple[bool, int]:
    kind = adapter.info["adapter_type"]
    order = _ADAPTER_ORDER.index(kind) if kind in _ADAPTER_ORDER else len(_ADAPTER_ORDER)
    return adapter.info["backend_type"] == "OpenGL", order


def discover() -> Sequence[Device]:
    try:
        import wgpu
    except ImportError as error:
        raise DeviceUnavailableError(
            f"wgpu cannot be imported ({error}): pip install wgpu"
        ) from error
    found: list[Device] = []
    reason = "it found no adapter"
    for adapter in sorted(wgpu.gpu.enumerate_adapters_sync(), key=_rank):
        if found and adapter.info["backend_type"] == "OpenGL":
            break  # the same hardware again, through a synchronous driver
        try:
            features = sorted({"timestamp-query"} & adapter.features)
            found.append(WebGpuDevice(adapter.request_device_sync(required_features=features)))
        except RuntimeError as error:
            reason = str(error)
    if not found:
        raise DeviceUnavailableError(f"wgpu has no device ({reason}): install a Vulkan driver")
    return found


def adopt(candidate: object) -> Device | None:
    wgpu = sys.modules.get("wgpu")
    if wgpu and isinstance(candidate, wgpu.GPUQueue):
        candidate = native.device_of(candidate)
    return WebGpuDevice(candidate) if wgpu and isinstance(candidate, wgpu.GPUDevice) else None


def sources() -> Sequence[Source]:
    return [SOURCE]
