"""Follows a program's own HIP work, with hooks on its waits and events on its stream."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from stepwatch.collect.devices import waits
from stepwatch.collect.devices.events import LATENCY_NS, EventSource
from stepwatch.collect.devices.hip import runtime
from stepwatch.collect.devices.hip.runtime import MODULES, elapsed_ms, is_reached, torch_in_use
from stepwatch.collect.devices.hip.streams import NO_SYSTEM_FENCE, HipStream, Stream, TorchStream
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.devices.protocol import Mode

_STREAM_ARGUMENT = {
    "hipModuleLaunchKernel": 8,
    "hipLaunchKernel": 5,
    "hipGraphLaunch": 1,
    "hipStreamBeginCapture": 0,
    "hipStreamSynchronize": 0,
}


class _Seen(threading.local):
    """What the hooks know of a thread. hip-python has no current stream: this is its latest."""

    streams: tuple[Any, ...] = ()  # None, the null stream, is a stream too
    long_waits_ns = 0


_seen = _Seen()


def _as_sync(function: Callable[..., Any]) -> Callable[..., Any]:
    counted = waits.counted_as_wait(function)

    @functools.wraps(function)
    def synchronize(*args: Any, **kwargs: Any) -> Any:
        before = waits.cell()[0]
        try:
            return counted(*args, **kwargs)
        finally:
            _seen.long_waits_ns += max(0, waits.cell()[0] - before - LATENCY_NS)

    return synchronize


def _as_use_of_a_stream(position: int, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def use(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        _seen.streams = (args[position] if len(args) > position else kwargs.get("stream"),)
        return result

    return use


def _as_end_of_a_stream(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def destroy(*args: Any, **kwargs: Any) -> Any:
        _seen.streams = ()
        return function(*args, **kwargs)

    return destroy


def _hook_hip(patches: Patches, hip: Any) -> None:
    for name in ("hipDeviceSynchronize", "hipStreamSynchronize", "hipEventSynchronize"):
        patches.wrap(hip, name, _as_sync)
    patches.wrap(hip, "hipMemcpy", waits.counted_as_wait)
    patches.wrap(hip, "hipStreamDestroy", _as_end_of_a_stream)
    for name, position in _STREAM_ARGUMENT.items():
        if hasattr(hip, name):
            patches.wrap(hip, name, functools.partial(_as_use_of_a_stream, position))


def _hook_torch(patches: Patches, torch: Any) -> None:
    if runtime.torch_on_rocm():
        for owner in (torch.cuda, torch.cuda.Stream, torch.cuda.Event):
            patches.wrap(owner, "synchronize", _as_sync)


_HOOKS = [*(Patches(name, _hook_hip) for name in MODULES), Patches("torch", _hook_torch)]


def _stream_in_use() -> Stream | None:
    if torch := torch_in_use():
        return TorchStream(torch.cuda.current_stream())
    return HipStream(_seen.streams[0]) if _seen.streams else None


class _StreamEvents:
    """Events on one stream, or else on whichever the program is using."""

    def __init__(self, stream: Stream | None) -> None:
        self._named = self._latest = stream

    def _is_capturing(self) -> bool:
        """Recording an event would join a capture, and asking about one would end it."""
        return any(each and each.is_capturing() for each in (self._named, _stream_in_use()))

    def record(self) -> Any:
        stream = self._named or _stream_in_use()
        if stream is None or self._is_capturing():
            return None
        self._latest = stream
        return stream.record(NO_SYSTEM_FENCE)

    def device(self) -> tuple[int, str]:
        assert self._latest
        return self._latest.index, self._latest.device_name()

    def is_done(self, event: Any) -> bool:
        return not self._is_capturing() and is_reached(event)

    def elapsed_ms(self, earlier: Any, later: Any) -> float:
        return elapsed_ms(earlier, later)

    def long_waits_ns(self) -> int:
        return _seen.long_waits_ns


class HipSource(EventSource):
    def __init__(self, stream: Stream | None = None) -> None:
        super().__init__("hip", _StreamEvents(stream), perf_counter_ns, lambda: True)

    def configure(self, mode: Mode, marked: int) -> None:
        for each in _HOOKS:
            each.acquire(self)

    def stop(self) -> None:
        super().stop()
        for each in _HOOKS:
            each.release(self)
        if not any(each.is_held for each in _HOOKS):
            _seen.streams = ()  # unseen, it may now be destroyed
