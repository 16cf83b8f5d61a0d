"""One interface over hip-python's streams and PyTorch's.

Each binding is asked for its own events, since the two may have loaded different runtimes.
"""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager
from typing import Any, Protocol

from stepwatch.collect.devices.hip.runtime import checked, hip_python, on_device

_NOT_READY = 600
NO_SYSTEM_FENCE = 0x2000_0000  # an event that only tells the time need not flush caches


class _Event:
    """hip-python's, with the two methods of PyTorch's."""

    def __init__(self, flags: int) -> None:
        self._hip, self._pid, self.handle = hip_python(), os.getpid(), None
        self.handle = checked(self._hip.hipEventCreateWithFlags(flags))

    def query(self) -> bool:
        result = self._hip.hipEventQuery(self.handle)
        return int(result[0]) != _NOT_READY and checked(result) is None

    def elapsed_time(self, later: _Event) -> float:
        return float(checked(self._hip.hipEventElapsedTime(self.handle, later.handle)))

    def __del__(self) -> None:
        if self.handle is not None and not sys.is_finalizing() and self._pid == os.getpid():
            self._hip.hipEventDestroy(self.handle)


class Stream(Protocol):
    native: Any
    index: int

    def device_name(self) -> str: ...

    def made_current(self) -> AbstractContextManager[object]: ...

    def is_capturing(self) -> bool: ...

    def record(self, flags: int = 0) -> Any: ...

    def synchronize(self) -> None: ...


class HipStream:
    def __init__(self, native: Any) -> None:
        self._hip, self.native = hip_python(), native
        self.index: int = checked(self._hip.hipGetStreamDeviceId(native))

    def device_name(self) -> str:
        return str(checked(self._hip.hipDeviceGetName(256, self.index)))

    def made_current(self) -> AbstractContextManager[None]:
        return on_device(self.index)

    def is_capturing(self) -> bool:
        """Also true for the null stream while a stream that it would wait for is capturing."""
        return any(map(int, self._hip.hipStreamIsCapturing(self.native)))

    def record(self, flags: int = 0) -> _Event:
        with self.made_current():
            event = _Event(flags)
            checked(self._hip.hipEventRecord(event.handle, self.native))
        return event

    def synchronize(self) -> None:
        checked(self._hip.hipStreamSynchronize(self.native))


class TorchStream:
    def __init__(self, native: Any) -> None:
        self._cuda, self.native = sys.modules["torch"].cuda, native
        self.index: int = native.device.index

    def device_name(self) -> str:
        return str(self._cuda.get_device_name(self.index))

    def made_current(self) -> Any:
        return self._cuda.stream(self.native)

    def is_capturing(self) -> bool:
        return bool(self._cuda.is_current_stream_capturing())

    def record(self, flags: int = 0) -> Any:
        return self.native.record_event(self._cuda.Event(enable_timing=True))

    def synchronize(self) -> None:
        self.native.synchronize()
