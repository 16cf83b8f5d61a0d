"""The loop's thread, and the orders that other threads give it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, Generic, Protocol, TypeVar

from stepwatch.collect import feed
from stepwatch.collect.session import Session
from stepwatch.collect.standby import Standby
from stepwatch.errors import LostWorkError, StepwatchError
from stepwatch.pace.future import Future
from stepwatch.pace.pacer import Pacer
from stepwatch.pace.status import State
from stepwatch.pace.thread_state import ThreadState

_IDLE_TURN_SECONDS = 0.1


class Measured(Protocol):
    session: Session

    def close(self, interrupted: bool, last_step: int | None = None) -> None: ...


M = TypeVar("M", bound=Measured)


@dataclass(eq=False)
class Run(Generic[M]):
    """A stretch with a report of its own. It ends after `steps` or `ns`, whichever comes first."""

    steps: float = inf
    ns: float = inf
    ended: Future = field(default_factory=Future)
    is_stopping: bool = False
    measured: M | None = None
    error: BaseException | None = None


class Runner(Generic[M]):
    """An order returns a future, which is done when the queue has next been emptied."""

    def __init__(
        self, pacer: Pacer, measure: Callable[[Run[M] | None], M], standby: Standby
    ) -> None:
        self._pacer, self._measure, self._standby = pacer, measure, standby
        self._changed = threading.Condition(threading.RLock())  # signal handlers give orders too
        self._thread: threading.Thread | None = None
        self._thread_state = ThreadState()
        self._playing = self._closing = self._ended = self._wants_measuring = False
        self._owed_steps = 0
        self._run: Run[M] | None = None
        self._waiters: list[Future] = []
        self._pending: BaseException | None = None
        self.error: BaseException | None = None
        self.measured: M | None = None  # the latest, open or not
        self._is_measuring = False
        self._first_step = 0

    @property
    def state(self) -> State:
        if self._pacer.flight.lost:
            return "failed"
        return "closed" if self._closing else "playing" if self._playing else "paused"

    def is_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def would_deadlock(self) -> bool:
        """In a signal handler that interrupted one of our calls, waiting for the loop would."""
        locks: tuple[Any, ...] = (self._changed, feed.lock)
        return any(lock._is_owned() for lock in locks)

    def raise_pending(self) -> None:
        """Raises, once, what went wrong while nobody was waiting."""
        with self._changed:
            error, self._pending = self._pending, None
        if error:
            raise error

    def play(self) -> None:
        with self._changed:
            self._prepare_to_step()
            self._playing = True

    def stopping_run(self) -> Future:
        """Done once a run that has been told to stop, if there is one, has made way."""
        run, nothing = self._run, Future()
        can_end = self._thread and self._thread.is_alive() and not self.is_own_thread()
        if run and run.is_stopping and can_end and not self.would_deadlock():
            return run.ended
        nothing.set_result()
        return nothing

    def start_run(self, steps: float, ns: float) -> Run[M]:
        with self._changed:
            if self._run or self.is_own_thread():
                raise StepwatchError("this loop is already in a run")
            self._prepare_to_step()
            run = self._run = Run(steps, ns)
            self._playing = True
            return run

    def step_once(self) -> Future:
        with self._changed:
            self._prepare_to_step()
            self._owed_steps += 1
            return self.pause()

    def pause(self) -> Future:
        with self._changed:
            self._playing = False
            self._pacer.filler.interrupt()
            return self.emptied()

    def stop(self, run: Run[M] | None = None) -> Future:
        """Pauses and ends the run. With `run`, only if that one is still going on."""
        with self._changed:
            if run and run is not self._run:
                return run.ended
            if self._run:
                self._run.is_stopping = True
            return self.pause()

    def close(self) -> Future:
        with self._changed:
            self._closing = True
            return self.stop()

    def begin_measuring(self) -> Future:
        with self._changed:
            self._check_is_open()
            self._wants_measuring = True
            self._wake()
            return self.emptied()

    def emptied(self) -> Future:
        with self._changed:
            future = Future()
            is_running = self._thread and self._thread.is_alive() and not self._ended
            if not is_running or self.is_own_thread():
                future.set_result()
            else:
                self._waiters.append(future)
            self._changed.notify()
            return future

    def _check_is_open(self) -> None:
        if self._closing:
            raise StepwatchError("this loop is closed: make a new one")
        if self._thread and not self._thread.is_alive():
            raise StepwatchError("this loop's thread did not survive a fork: make a new loop")

    def _prepare_to_step(self) -> None:
        self.raise_pending()
        if lost := self._pacer.flight.lost:
            raise LostWorkError(str(lost), lost.last_step)
        self._check_is_open()
        self.error = None
        if not self.is_own_thread():
            self._thread_state = ThreadState()
        self._wake()

    def _wake(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._main, name="stepwatch loop", daemon=True)
            self._thread.start()
        self._changed.notify()

    # All that follows runs on the loop's thread.

    def _main(self) -> None:
        while not self._ended:
            with self._changed:
                has_orders = self._changed.wait_for(
                    self._has_orders, _IDLE_TURN_SECONDS if self._is_measuring else None
                )
            self._attempt(self._work if has_orders else self._idle)
            self._settle()

    def _has_orders(self) -> bool:
        is_ending = self._closing or bool(self._run and self._run.is_stopping)
        return self._wants_steps() or bool(self._waiters) or is_ending

    def _wants_steps(self) -> bool:
        return self._playing or self._owed_steps > 0

    def _idle(self) -> None:
        if self._pacer.session.wants_empty_queue():
            self._pacer.session.use_empty_queue()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            with self._changed:
                self._playing, self._owed_steps = False, 0
                self.error = error
                if self._run:
                    self._run.error, self._run.is_stopping = self._run.error or error, True
                else:
                    self._pending = self._pending or error

    def _work(self) -> None:
        run, state = self._run, self._thread_state
        if not (self._wants_steps() or self._wants_measuring or (run and not run.measured)):
            return
        if run and not run.measured:
            self._end_measuring()
        with self._pacer.device.serving():
            if not self._is_measuring:
                self._begin_measuring(run)
            self._pacer.session.pauses.resume()
            self._pacer.stats.restart_rate(self._pacer.device.host_clock())
            try:
                state.run(lambda: self._step_until_told(run, state))
            finally:
                self._pacer.session.pauses.pause()

    def _step_until_told(self, run: Run[M] | None, state: ThreadState) -> None:
        pacer, first = self._pacer, self._pacer.filler.steps

        def halted() -> bool:
            is_late = run is not None and pacer.session.elapsed_ns() >= run.ns
            return is_late or not self._playing or self._run is not run

        try:
            while self._run is run and self._thread_state is state:
                left = self._steps_left(run) if run else inf
                if left and self._take_owed_step():
                    pacer.advance(1)
                elif left and self._playing and (not self._waiters or pacer.filler.steps == first):
                    pacer.advance(left, halted)
                else:
                    break
        except BaseException as error:
            self._drain_after(error)
            raise
        pacer.drain()

    def _drain_after(self, failure: BaseException) -> None:
        """Batches in flight still get their hook. Lost work is worse news than `failure`."""
        while True:
            try:
                return self._pacer.drain()
            except BaseException as error:
                if error is self._pacer.flight.lost:
                    raise error from failure
                failure.add_note(f"stepwatch: then {error!r} was raised")
                if not self._pacer.is_in_hook:
                    return None

    def _take_owed_step(self) -> bool:
        if not self._owed_steps:
            return False
        with self._changed:
            self._owed_steps -= 1
        return True

    def _steps_left(self, run: Run[M]) -> float:
        if run.is_stopping:
            return 0
        left = run.steps - (self._pacer.filler.steps - self._first_step)
        if left > 0 and self._pacer.session.elapsed_ns() < run.ns:
            return left
        with self._changed:
            run.is_stopping, self._playing = True, False
        return 0

    def _begin_measuring(self, run: Run[M] | None) -> None:
        self._wants_measuring = False
        self._pacer.stats.restart_totals()
        self._first_step = self._pacer.filler.steps
        self.measured = self._measure(run)
        self._pacer.session, self._is_measuring = self.measured.session, True
        if run:
            run.measured = self.measured

    def _end_measuring(self) -> None:
        if not (self._is_measuring and self.measured):
            return
        self._is_measuring, lost = False, self._pacer.flight.lost
        try:
            if self._closing or lost:
                self._standby.end()
            else:
                self._standby.begin(only_if_attached=True)
            self.measured.close(bool(lost), lost.last_step - self._first_step if lost else None)
        finally:
            self._pacer.device.close()

    def _release(self) -> None:
        self._standby.end()
        if self._pacer.replayer:
            self._pacer.replayer.close()

    def _owes_work(self, ends_run: bool) -> bool:
        """Whether an order that someone may be waiting on has yet to be carried out."""
        has_to_measure = self._wants_measuring and not self._is_measuring
        stopped_before_it_began = bool(self._run and self._run.is_stopping and not ends_run)
        return self._owed_steps > 0 or has_to_measure or stopped_before_it_began

    def _settle(self) -> None:
        """The queue is empty. Ends what is due to end, and tells those who wait."""
        with self._changed:
            run = self._run
            ends_run = bool(run and run.is_stopping and (run.measured or run.error))
            is_due = bool(self.error) or not self._owes_work(ends_run)
            waiters, ends_loop = self._waiters if is_due else [], self._closing and is_due
            if is_due:
                self._waiters, self._wants_measuring = [], False
        if ends_run or ends_loop or self._pacer.flight.lost:
            self._attempt(self._end_measuring)
        if ends_loop:
            self._attempt(self._release)
        with self._changed:
            if run and ends_run:
                self._run = None
                run.ended.set_result()
            if ends_loop:
                self._ended = True
                waiters, self._waiters = waiters + self._waiters, []
        for waiter in waiters:
            waiter.set_result()
