"""Keeps the perf record and the recording on disk while a loop runs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stepwatch.collect import feed
from stepwatch.collect.devices.wire import own_rank
from stepwatch.collect.run.settings import MARKED_TIME, OWN_RECORDING, SPOOL, file_of
from stepwatch.files.writing import Destination, FilePath, Owner, destinations, write_whole
from stepwatch.recording.file import RecordingWriter
from stepwatch.recording.measurement import Measurement


class Files(NamedTuple):
    record: Destination | None = None
    recording: Destination | None = None

    @staticmethod
    def at(perf_json: FilePath | None, save: FilePath | None) -> Files:
        return Files(*destinations({"perf record": perf_json, "recording": save}))


class SaveTimer:
    """Saves come every few seconds, or as much more rarely as keeps their cost within `share`."""

    def __init__(self, share: float, first_seconds: float = 1, least_seconds: float = 3) -> None:
        self._share, self._least_seconds = share, least_seconds
        self._due = time.monotonic() + first_seconds

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.thread_time()
        with suppress(OSError):  # the last save reports it
            yield
        rest = (time.thread_time() - began) / self._share
        self._due = time.monotonic() + max(self._least_seconds, rest)


class Recordings:
    """The file that the user named or, for several processes, one beside it for each."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._writers: dict[tuple[Path, Owner], RecordingWriter] = {}

    def writers(self, owners: Sequence[Owner], one_of_many: bool = False) -> list[RecordingWriter]:
        keys = list(zip(self._destination.paths(owners, one_of_many), owners, strict=True))
        self._writers = {
            (path, owner): self._writers.get((path, owner))
            or RecordingWriter(path, owner.pid, owner.rank)
            for path, owner in keys
        }
        return [self._writers[key] for key in keys]


class _ForRun:
    """Under `stepwatch run`, a process's own loops tell it their steps. The best one's are kept."""

    def __init__(self) -> None:
        self._pid = 0

    def _start(self) -> None:
        self._pid, self._best = os.getpid(), (False, 0)
        self._name = f"{self._pid}-{time.perf_counter_ns()}"  # exec keeps the process id
        self._loops = self._ended_ns = 0
        self._open: dict[int, Callable[[], Measurement]] = {}
        self._writing: tuple[int, RecordingWriter] | None = None

    def new_loop(self, snapshot: Callable[[], Measurement]) -> int | None:
        """Its number, if the program is under `run`."""
        if SPOOL not in os.environ:
            return None
        with feed.lock:
            if self._pid != os.getpid():
                self._start()
            self._loops += 1
            self._open[self._loops] = snapshot
            return self._loops

    def save(self, loop: int, is_last: bool) -> None:
        """The caller holds `feed.lock`."""
        if loop not in self._open:
            return
        measurement = replace(self._open[loop](), ended=is_last)
        marked_ns = self._ended_ns + measurement.wall_ns
        if is_last:
            self._ended_ns = marked_ns
            del self._open[loop]
        merit = any(work.observed.busy for work in measurement.work), measurement.wall_ns
        is_written = self._writing is not None and self._writing[0] == loop
        with suppress(OSError, KeyError):  # `run` may have gone
            write_whole(
                file_of(os.environ[SPOOL], MARKED_TIME, self._name),
                b"%d %d" % (marked_ns, self._loops),
            )
            if measurement.end.steps and (is_written or merit >= self._best):
                if not (self._writing and is_written):
                    path = file_of(os.environ[SPOOL], OWN_RECORDING, self._name)
                    self._writing = loop, RecordingWriter(path, self._pid, own_rank())
                self._best = merit
                self._writing[1].save(measurement, "step")

    def save_open_loops(self) -> None:
        """For a process that is about to leave past its exit handlers."""
        if self._pid == os.getpid():
            with feed.lock:
                for loop, snapshot in list(self._open.items()):
                    self.save(loop, is_last=True)
                    self._open[loop] = snapshot  # an exec may fail


for_run = _ForRun()
