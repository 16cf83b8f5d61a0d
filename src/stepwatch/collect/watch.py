"""`stepwatch.watch`."""

from __future__ import annotations

import atexit
import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, suppress
from math import inf
from numbers import Integral
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from stepwatch.collect.counter import Step, marking
from stepwatch.collect.devices import ceiling, registry
from stepwatch.collect.devices.batches import BatchSource
from stepwatch.collect.devices.cpu import CpuDevice
from stepwatch.collect.devices.protocol import Mode, overhead_budget
from stepwatch.collect.hangs import checked_patience
from stepwatch.collect.marks import Marks
from stepwatch.collect.prometheus import MetricsServer
from stepwatch.collect.reporter import READERS_SHARE, Measured
from stepwatch.collect.saving import Files
from stepwatch.collect.session import Session
from stepwatch.errors import BadArgumentError, StepwatchError
from stepwatch.recording.measurement import DeviceId
from stepwatch.report import record
from stepwatch.report.report import Report

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=None)  # so that a `watch()` with no iterable needs no annotation
else:
    from typing import TypeVar

    T = TypeVar("T")

# Taking an item from these costs less than timing it would.
_FREE_TO_ITERATE = (range, list, tuple, itertools.count, itertools.repeat)
_MARKED_TWICE = (
    "there are more steps than items: the for loop marks each item as a step, and step() or "
    "batch() inside it marks more"
)


class Watch(Generic[T]):
    """A loop being measured. `watch` makes one.

    `step(steps=1)` marks the end of a step, or of a batch. It is an attribute because a plain
    function is quicker to call than a method.
    """

    def __init__(
        self,
        iterable: Iterable[T] | None,
        device: object,
        unit: str,
        perf_json: str | os.PathLike[str] | None,
        kernels: str,
        shapes: bool,
        total: int | None,
        quiet: bool,
        save: str | os.PathLike[str] | None = None,
        metrics: int | str | None = None,
        hang_after: float | None = None,
    ) -> None:
        record.check_unit(unit)
        overhead_budget()
        if (
            iterable is not None
            and not hasattr(iterable, "__iter__")
            and not hasattr(iterable, "__getitem__")
        ):
            raise BadArgumentError(
                f"watch cannot iterate over {iterable!r}: pass range(n), or use device="
            )
        if total is not None and (not isinstance(total, Integral) or total < 0):
            raise BadArgumentError(f"total must be a number of steps, not {total!r}")
        self._iterable, self._unit, self._total, self._quiet = iterable, unit, total, quiet
        self._mode, self._shapes = Mode.parse(kernels), shapes
        self._files = Files.at(perf_json, save)
        self._hang_after_ns = checked_patience(hang_after, "hang_after")
        self._choose_device(device)
        self._server = None if metrics is None else MetricsServer(metrics, READERS_SHARE)
        self.step: Step = self._start_and_step
        self._session: Session | None = None
        self._measured: Measured | None = None
        self._entered = self._closed = self._broke_off = False
        if iterable is None:
            self._start()

    def _choose_device(self, device: object) -> None:
        self._follows_program = device is None or isinstance(device, str)
        if device is None:
            self._device, self._sources = registry.discover("cpu")[0], registry.sources()
        elif isinstance(device, str):
            self._device, self._sources = registry.discover(device)[0], registry.sources([device])
        else:
            self._device = registry.adopt(device)
            self._sources = list(self._device.sources())
        self._batches = None
        if self._device.clock and not self._sources:
            self._batches = BatchSource(self._device)
            self._sources = [self._batches]

    @property
    def device(self) -> Any:
        """The stream, queue or wgpu device that `batch` submits to. None on the CPU."""
        return self._device.native

    def _start(self) -> Session:
        if self._session:
            return self._session
        device = self._device
        subject = DeviceId(
            device.backend, None if self._follows_program else device.index, device.name
        )
        atexit.register(self._close_at_exit)
        session = self._session = Session(
            device,
            subject,
            self._sources,
            self._mode,
            self._shapes,
            seeks_steps=self._iterable is None,
        )
        self.step = session.marks.step
        self._measured = Measured(
            session,
            self._unit,
            self._files,
            shows_progress=not self._quiet,
            total=self._total or _length(self._iterable),
            prints_report=not self._quiet,
            hang_after_ns=self._hang_after_ns,
            metrics=self._server,
        )
        return session

    def _start_and_step(self, steps: int = 1) -> None:
        self._start().marks.step(steps)

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Times a part of the step. Waits for the device inside it count as GPU wait instead."""
        marks = (self._session or self._start()).marks
        if phase := marks.phase(name):
            return phase
        record.check_phase(name)
        return marks.add_phase(name)

    @contextmanager
    def batch(self, steps: int = 1) -> Iterator[Any]:
        """Gives a new submission's native object. At the end, commits it and marks `steps`."""
        session = self._start()
        is_timed = self._batches is not None and self._batches.recording
        submission = self._device.open(is_timed)
        try:
            yield submission.native
        except BaseException:
            self._device.abandon(submission)
            raise
        self._device.commit(submission)
        if self._batches:
            self._batches.add(submission, is_timed)
        if submission.passes > ceiling.MOST_PASSES:
            session.note(ceiling.TOO_MANY_PASSES)
        self.step(steps)

    def wait(self) -> None:
        """Returns when the device has run everything given to it. That time is GPU wait."""
        session = self._start()
        if not isinstance(self._device, CpuDevice):
            session.marks.count_as_wait(self._device.wait)
        if self._follows_program:
            session.marks.count_as_wait(session.wait)

    def report(self) -> Report:
        """The run so far. Any thread may ask, and the device is not waited for."""
        self._start()
        assert self._measured
        return self._measured.report()

    def metrics(self) -> dict[str, float]:
        """The recent figures, for a logger. It takes milliseconds, so it is not for every step."""
        self._start()
        assert self._measured
        return self._measured.metrics()

    def close(self) -> None:
        """Waits for the device, prints the report and writes the record, as a loop's end does."""
        self._close(interrupted=self._broke_off)

    def __enter__(self) -> Self:
        self._start()
        self._entered = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._close(interrupted=kind is not None or self._broke_off)

    def __len__(self) -> int:
        length = self._total or _length(self._iterable)
        if length is None:
            raise TypeError(
                "this watch has no length: its iterable has none, and no total was given"
            )
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[T]:
        if self._iterable is None:
            raise BadArgumentError("this watch has nothing to iterate over: use watch(range(n))")
        if self._closed:
            raise StepwatchError(
                "this watch has ended: call stepwatch.watch again for another loop"
            )
        if type(self._iterable) in _FREE_TO_ITERATE:
            return marking(self._free_items(self._iterable))
        return self._fetched_items(self._iterable)

    @contextmanager
    def _iterating(self, iterable: Iterable[T]) -> Iterator[Marks]:
        session = self._start()
        before, self._broke_off = session.marks.steps(), True
        self.phase("fetch")
        try:
            yield session.marks
            self._broke_off = False
            if session.marks.steps() - before > (_length(iterable) or inf):
                session.note(_MARKED_TWICE)
        finally:
            if not self._entered:
                self.close()

    def _free_items(self, iterable: Iterable[T]) -> Generator[tuple[Iterator[T], Step], None, None]:
        with self._iterating(iterable) as marks:
            marks.is_called = False
            yield iter(iterable), marks.counter.between_items

    def _fetched_items(self, iterable: Iterable[T]) -> Iterator[T]:
        with self._iterating(iterable) as marks:
            step, fetch = marks.step, self.phase("fetch")
            with fetch:
                items = iter(iterable)
            while True:
                try:
                    with fetch:
                        item = next(items)
                except StopIteration:
                    break
                yield item
                step()

    def _close_at_exit(self) -> None:
        self._close(interrupted=True)

    def _close(self, interrupted: bool) -> None:
        if self._measured and not self._closed:
            self._closed = True
            atexit.unregister(self._close_at_exit)
            self._measured.close(interrupted)


def _length(iterable: object) -> int | None:
    with suppress(TypeError, OverflowError):
        return len(iterable) if isinstance(iterable, Sized) else None
    return None


def watch(
    iterable: Iterable[T] | None = None,
    *,
    device: object = None,
    unit: str = "step",
    perf_json: str | os.PathLike[str] | None = None,
    kernels: Literal["sampled", "exact", "off"] = "sampled",
    shapes: bool = False,
    total: int | None = None,
    quiet: bool = False,
    save: str | os.PathLike[str] | None = None,
    metrics: int | str | None = None,
    hang_after: float | None = None,
) -> Watch[T]:
    """Measures a loop, and prints where its time went when it ends.

    Wrap the loop's iterable, or use it in a `with` and call `step` after each step. With no
    marks, it finds the steps as `stepwatch run` does.

    Args:
        iterable: What the loop runs over. The time spent in it is the phase `fetch`.
        device: A name, or the program's own stream, queue or wgpu device. By default, whatever
            the program uses.
        unit: What to call a step, in the report and in the record's keys.
        perf_json: Where to write the perf record, every few seconds and at the end.
        kernels: Whether to record launches within the overhead budget, all of them, or none.
        shapes: Keep each grid size apart in the kernel table.
        total: The number of steps, for the progress bar.
        quiet: Print neither the progress bar nor the report.
        save: Where to keep the recording, which `report`, `whatif`, `compare` and `gate` read.
        metrics: Serve Prometheus metrics at this port on loopback, or at "HOST:PORT".
        hang_after: Print every thread's stack when no step has ended for so many seconds. By
            default it follows the loop's pace.
    """
    return Watch(
        iterable, device, unit, perf_json, kernels, shapes, total, quiet, save, metrics, hang_after
    )
