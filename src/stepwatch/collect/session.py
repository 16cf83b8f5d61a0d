"""The measuring of one marked loop."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from stepwatch.collect import feed, unseen
from stepwatch.collect.devices.protocol import Device, Mode, Ranges, Source
from stepwatch.collect.finding import Host, with_stacks, with_vitals
from stepwatch.collect.host.reader import HostReader
from stepwatch.collect.host.stack_sampler import stack_sampler, why_no_stacks
from stepwatch.collect.marks import Marks
from stepwatch.collect.pauses import Pauses
from stepwatch.collect.run.settings import SHAPES
from stepwatch.collect.seeker import Seeker
from stepwatch.collect.subscription import Subscription, drain
from stepwatch.collect.vitals.watched import OwnVitals
from stepwatch.locks import unless_stuck
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.measurement import UNKNOWN_DEVICE, DeviceId, Measurement, Pacing
from stepwatch.recording.step_ends import RECENT
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.window import Capture
from stepwatch.recording.work import WorkLog

_TIMEOUT_NS, _HURRIED_TIMEOUT_NS = 10_000_000_000, 2_000_000_000
_COLLECTING_NS = 30_000_000
_TURN_NS = round(feed.TURN_SECONDS * 1e9)


class Session:
    """Joins the host's marks with the work that the sources see. `device` gives the clock."""

    def __init__(
        self,
        device: Device,
        subject: DeviceId,
        sources: Sequence[Source],
        mode: Mode,
        shapes: bool,
        pacing: Callable[[], Pacing] | None = None,
        seeks_steps: bool = False,
    ) -> None:
        """If it `seeks_steps`, it finds them as `run` does unless some are marked."""
        self._keeps_shapes = shapes or SHAPES in os.environ  # `run` may want them too
        self._pacing, self.pauses = pacing, Pauses(device.host_clock)
        self._device, self._subject, self._shapes = device, subject, shapes
        self.in_real_time = device.host_clock is time.perf_counter_ns
        self._subscriptions: list[Subscription] = []
        self._notes: list[str] = []
        self._collected_at, self._was_interrupted = 0, False
        self._final: Measurement | None = None
        self.host: HostReader | None = None
        self._vitals: OwnVitals | None = None
        self._host_notes: list[str] = []
        self._seeker: Seeker | None = None
        self._seeks_steps, self.is_paced = seeks_steps, pacing is not None
        try:
            self._begin(sources, mode)
        except BaseException:
            self._leave()
            raise

    def _begin(self, sources: Sequence[Source], mode: Mode) -> None:
        if self.in_real_time and not self._pacing:
            self._host_notes = why_no_stacks()
            self.host = HostReader(stacks) if (stacks := stack_sampler()) else None
            self._vitals = OwnVitals(any(source.backend == "cuda" for source in sources))
        for source in sources:
            self._subscriptions.append(
                Subscription(source, mode, True, self._keeps_shapes, self._add)
            )
            if self._pacing:
                self._subscriptions[-1].feed.guarded(partial(source.set_paced, True), None)
        clock = self.pauses.now if self._pacing else self._device.host_clock
        with feed.lock:
            for each in self._subscriptions:
                each.feed.pump()
            self._cost_before = feed.collector.cost_ns
            self._has_collector = self.in_real_time and feed.collector.add(self._take_turn)
            self.marks = Marks(clock, self._wait_cell, self._ranges, self._on_row)
            self._start = self._last_turn = self.marks.log.rows[0].time
            for each in self._subscriptions:
                each.begin(self._start)
            if self.host:
                self.host.log.own_steps = self.marks.log.ends
            if self._seeks_steps and self.in_real_time:
                self._seeker = Seeker(self._subscriptions, self._keeps_shapes)
        self._on_row(self._start, 0)

    def _leave(self) -> None:
        feed.collector.remove(self._take_turn)
        self._stop_seeking()
        if self.host:
            self.host.leave()
        for each in self._subscriptions:
            if self._pacing:
                with suppress(Exception):  # also after its feed has failed
                    each.source.set_paced(False)
            each.leave()

    def _stop_seeking(self) -> None:
        with feed.lock:
            seeker, self._seeker = self._seeker, None
            if seeker:
                seeker.leave()

    def _wait_cell(self) -> Sequence[int] | None:
        cells = (each.feed.guarded(each.source.wait_cell, None) for each in self._subscriptions)
        return next(filter(None, cells), None)

    def _ranges(self) -> Ranges | None:
        found = (each.feed.guarded(each.source.ranges, None) for each in self._subscriptions)
        return next(filter(None, found), None)

    def _add(self, log: WorkLog, capture: Capture) -> None:
        with unless_stuck(self.marks.lock) as held:  # a stuck holder changes nothing
            if held:
                self.marks.catch_up()
            log.add(self.pauses.cut_out_of(capture), self.marks.log)

    def _on_row(self, now: int, steps: int, is_native: bool = False) -> bool:
        real = self._device.host_clock() if self._pacing else now
        if steps and self._seeker:
            self._stop_seeking()
        if steps and self.host:
            self.host.sampler.follow_this_thread()
        # A window counts native marks by itself. Only events need rows to come sooner then.
        wanted_soon = [
            each.feed.mark(real, steps) and (each.source.lower_bound or not is_native)
            for each in self._subscriptions
        ]
        if not self._has_collector and now - self._last_turn > _TURN_NS:
            self._last_turn = now
            self._take_turn()
        elif is_native and steps > self._collected_at + RECENT // 4 and feed.lock.acquire(False):
            try:  # before the steps of a window are thinned
                self._collected_at = steps
                self._take_turn(is_asked=True)
            finally:
                feed.lock.release()
        return any(wanted_soon)

    def _take_turn(self, is_asked: bool = False) -> float:
        for each in self._subscriptions:
            each.feed.pump(may_hold=self.in_real_time and not is_asked)
        is_polled = any(each.source.is_polled() for each in self._subscriptions)
        seconds = feed.TURN_SECONDS if is_polled or self._pacing else feed.QUIET_SECONDS
        with feed.lock:
            if self._vitals and not is_asked:
                seconds = min(seconds, self._vitals.take_turn(self._subscriptions))
            if self.host:
                self.host.pump(may_hold=True)
        return seconds

    def gpu_share(self) -> int | None:
        """Now, in percent. The caller holds `feed.lock`."""
        if not self._vitals:
            return None
        self._vitals.read(self._subscriptions)
        return self._vitals.log.latest(Gauge.OWN_SHARE)

    def note(self, words: str) -> None:
        if words not in self._notes:
            self._notes.append(words)

    def elapsed_ns(self) -> int:
        return self.marks.now() - self._start

    def wants_empty_queue(self) -> bool:
        for each in self._subscriptions:  # noqa: SIM110 (asked at every batch)
            if each.feed.ask(each.source.wants_empty_queue):
                return True
        return False

    def use_empty_queue(self) -> None:
        for each in self._subscriptions:
            each.feed.guarded(each.source.use_empty_queue, None)

    def recorded_busy_ns_per_step(self) -> float | None:
        """The device's time for the latest steps that a window recorded."""
        with feed.lock:
            logs = self._final.work if self._final else [s.log() for s in self._subscriptions]
            for work in (work for work in logs if not work.facts.lower_bound):
                for segment in reversed(work.segments):
                    busy_ns = segment.totals.busy.get(self._subject.number or 0)
                    if segment.steps and busy_ns:
                        return busy_ns / segment.steps
        return None

    def wait(self) -> None:
        """Waits for the work that the sources have seen."""
        drain(self._subscriptions, self._device.host_clock, self._device.pause, math.inf)

    def snapshot(self) -> Measurement:
        """The run so far. The caller holds `feed.lock` while it reads this."""
        if self._final:
            return self._final
        self._take_turn(is_asked=True)
        with unless_stuck(self.marks.lock):  # a stuck holder changes nothing
            log = self.marks.settled()
        return self._measurement(log, log.rows[-1], self.marks.now(), has_ended=False)

    def close(self, interrupted: bool, last_step: int | None = None) -> None:
        """`interrupted`: the last step did not end, so its time is left out and we hurry.

        Steps after `last_step` were marked, but are not known to have run.
        """
        marks, self._was_interrupted = self.marks, interrupted
        self.pauses.resume()
        with marks.lock:
            log, row = marks.settled(with_tail=not interrupted), marks.row(marks.now())
            if last_step is not None:
                log.cut(last_step)
            last = log.rows[-1]
            marks.counter.close()
        finished, last_busy = False, row.time

        def pause(ns: int) -> None:
            nonlocal last_busy
            self._device.pause(ns)
            last_busy = marks.now()

        try:
            self._on_row(row.time, row.steps)
            timeout = _HURRIED_TIMEOUT_NS if interrupted else _TIMEOUT_NS
            if self._pacing:
                # Its own work has run. The rest is others', and need never end.
                drain(self._subscriptions, marks.now, self._device.pause, _COLLECTING_NS, True)
                finished = True
            else:
                finished = drain(self._subscriptions, marks.now, pause, timeout, interrupted)
        finally:
            if not finished:
                self._notes.append(
                    "the device was still working at the end, so the time per step is too low"
                )
            with feed.lock:
                if self._vitals:
                    self._vitals.close(self._subscriptions)
                end = _with_tail(last, last if interrupted else row, last_busy - row.time)
                final = self._measurement(log, end, last_busy, has_ended=True)
                self._leave()
                self._final = replace(
                    final, ended=True, finished=finished, still_attached=self._is_attached()
                )
                self._subscriptions = []

    def launches(self) -> int:
        """Counted only while it seeks steps."""
        return sum(each.launches for each in self._subscriptions)

    def last_launch(self) -> str:
        return next(filter(None, (each.last_launch for each in self._subscriptions)), "")

    def _is_attached(self) -> bool:
        return any(each.source.is_attached() for each in self._subscriptions)

    def _measurement(self, log: StepLog, end: Row, now: int, has_ended: bool) -> Measurement:
        marked = self._from_marks(log, end, now)
        if reader := self.host:
            reader.pump()
            host = reader.decoder, reader.log
            if found := reader.guarded(lambda: self._completed(marked, host, has_ended)):
                return found
            marked.notes.append(reader.failure)
        return self._completed(marked, None, has_ended)

    def _completed(self, marked: Measurement, host: Host | None, has_ended: bool) -> Measurement:
        """With its stacks and, if none were marked, the steps that can be found."""
        seeker, end = self._seeker, marked.end
        if found := seeker.measurement(host, has_ended) if seeker and not end.steps else None:
            subject = found.device if found.work else marked.device
            found = replace(
                found, device=subject, notes=marked.notes + found.notes, own_ns=marked.own_ns
            )
        elif self._seeks_steps and has_ended and not (end.steps or self._was_interrupted):
            marked.notes.append("no step was marked, and none was found: call w.step() after each")
        whole = with_stacks(found or marked, host)
        return with_vitals(whole, self._vitals.log, host) if self._vitals else whole

    def _from_marks(self, log: StepLog, end: Row, now: int) -> Measurement:
        marks, notes, own_ns = self.marks, self._notes.copy(), 0
        pacing = self._pacing() if self._pacing else None
        notes += pacing.notes if pacing else []
        notes += [f"timing steps stopped: {marks.fault!r}"] if marks.fault else []
        if marks.phases_on_other_threads:
            notes.append("phases on threads other than the loop's overlap it, and were not timed")
        if self.in_real_time:
            own_ns = marks.own_ns()
            # The collector holds the loop up only while the loop wants the interpreter.
            active = max(0, 1 - end.waited / max(1, now - self._start))
            own_ns += round(active * (feed.collector.cost_ns - self._cost_before))
        work, subject = [each.log() for each in self._subscriptions], self._subject
        if subject.backend == "cpu" and (blind_spots := unseen.in_this_process()):
            notes, subject = notes + blind_spots, UNKNOWN_DEVICE
        return Measurement(
            log,
            end,
            now - self._start,
            work,
            subject,
            self._shapes,
            own_ns=own_ns,
            notes=notes,
            host_notes=self._host_notes,
            still_attached=self._is_attached(),
            pacing=pacing,
        )


def _with_tail(last: Row, closing: Row, drained: int) -> Row:
    """After the last mark, waits and phases belong to the loop. Other host time does not."""
    tail = closing.accounted_since(last) + drained
    return last._replace(
        time=last.time + tail, waited=closing.waited + drained, phases=closing.phases
    )
