"""Keeps the perf record and the recording on disk while a loop runs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stepwatch.collect.run.settings import OWN_RECORDING, SPOOL, file_of
from stepwatch.files.writing import Destination, FilePath, Owner, destinations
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

    def __init__(self, share: float) -> None:
        self._share, self._due = share, time.monotonic() + 1

    def is_due(self) -> bool:
        return time.monotonic() > self._due

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.thread_time()
        with suppress(OSError):  # the last save reports it
            yield
        self._due = time.monotonic() + max(3, (time.thread_time() - began) / self._share)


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
    """Under `stepwatch run`, the longest of a process's own loops is what `run` reports."""

    def __init__(self) -> None:
        self._pid = self._longest_ns = self._loops = 0
        self._writing: tuple[int, RecordingWriter] | None = None

    def new_loop(self) -> int | None:
        """Its number, if the program is under `run`."""
        if SPOOL not in os.environ:
            return None
        if self._pid != os.getpid():
            self._pid, self._longest_ns, self._loops, self._writing = os.getpid(), 0, 0, None
        self._loops += 1
        return self._loops

    def save(self, loop: int, measurement: Measurement, rank: str | None) -> None:
        if not measurement.end.steps or measurement.wall_ns < self._longest_ns:
            return
        self._longest_ns = measurement.wall_ns
        if self._loops > 1:
            note = "the program measures several loops of its own, and this is the longest"
            measurement = replace(measurement, notes=[*measurement.notes, note])
        with suppress(OSError, KeyError):  # `run` may have gone
            if not self._writing or self._writing[0] != loop:
                path = file_of(os.environ[SPOOL], OWN_RECORDING, self._pid)
                self._writing = loop, RecordingWriter(path, self._pid, rank)
            self._writing[1].save(measurement, "step")


for_run = _ForRun()
