"""A wgpu device as a device."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from stepwatch.devices import waits
from stepwatch.devices.protocol import Device, Source, Submission
from stepwatch.devices.stamps import UNTIMED, union_ns
from stepwatch.devices.webgpu import native
from stepwatch.devices.webgpu.source import SOURCE, Encoded
from stepwatch.errors import DeviceUnavailableError

_ADAPTER_ORDER = ("DiscreteGPU", "IntegratedGPU")


class WebGpuDevice(Device):
    backend = "webgpu"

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

    @property
    def native(self) -> Any:
        return self._native

    def open(self, timed: bool = True) -> Submission:
        encoder = self.native.create_command_encoder()
        if not timed or not self.clock:
            return Submission(encoder)
        SOURCE.patches.acquire(self)
        encoded = encoder._stepwatch_encoded = Encoded(self._queries, timed=True)
        return Submission(encoder, encoded.passes)

    def commit(self, submission: Submission) -> None:
        self.native.queue.submit([submission.native.finish()])
        submission.fence = native.when_work_is_done(self.native)

    def wait(self, submission: Submission | None = None) -> None:
        fence = submission.fence if submission else native.when_work_is_done(self.native)

        def is_done() -> bool:
            native.poll(self.native)
            return bool(fence.done)

        waits.poll_until(is_done)

    def device_ns(self, submission: Submission) -> int | None:
        if submission.stamps is None:
            return None
        if any(each.span is None for each in submission.stamps):
            SOURCE.fetch(self.native)
        return union_ns([each.span or UNTIMED for each in submission.stamps if each.launches])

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
