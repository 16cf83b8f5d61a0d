"""The measurement of each process under `run`, with its steps from the best source that it has."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stepwatch.analysis.summarise import summarise
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.verdict import bound
from stepwatch.collect import unseen
from stepwatch.collect.devices.protocol import Mode
from stepwatch.collect.finding import (
    Host,
    by_framework,
    unmarked_measurement,
    with_stacks,
    with_vitals,
)
from stepwatch.collect.run import settings
from stepwatch.collect.run.own_loops import instead_of, read_own_loop
from stepwatch.collect.run.spool import Options, Spool, Stream
from stepwatch.files.writing import Owner, as_json
from stepwatch.host import processor_name
from stepwatch.recording.file import RecordingWriter, read_recording
from stepwatch.recording.measurement import BY_THE_CLOCK, UNKNOWN_DEVICE, DeviceId, Measurement
from stepwatch.recording.run import Run
from stepwatch.recording.signals import NOUNS
from stepwatch.recording.steps import Row, StepLog
from stepwatch.report.record import perf_record
from stepwatch.words import duration, first_few

MOST_IN_FULL = 4
_LOOK_EVERY_NS = 1_000_000_000
_KILLED = "this process was killed or is still running, so its last moments are missing"
_NO_AGENT = "no Python with our agent ran, so only CUDA work could have been seen"


Found = tuple[str | None, Measurement, bool]  # with its rank, and whether its process has ended


class Device(NamedTuple):
    """What is kept in memory of a process's work on one device."""

    owner: Owner
    record: bytes
    wall_ns: int
    cells: tuple[str, ...]


def name_of(owner: Owner) -> str:
    return f"rank {owner.rank}" if owner.rank else f"process {owner.pid}"


class Result:
    """One process's measurement. Once parked, it waits in a file."""

    def __init__(self, owner: Owner, measurement: Measurement) -> None:
        self.owner = owner
        self._measurement: Measurement | Path = measurement
        self._summaries: list[Summary] | None = None
        self._devices: list[Device] | None = None

    def measurement(self) -> Measurement:
        kept = self._measurement
        return kept if isinstance(kept, Measurement) else _read(kept)

    def summaries(self) -> list[Summary]:
        found = self._summaries or summarise(Run(self.measurement()))
        self._summaries = found if isinstance(self._measurement, Measurement) else None
        return found

    def devices(self) -> list[Device]:
        self._devices = self._devices or list(map(self._device, self.summaries()))
        return self._devices

    def _device(self, summary: Summary) -> Device:
        owner = self.owner._replace(backend=summary.device.backend, gpu=summary.device.number or 0)
        record, has_steps = perf_record(summary), summary.step_source != BY_THE_CLOCK
        record.setdefault("steps", 0)
        steps = (f"{summary.steps:,}", duration(summary.total)) if has_steps else ("-", "-")
        busy = "-" if summary.gpu is None else f"{summary.busy:.1%}"
        cells = (name_of(owner), duration(summary.wall_ns), *steps, busy, bound(summary))
        return Device(owner, as_json(record), summary.wall_ns, cells)

    def park(self, path: Path) -> None:
        self.devices()
        with suppress(OSError):
            RecordingWriter(path, self.owner.pid, self.owner.rank).save(self.measurement(), "step")
            self._measurement, self._summaries = path, None


def _read(path: Path) -> Measurement:
    measurement = read_recording(path).evidence
    assert isinstance(measurement, Measurement)
    return measurement


class Results:
    def __init__(self, spool: Spool, options: Options, pid: int, notes: list[str]) -> None:
        """`notes` say why work may have gone unseen."""
        self._spool, self._options, self._pid, self.notes = spool, options, pid, notes
        self.remarks: list[str] = []  # unlike notes, these do not mean that
        self._began = time.perf_counter_ns()
        self._parked: list[Result] = []
        self._unused_notes: dict[str, None] = {}
        self._unseen: dict[int, str] = {}
        self._next_look = 0

    def look_for_unseen_work(self) -> None:
        now = time.perf_counter_ns()
        if now >= self._next_look and not (self._spool.streams or self._parked):
            self._next_look = now + min(_LOOK_EVERY_NS, (now - self._began) // 8)
            self._unseen |= dict(unseen.in_processes(self._pid, self._spool.with_an_agent))

    def park_finished(self) -> None:
        """A sweep may start thousands of processes, one after another."""
        streams = self._spool.streams
        self._spool.forget_idle_hosts(self._pid)
        if len(streams) <= MOST_IN_FULL:
            return
        running = {each.pid for each in streams.values() if not each.facts.ended}
        for pid in dict.fromkeys(each.pid for each in streams.values() if each.pid not in running):
            for result in self._of_process(pid, is_final=True):
                result.park(self._spool.folder / f".parked-{len(self._parked)}")
                self._parked.append(result)
            for name in [name for name, its in self._spool.own_loops.items() if its == pid]:
                del self._spool.own_loops[name]
                for kind in (settings.OWN_RECORDING, settings.MARKED_TIME):
                    settings.file_of(self._spool.folder, kind, name).unlink(missing_ok=True)
            self._spool.hosts = {n: s for n, s in self._spool.hosts.items() if s.pid != pid}
            self._spool.streams = {n: s for n, s in self._spool.streams.items() if s.pid != pid}

    def all(self, is_final: bool) -> list[Result]:
        pids = [
            *(each.pid for each in self._spool.streams.values()),
            *self._spool.own_loops.values(),
        ]
        live = [each for pid in dict.fromkeys(pids) for each in self._of_process(pid, is_final)]
        return [*self._parked, *live] or self._on_the_cpu(is_final) or [self._host_only(is_final)]

    def _of_process(self, pid: int, is_final: bool) -> Iterator[Result]:
        streams = [each for each in self._spool.streams.values() if each.pid == pid]
        yield from self._results(pid, streams, self._measurements(pid, streams), is_final)

    def _on_the_cpu(self, is_final: bool) -> list[Result]:
        """Processes with a framework's steps, though none launched anything."""
        found: list[Result] = []
        for host in () if self._blind_spots() else self._spool.hosts.values():
            if steps := by_framework(None, own := (host.decoder, host.log)):
                measurement = replace(with_stacks(steps, own), steps_exact=host.decoder.ended)
                found += self._results(
                    host.pid, [], [(host.decoder.rank, measurement, host.decoder.ended)], is_final
                )
        return found

    def _results(
        self, pid: int, streams: Sequence[Stream], found: list[Found], is_final: bool
    ) -> Iterator[Result]:
        for rank, measurement, has_ended in found:
            notes = [*self.notes, *self._spool.agents_notes]
            notes += [_KILLED] if is_final and not has_ended else []
            notes += [*self.remarks, *self._about_the_step(streams), *measurement.notes]
            if not (measurement.vitals.series and measurement.apart):  # those are on its own clock
                measurement = self._with_vitals(measurement, pid)
            owner = Owner(pid, rank, measurement.device.backend, None)
            yield Result(
                owner,
                replace(
                    measurement,
                    notes=notes,
                    host_notes=[*measurement.host_notes, *self._spool.why_no_stacks],
                    ended=is_final,
                ),
            )

    def _with_vitals(self, measurement: Measurement, pid: int) -> Measurement:
        if measurement.pacing:
            return measurement
        return with_vitals(measurement, self._spool.monitor.logs[pid], self._spool.host_of(pid))

    def _unmarked(self, stream: Stream, host: Host | None) -> Measurement | None:
        """A framework's steps, then a range with a usual name for one, then a pattern."""
        found = unmarked_measurement(stream.history, host)
        if stream.range_steps and not (found and found.step_source in NOUNS.values()):
            ranges = stream.range_steps.measurement()
            if ranges.end.steps > 2 and 2 * ranges.wall_ns > (found.wall_ns if found else 0):
                return ranges
        return found

    def _measurements(self, pid: int, streams: Sequence[Stream]) -> list[Found]:
        """The range that was named comes first, and then the program's own marks."""
        spool, found = self._spool, []
        names = [name for name, its_pid in spool.own_loops.items() if its_pid == pid]
        loops = list(
            filter(None, (read_own_loop(spool.folder, n, self._options.shapes) for n in names))
        )
        unreplaced = {id(each): each for each in loops}
        for stream in streams:
            own = next((each for each in loops if each.is_during(stream.history)), None)
            host = spool.host_of(pid, stream)
            if stream.range_steps and self._options.step:
                measurement: Measurement | None = stream.range_steps.measurement()
            else:
                measurement = (
                    instead_of(own, stream.history, host) if own else self._unmarked(stream, host)
                )
            if not measurement:
                self._unused_notes |= dict.fromkeys(stream.facts.notes)
                continue
            found.append((stream.facts.rank, with_stacks(measurement, host), stream.facts.ended))
            if own and own.has_seen(stream.facts.backend):
                unreplaced.pop(id(own), None)
        kept = [
            each
            for each in unreplaced.values()
            if not found or any(w.observed.busy for w in each.measurement.work)
        ]
        return [(each.rank, each.measurement, each.measurement.ended) for each in kept] + found

    def _about_the_step(self, streams: Sequence[Stream]) -> list[str]:
        if not self._options.step or any(each.range_steps for each in streams):
            return []
        names = list(dict.fromkeys(repr(each.name) for s in streams for each in s.history.ranges))
        others = f"its ranges are {first_few(names, 8)}" if names else "it has none"
        return [f"no NVTX range called {self._options.step!r} ended in a process on CUDA: {others}"]

    def _blind_spots(self) -> list[str]:
        spool = self._spool
        notes = [*self.notes, *self._unused_notes, *unseen.on_this_machine()]
        notes += spool.agents_notes
        return notes + [
            note for pid, note in self._unseen.items() if pid not in spool.with_an_agent
        ]

    def _host_only(self, is_final: bool) -> Result:
        log = StepLog(self._began)
        log.add(Row(time.perf_counter_ns(), 1))
        spool, end = self._spool, log.rows[-1]
        notes = self._blind_spots()
        is_blind = bool(notes) or self._options.mode is Mode.OFF
        notes += [] if spool.with_an_agent else [_NO_AGENT]
        notes += self._about_the_step(list(spool.streams.values()))
        notes.append("no CUDA, OpenCL or WebGPU launch was seen, so this report is by the second")
        measurement = Measurement(
            log,
            end,
            end.time - self._began,
            [],
            UNKNOWN_DEVICE if is_blind else DeviceId("cpu", None, processor_name()),
            ended=is_final,
            notes=self.remarks + notes,
            step_source=BY_THE_CLOCK,
        )
        measurement = self._with_vitals(
            with_stacks(measurement, spool.host_of(self._pid)), self._pid
        )
        measurement.host_notes = [*measurement.host_notes, *spool.why_no_stacks]
        return Result(Owner(self._pid, None, "cpu", None), measurement)
