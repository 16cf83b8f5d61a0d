"""A Metal command queue as a device, through PyObjC. It has not run on hardware.

Metal has no place for a hook, so a step gets a stand-in for its command buffer. That passes every
call on, and notes the dispatches.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from stepwatch.collect.devices import waits, wire
from stepwatch.collect.devices.clock import UNTIMED, DeviceClock
from stepwatch.collect.devices.protocol import Device, Source, Submission, Timing
from stepwatch.collect.devices.recorder import Launch, Recorder, harmless
from stepwatch.errors import BadArgumentError, DeviceUnavailableError

SPLIT = "STEPWATCH_METAL_SPLIT"
SHARED_STORAGE = 0
_COMPLETED, _FAILED = 4, 5
_FENCE_BYTES, _FENCE_VALUES = 4, 127
_FOR_THE_LAST_BUFFER = ("addCompletedHandler_", "addScheduledHandler_", "presentDrawable_")
_INFLATED = (
    f"{SPLIT} gives each dispatch a command buffer and waits for it, which lets the GPU's clocks "
    "drop: short kernels' times are inflated, and the loop is slower"
)
_UNSEEN = "Metal work is seen only through w.batch or Loop, with device= set to the command queue"


def _pool() -> AbstractContextManager[object]:
    """Without one, a thread keeps every command buffer and encoder that it has ever made."""
    pool: Any = getattr(sys.modules.get("objc"), "autorelease_pool", nullcontext)
    return pool()  # type: ignore[no-any-return]


def _failure_of(buffer: Any) -> str:
    error = buffer.error()
    return str(error.localizedDescription()) if error else "Metal gave no reason"


def _timestamps_ns(buffer: Any) -> tuple[int, int]:
    return round(1e9 * buffer.GPUStartTime()), round(1e9 * buffer.GPUEndTime())


class _Part:
    """One real command buffer. A launch outside a window is None: it still takes its share."""

    def __init__(self, buffer: Any, device: int) -> None:
        self.buffer, self.device = buffer, device
        self.launches: list[Launch | None] = []
        self.first_recorded: int | None = None


class MetalSource(Recorder):
    backend = "metal"
    method = "Metal command buffer times"

    def __init__(self) -> None:
        super().__init__()
        self._clock = DeviceClock(1.0)
        self._parts: list[_Part] = []  # with recorded launches, committed or not
        self.last_committed: Any = None

    @harmless
    def add(self, part: _Part, name: str, grid: Sequence[int], kind: int = wire.KERNEL) -> None:
        if self._mode is None:
            return
        site, launch = self.site(name, kind), None
        site.launches += 1
        if self.recording:
            launch = self.launch(site, self.now(), grid)
            if part.first_recorded is None:
                with self.lock:
                    part.first_recorded = launch.time
                    self._parts.append(part)
        part.launches.append(launch)
        self.counted(site)

    def forget(self, part: _Part) -> None:
        with self.lock, suppress(ValueError):
            self._parts.remove(part)

    def collect(self, draining: bool) -> int | None:
        parts, self._parts = self._parts, []
        with _pool():
            for part in parts:
                if (status := part.buffer.status()) < _COMPLETED:
                    self._parts.append(part)
                    continue
                span = self._clock.convert(*_timestamps_ns(part.buffer), part.first_recorded or 0)
                if status == _FAILED:
                    span = UNTIMED
                    self.note(f"a command buffer failed ({_failure_of(part.buffer)})")
                self.emit_shared(part.launches, span, part.device)
        return min((part.first_recorded or 0 for part in self._parts), default=None)

    def drain(self) -> bool:
        if not self._used and "Metal" in sys.modules:
            self.note(_UNSEEN)
        last = self.last_committed  # between windows, the only sign of queued work
        return super().drain() and (last is None or last.status() >= _COMPLETED)

    def stop(self) -> None:
        super().stop()
        self._parts, self.last_committed = [], None


SOURCE = MetalSource()


class _StandIn:
    """Sends what it does not define to `_real`, and becomes that when it is an argument."""

    _real: Any

    @property
    def __pyobjc_object__(self) -> Any:
        return self._real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Encoder(_StandIn):
    def __init__(self, real: Any) -> None:
        self._real, self._is_open = real, True

    def endEncoding(self) -> None:
        if self._is_open:
            self._is_open = False
            self._real.endEncoding()


class _ComputeEncoder(_Encoder):
    _pipeline: Any = None

    def __init__(self, real: Any, commands: CommandBuffer) -> None:
        super().__init__(real)
        self._note = commands._note

    def setComputePipelineState_(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        self._call("setComputePipelineState_", pipeline)

    def __getattr__(self, name: str) -> Any:
        getattr(self._real, name)  # for its AttributeError
        is_launch = name.startswith(("dispatchThread", "executeCommandsInBuffer"))
        return partial(self._dispatch if is_launch else self._call, name)

    def _call(self, name: str, *args: Any) -> Any:
        return getattr(self._real, name)(*args)

    def _dispatch(self, name: str, *args: Any) -> None:
        getattr(self._real, name)(*args)
        try:
            is_direct = name.startswith(("dispatchThreadgroups_", "dispatchThreads_"))
            self._note(self._kernel_name(), tuple(map(int, args[0])) if is_direct else ())
        except Exception as error:
            SOURCE.fail(error)

    def _kernel_name(self) -> str:
        """A pipeline does not know its function's name."""
        if self._pipeline is None:
            return str(self._real.label() or "indirect commands")
        label = self._pipeline.label() or self._real.label()
        return str(label or f"unlabelled pipeline {hash(self._pipeline) & 0xFFFFFF:06x}")


class _SplitEncoder(_ComputeEncoder):
    """Before each dispatch but the first, goes on in a new command buffer with the same state."""

    def __init__(self, create: Callable[[], Any], commands: CommandBuffer) -> None:
        super().__init__(create(), commands)
        self._create, self._split = create, commands._split
        self._state: dict[object, tuple[str, tuple[Any, ...]]] = {}
        self._has_dispatched = False

    def _call(self, name: str, *args: Any) -> Any:
        if "DebugGroup" in name:
            return None  # a group cannot span encoders
        if name.startswith("setBytes_"):
            args = (bytes(args[0]), *args[1:])  # Metal copies it now, so the caller may change it
        if name.startswith(("set", "use")):
            self._remember(name, args)
        return super()._call(name, *args)

    def _remember(self, name: str, args: tuple[Any, ...]) -> None:
        """A later value for a slot replaces the earlier one, so the state stays small."""
        slot: object = object()
        if name.endswith("atIndex_"):
            slot = (name, args[-1])
            if name.startswith(("setBuffer_", "setBytes_")):
                slot = ("buffer", args[-1])
                for offset in ("atIndex_", "attributeStride_atIndex_"):
                    self._state.pop((f"setBufferOffset_{offset}", args[-1]), None)
        elif name in ("setComputePipelineState_", "setLabel_"):
            slot = name
        self._state.pop(slot, None)
        self._state[slot] = (name, args)

    def _dispatch(self, name: str, *args: Any) -> None:
        if self._has_dispatched:
            self._real.endEncoding()
            self._is_open = False
            self._split()
            self._real, self._is_open = self._create(), True
            for setter, values in self._state.values():
                getattr(self._real, setter)(*values)
        self._has_dispatched = True
        super()._dispatch(name, *args)


class CommandBuffer(_StandIn):
    """What a step records into."""

    def __init__(self, device: MetalDevice) -> None:
        self._device, self._is_committed, self._was_lent = device, False, False
        self._encoder: _Encoder | None = None
        self._for_the_last: list[tuple[str, tuple[Any, ...]]] = []
        self._parts: list[_Part] = []
        self._submission: Submission | None = None  # until it ends
        self._begin_part()

    def _begin_part(self) -> None:
        with _pool():
            self._real = waits.counted_as_wait(self._device.native.commandBuffer)()  # 64 at most
        if self._real is None:
            raise RuntimeError("Metal gave no command buffer")
        self._parts.append(_Part(self._real, self._device.index))

    @property
    def __pyobjc_object__(self) -> Any:
        """Another library, MPS say, is about to encode work that we cannot see."""
        if not self._was_lent and not self._is_committed:
            self._was_lent = True
            self._note("[encoded by another library]", ())
        return self._real

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._real, name)
        if self._is_committed:
            return method
        if name in ("commit", "waitUntilCompleted", "waitUntilScheduled"):
            raise BadArgumentError(f"stepwatch commits this command buffer later: drop {name}()")
        if self._device.splits and name.startswith(_FOR_THE_LAST_BUFFER):
            return lambda *args: self._for_the_last.append((name, args))
        return partial(self._new_encoder, name) if "CommandEncoder" in name else method

    def _new_encoder(self, name: str, *args: Any) -> Any:
        def create() -> Any:
            with _pool():
                return getattr(self._real, name)(*args)

        splits, kind = self._device.splits, name.partition("CommandEncoder")[0]
        if splits and self._parts[-1].launches:
            self._split()
        if self._submission:
            self._submission.passes += 1
        if kind == "compute":
            self._encoder = (
                _SplitEncoder(create, self) if splits else _ComputeEncoder(create(), self)
            )
        elif (real := create()) is None:
            return None
        else:
            self._encoder = _Encoder(real)
            self._note(f"[{kind} pass]", (), wire.COPY if kind == "blit" else wire.KERNEL)
        return self._encoder

    def _note(self, name: str, grid: Sequence[int], kind: int = wire.KERNEL) -> None:
        if self._device.splits:
            SOURCE.note(_INFLATED)
        SOURCE.add(self._parts[-1], name, grid, kind)

    def _split(self) -> None:
        """Waiting keeps the order of dispatches, whatever hazards Metal tracks."""
        self._real.commit()
        waits.counted_as_wait(self._real.waitUntilCompleted)()
        self._was_lent = False
        self._begin_part()

    def _end_encoding(self) -> None:
        """Metal aborts the process over an encoder that was left open."""
        encoder, self._encoder, self._submission = self._encoder, None, None
        if encoder:
            encoder.endEncoding()

    def _commit(self) -> None:
        for name, args in self._for_the_last:
            getattr(self._real, name)(*args)
        self._is_committed = True
        self._real.commit()


class _Fence:
    """A few bytes that the command buffer fills last. Each use has a new value."""

    def __init__(self, gpu: Any) -> None:
        self._buffer = gpu.newBufferWithLength_options_(_FENCE_BYTES, SHARED_STORAGE)
        self._value = 0

    def encode(self, buffer: Any) -> None:
        self._value = self._value % _FENCE_VALUES + 1
        with _pool():
            blit = buffer.blitCommandEncoder()
            blit.fillBuffer_range_value_(self._buffer, (0, _FENCE_BYTES), self._value)
            blit.endEncoding()

    def has_arrived(self) -> bool:
        return bytes(self._buffer.contents().as_buffer(_FENCE_BYTES))[0] == self._value


class MetalDevice(Device):
    backend = "metal"
    clock = MetalSource.method
    is_gpu = counts_passes = waits_asleep = True

    def __init__(self, queue: Any) -> None:
        self._queue, gpu = queue, queue.device()
        self.name = str(gpu.name())
        self.index: int = SOURCE.device_index(gpu.registryID(), self.name)
        self.splits = os.environ.get(SPLIT, "0") not in ("", "0")
        self.defers = not self.splits
        self._spare: deque[_Fence] = deque()
        self._last: Any = None

    @property
    def native(self) -> Any:
        return self._queue

    def open(self, timed: bool = True) -> Submission:
        commands = CommandBuffer(self)
        commands._submission = Submission(commands, self._take_fence() if timed else None)
        return commands._submission

    def _take_fence(self) -> _Fence:
        try:
            return self._spare.pop()
        except IndexError:
            return _Fence(self._queue.device())

    def abandon(self, submission: Submission) -> None:
        commands: CommandBuffer = submission.native
        commands._end_encoding()
        if not commands._is_committed:
            SOURCE.forget(commands._parts.pop())
            commands._real = None  # it holds one of the queue's 64 places until it is released

    def commit(self, submission: Submission) -> None:
        commands: CommandBuffer = submission.native
        commands._end_encoding()
        if submission.state:
            submission.state.encode(commands._real)
        commands._commit()
        self._last = SOURCE.last_committed = submission.fence = commands._real

    def wait(self, submission: Submission | None = None) -> None:
        if submission is None:
            # One of our own comes behind whatever the program has committed by itself.
            last, submission = self._last, self.open(timed=False)
            self.commit(submission)
            if last is not None:
                last.waitUntilCompleted()
        submission.fence.waitUntilCompleted()

    def _buffers(self, submission: Submission) -> list[Any]:
        return [part.buffer for part in submission.native._parts]

    def is_done(self, submission: Submission) -> bool:
        is_done: bool = submission.fence.status() >= _COMPLETED
        for buffer in self._buffers(submission) if is_done else ():
            if buffer.status() == _FAILED:
                raise RuntimeError(_failure_of(buffer))
        return is_done

    def has_run(self, submission: Submission) -> bool:
        completed = all(each.status() == _COMPLETED for each in self._buffers(submission))
        return completed and bool(submission.state.has_arrived())

    def timing(self, submission: Submission) -> Timing | None:
        self._spare.append(submission.state)
        spans = [_timestamps_ns(each) for each in self._buffers(submission)]
        if not all(0 < start <= end for start, end in spans):
            return None
        busy_ns = sum(end - start for start, end in spans)
        return Timing(busy_ns, busy_ns)

    def sources(self) -> Sequence[Source]:
        return [SOURCE]


def discover() -> Sequence[Device]:
    try:
        import Metal
    except ImportError as error:
        advice = "pip install pyobjc-framework-Metal" if sys.platform == "darwin" else None
        raise DeviceUnavailableError(
            f"PyObjC's Metal cannot be imported ({error}): {advice or 'it needs macOS'}"
        ) from error
    gpu = Metal.MTLCreateSystemDefaultDevice()
    if gpu is None:
        raise DeviceUnavailableError("this Mac has no Metal device")
    return [MetalDevice(gpu.newCommandQueue())]


def adopt(candidate: object) -> Device | None:
    is_queue = hasattr(candidate, "commandBuffer") and hasattr(candidate, "device")
    return MetalDevice(candidate) if is_queue else None


def sources() -> Sequence[Source]:
    return [SOURCE] if sys.platform == "darwin" or "Metal" in sys.modules else []
