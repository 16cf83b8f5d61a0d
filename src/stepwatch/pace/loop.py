"""`stepwatch.Loop`."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Callable, Generator
from functools import partial
from inspect import iscoroutinefunction, isgeneratorfunction
from math import inf
from numbers import Integral, Real
from types import TracebackType
from typing import Any, Literal, Self

from stepwatch.collect.devices import registry
from stepwatch.collect.devices.ceiling import MOST_STEPS
from stepwatch.collect.devices.protocol import Mode, StepFunction, overhead_budget
from stepwatch.collect.reporter import Measured
from stepwatch.collect.saving import Files
from stepwatch.collect.session import Session
from stepwatch.collect.standby import Standby
from stepwatch.errors import BadArgumentError
from stepwatch.pace.controller import LARGEST_BATCH, Controller
from stepwatch.pace.future import Future
from stepwatch.pace.pacer import Hook, Pacer
from stepwatch.pace.runner import Run, Runner
from stepwatch.pace.status import Status, pacing_of, status_of
from stepwatch.recording.measurement import DeviceId
from stepwatch.report import record, terminal
from stepwatch.report.report import Report

_TIMEOUT_SECONDS = 2  # for the queue to empty, after Ctrl-C and at exit


class Loop:
    """Runs `step` flat out, while anything else on its queue waits no longer than `target_ms`.

    Every method and setting is safe from any thread.

    Args:
        step: Called once a step, in order and on the loop's own thread, with the stream, queue or
            command encoder to record work into.
        device: A name, or the program's own stream, queue or wgpu device. By default, the current
            stream if the program has started CUDA or PyTorch on ROCm, and otherwise the CPU.
        target_ms: The worst delay to add to other work. None turns pacing off.
        batch: Fixes the number of steps in a batch. By default it adapts.
        max_batch: The most steps that an adaptive batch may have.
        graph: On CUDA, capture the step and replay it. "unchecked" does not compare periods.
        period: With a graph, after how many steps the launches repeat: 2 if buffers are swapped.
        after_batch: Called with the `range` of each batch's steps, once they have run.
        phase: The name under which the report times `after_batch`.
        unit: What to call a step, in the report and in the record's keys.
        perf_json: Where to write the perf record, every few seconds and at the end.
        kernels: Whether to record launches within the overhead budget, all of them, or none.
        shapes: Keep each grid size apart in the kernel table.
        quiet: Print neither the progress bar nor why there is no graph.
        save: Where to keep the recording of the latest run.
    """

    def __init__(
        self,
        step: StepFunction,
        device: object = None,
        target_ms: float | None = 8,
        *,
        batch: int | None = None,
        max_batch: int | None = None,
        graph: bool | Literal["unchecked"] = False,
        period: int = 1,
        after_batch: Callable[[range], object] | None = None,
        phase: str = "drain",
        unit: str = "step",
        perf_json: str | os.PathLike[str] | None = None,
        kernels: Literal["sampled", "exact", "off"] = "sampled",
        shapes: bool = False,
        quiet: bool = False,
        save: str | os.PathLike[str] | None = None,
    ) -> None:
        _check_function("step", step)
        if after_batch is not None:
            _check_function("after_batch", after_batch)
        if graph not in (True, False, "unchecked"):
            raise BadArgumentError(f"graph must be True, False or 'unchecked', not {graph!r}")
        if _whole("period", period) > MOST_STEPS and graph:
            raise BadArgumentError(f"a graph's period can be {MOST_STEPS} at most, not {period}")
        record.check_unit(unit)
        record.check_phase(phase)
        overhead_budget()
        mode, files = Mode.parse(kernels), Files.at(perf_json, save)
        largest = LARGEST_BATCH if max_batch is None else _whole("max_batch", max_batch)
        self._controller = Controller(None, largest=largest)
        self.target_ms, self.batch = target_ms, batch

        chosen = registry.for_submitting(device)
        replayer = chosen.replayer(step, period, graph != "unchecked") if graph else None
        self._controller.multiple = period if replayer else 1
        hook = None if after_batch is None else Hook(phase, after_batch)
        pacer = self._pacer = Pacer(chosen, step, self._controller, hook, replayer)
        if graph and not replayer:
            pacer.notes.append(f"running without a graph: {chosen.backend} has none")
        pacer.tell = None if quiet else lambda words: terminal.show(terminal.warning(words))
        is_guessed = device is None and chosen.backend == "cpu"

        def measure(run: Run[Measured] | None) -> Measured:
            subject = DeviceId(chosen.backend, chosen.index, chosen.name)
            sources = registry.sources() if is_guessed else chosen.sources()
            return Measured(
                Session(chosen, subject, sources, mode, shapes, partial(pacing_of, pacer)),
                unit,
                files,
                shows_progress=run is not None and not quiet,
                total=int(run.steps) if run and run.steps < inf else None,
                prints_report=False,
            )

        standby = Standby(chosen.sources(), mode)
        standby.begin(only_if_attached=False)
        runner = self._runner = Runner(pacer, measure, standby)
        self._at_exit = partial(_close_at_exit, runner, os.getpid())
        atexit.register(self._at_exit)
        weakref.finalize(self, _close_unless_playing, runner, self._at_exit).atexit = False

    @property
    def device(self) -> Any:
        """The stream, queue or wgpu device that the loop submits to. None on the CPU."""
        return self._pacer.device.native

    @property
    def target_ms(self) -> float | None:
        target_ns = self._controller.target_ns
        return None if target_ns is None else target_ns / 1e6

    @target_ms.setter
    def target_ms(self, target_ms: float | None) -> None:
        is_off = target_ms is None or target_ms == inf
        self._controller.target_ns = (
            None if is_off else max(1, round(1e6 * _positive("target_ms", target_ms)))
        )

    @property
    def batch(self) -> int | None:
        """The fixed size, or None while it adapts. `status().batch` is the size in use."""
        return self._controller.fixed

    @batch.setter
    def batch(self, batch: int | None) -> None:
        self._controller.fixed = None if batch is None else _whole("batch", batch)

    def run(self, steps: int | None = None, seconds: float | None = None) -> Report:
        """Plays until either limit, or `stop`, and returns the report of that run.

        Ctrl-C lets the queue empty. It is raised again, unless the run has no limit.
        """
        self._runner.stopping_run().wait()
        run = self._start_run(steps, seconds)
        try:
            run.ended.wait()
        except BaseException as error:
            self._runner.stop(run)
            run.ended.wait(_TIMEOUT_SECONDS)
            has_limit = min(run.steps, run.ns) < inf
            if has_limit or not isinstance(error, KeyboardInterrupt) or not run.ended.done:
                raise
        return _report_of(run)

    async def run_async(self, steps: int | None = None, seconds: float | None = None) -> Report:
        """`run`, for asyncio. Cancelling it stops the run."""
        await self._runner.stopping_run().wait_async()
        run = self._start_run(steps, seconds)
        try:
            await run.ended.wait_async()
        except BaseException:
            self._runner.stop(run)
            await run.ended.wait_async(_TIMEOUT_SECONDS)
            raise
        return _report_of(run)

    def _start_run(self, steps: int | None, seconds: float | None) -> Run[Measured]:
        return self._runner.start_run(
            inf if steps is None else _whole("steps", steps, least=0),
            inf if seconds is None else 1e9 * _positive("seconds", seconds, or_zero=True),
        )

    def play(self) -> None:
        """Starts stepping in the background, or resumes a paused run."""
        self._runner.play()

    def pause(self, wait: bool = True) -> None:
        """Stops stepping until `play`. With `wait`, returns when the queue is empty."""
        self._finish(self._runner.pause(), wait)

    def step_once(self, wait: bool = True) -> None:
        """Pauses, and runs one more step. With `wait`, returns when it has run."""
        self._finish(self._runner.step_once(), wait)

    def stop(self, wait: bool = True) -> None:
        """Pauses, and makes a `run` in progress return."""
        self._finish(self._runner.stop(), wait)

    def wait(self) -> None:
        """Returns when every step so far has run. A playing loop then goes on."""
        self._finish(self._runner.emptied(), True)

    async def wait_async(self) -> None:
        """`wait`, for asyncio. `await loop` is the same."""
        await self._runner.emptied().wait_async()
        self._runner.raise_pending()

    def __await__(self) -> Generator[Any, None, None]:
        return self.wait_async().__await__()

    def close(self) -> None:
        """Stops for good, lets the queue empty and writes the record."""
        closed = self._runner.close()
        if not (self._runner.is_own_thread() or self._runner.would_deadlock()):
            closed.wait()
            atexit.unregister(self._at_exit)
            self._runner.raise_pending()

    def _finish(self, emptied: Future, wait: bool) -> None:
        if wait and not self._runner.would_deadlock():
            emptied.wait()
        self._runner.raise_pending()

    def status(self) -> Status:
        """The loop at this moment. It is cheap enough for every frame."""
        return status_of(self._pacer, self._runner.state, self._runner.error)

    def report(self) -> Report:
        """The latest run, or all the playing since it. Paused time is left out."""
        if self._runner.measured is None:
            self._finish(self._runner.begin_measuring(), True)
        assert self._runner.measured
        return self._runner.measured.report()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._runner.close().wait(_TIMEOUT_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        timeout = None if kind is None else _TIMEOUT_SECONDS
        await self._runner.close().wait_async(timeout)
        if kind is None:
            self.close()


def _report_of(run: Run[Measured]) -> Report:
    if run.error:
        raise run.error
    assert run.measured
    return run.measured.report()


def _close_unless_playing(runner: Runner[Measured], at_exit: Callable[[], None]) -> None:
    def forget() -> None:
        if not runner.error:  # which is raised at exit if it has not been
            atexit.unregister(at_exit)

    if runner.state != "playing":
        runner.close().then(forget)


def _close_at_exit(runner: Runner[Measured], pid: int) -> None:
    if pid == os.getpid():
        runner.close().wait(_TIMEOUT_SECONDS)
        runner.raise_pending()


def _check_function(name: str, function: object) -> None:
    if not callable(function):
        raise BadArgumentError(f"{name} must be a function of one argument, not {function!r}")
    if isgeneratorfunction(function):
        raise BadArgumentError(f"{name} cannot be a generator: calling one does no work")
    if iscoroutinefunction(function):
        raise BadArgumentError(f"{name} cannot be async: it is called on the loop's own thread")


def _whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise BadArgumentError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def _positive(name: str, value: object, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else -1
    if number > 0 or (or_zero and number == 0):
        return number
    raise BadArgumentError(f"{name} must be a number above 0, not {value!r}")
