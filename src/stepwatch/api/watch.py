"""`stepwatch.watch`."""

from __future__ import annotations

import atexit
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, suppress
from numbers import Integral
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from stepwatch.analysis.summary import Summary, summarise
from stepwatch.devices import registry, wire
from stepwatch.devices.cpu import CpuDevice
from stepwatch.devices.protocol import Mode, overhead_budget
from stepwatch.errors import BadArgumentError, StepwatchError
from stepwatch.measure import feed
from stepwatch.measure.counter import Step
from stepwatch.measure.session import Session
from stepwatch.outputs import record, terminal
from stepwatch.outputs.files import Owner, RecordFiles
from stepwatch.outputs.progress import ProgressBar
from stepwatch.outputs.report import Report
from stepwatch.timeline.measurement import DeviceId

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=None)  # so that a `watch()` with no iterable needs no annotation
else:
    from typing import TypeVar

    T = TypeVar("T")

_FIRST_SAVE_SECONDS, _SAVE_EVERY_SECONDS = 1, 3
# Taking an item from these costs less than timing it would.
_FREE_TO_ITERATE = (range, list, tuple, itertools.count, itertools.repeat)
_JOB_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")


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
        self._files = None if perf_json is None else RecordFiles(perf_json)
        self._choose_device(device)
        self.step: Step = self._start_and_step
        self._session: Session | None = None
        self._bar: ProgressBar | None = None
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
        if not self._quiet and ProgressBar.is_wanted():
            self._bar = ProgressBar(self._total or _length(self._iterable), self._unit)
        self._pid, self._save_at = os.getpid(), time.monotonic() + _FIRST_SAVE_SECONDS
        atexit.register(self._close_at_exit)
        session = self._session = Session(device, subject, self._sources, self._mode, self._shapes)
        self.step = session.marks.step
        if self._bar or self._files:
            feed.collector.add(self._take_turn)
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
        self._start()
        submission = self._device.open(timed=False)
        try:
            yield submission.native
        except BaseException:
            self._device.abandon(submission)
            raise
        self._device.commit(submission)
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
        return Report(self._summaries()[0], self._unit)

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
        return self._iterate(self._iterable)

    def _iterate(self, iterable: Iterable[T]) -> Iterator[T]:
        step, fetch = self._start().marks.step, self.phase("fetch")
        self._broke_off = True
        try:
            if type(iterable) in _FREE_TO_ITERATE:
                for item in iterable:
                    yield item
                    step()
            else:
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
            self._broke_off = False
        finally:
            if not self._entered:
                self.close()

    def _summaries(self) -> list[Summary]:
        session = self._start()
        with feed.lock:
            return summarise(session.snapshot())

    def _take_turn(self) -> None:
        if self._bar and self._session:
            self._bar.draw(self._session.marks.steps(), draining=self._closed)
        if self._files and time.monotonic() > self._save_at and not self._files.is_stream():
            with suppress(OSError):  # the last save reports it
                self._save(self._summaries())
            self._save_at = time.monotonic() + _SAVE_EVERY_SECONDS

    def _save(self, summaries: list[Summary]) -> None:
        if self._files is None:
            return
        rank = next(filter(None, map(os.environ.get, wire.RANK_VARIABLES)), None)
        in_a_job = any(os.environ.get(name, "1") != "1" for name in _JOB_SIZE_VARIABLES)
        records = [
            (
                Owner(self._pid, rank, s.device.backend, s.device.number or 0),
                record.perf_record(s, self._unit),
            )
            for s in summaries
        ]
        self._files.write(records, one_of_many=in_a_job and rank is not None)

    def _close_at_exit(self) -> None:
        self._close(interrupted=True)

    def _close(self, interrupted: bool) -> None:
        if self._closed or self._session is None or self._pid != os.getpid():
            return
        self._closed = True
        atexit.unregister(self._close_at_exit)
        try:
            self._session.close(interrupted)
        finally:
            feed.collector.remove(self._take_turn)
            if self._bar:
                self._bar.close()
            self._publish()

    def _publish(self) -> None:
        with terminal.failure_as_warning():
            summaries = self._summaries()
            for summary in [] if self._quiet else summaries:
                terminal.show(Report(summary, self._unit))
            self._save(summaries)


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
) -> Watch[T]:
    """Measures a loop, and prints where its time went when it ends.

    Wrap the loop's iterable, or use it in a `with` and call `step` after each step.

    Args:
        iterable: What the loop runs over. The time spent in it is the phase `fetch`.
        device: A name, a PyTorch or CuPy stream, a wgpu device or a pyopencl queue. By default,
            whatever the program uses.
        unit: What to call a step, in the report and in the record's keys.
        perf_json: Where to write the perf record, every few seconds and at the end.
        kernels: Whether to record launches within the overhead budget, all of them, or none.
        shapes: Keep each grid size apart in the kernel table.
        total: The number of steps, for the progress bar.
        quiet: Print neither the progress bar nor the report.
    """
    return Watch(iterable, device, unit, perf_json, kernels, shapes, total, quiet)
