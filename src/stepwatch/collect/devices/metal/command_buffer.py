"""Metal has no place for a hook, so a step gets a stand-in for its command buffer.

That passes every call on, and notes the dispatches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from stepwatch.collect.devices import waits, wire
from stepwatch.collect.devices.metal.source import SOURCE, Part, autorelease_pool
from stepwatch.collect.devices.protocol import Submission
from stepwatch.errors import BadArgumentError

if TYPE_CHECKING:
    from stepwatch.collect.devices.metal.device import MetalDevice

SPLIT = "STEPWATCH_METAL_SPLIT"
_FOR_THE_LAST_BUFFER = ("addCompletedHandler_", "addScheduledHandler_", "presentDrawable_")
_INFLATED = (
    f"{SPLIT} gives each dispatch a command buffer and waits for it, which lets the GPU's clocks "
    "drop: short kernels' times are inflated, and the loop is slower"
)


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
        self._parts: list[Part] = []
        self._submission: Submission | None = None  # until it ends
        self._begin_part()

    def _begin_part(self) -> None:
        with autorelease_pool():
            self._real = waits.counted_as_wait(self._device.native.commandBuffer)()  # 64 at most
        if self._real is None:
            raise RuntimeError("Metal gave no command buffer")
        self._parts.append(Part(self._real, self._device.index))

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
            with autorelease_pool():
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
