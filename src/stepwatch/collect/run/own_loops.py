"""The loop that a program under `run` marks itself, and whether it stands for the program."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.steps.unmarked import marked_measurement, work_by_step
from stepwatch.collect.finding import Host, unmarked_measurement
from stepwatch.collect.run.settings import MARKED_TIME, OWN_RECORDING, file_of
from stepwatch.errors import BadFileError
from stepwatch.recording.file import read_recording
from stepwatch.recording.history import History
from stepwatch.recording.measurement import BY_THE_CLOCK, Measurement
from stepwatch.words import counted, duration

_FAR_LONGER = 2


class OwnLoop(NamedTuple):
    measurement: Measurement
    rank: str | None
    marked_ns: int  # in all the process's own loops

    def is_during(self, history: History) -> bool:
        began, ticks = self.measurement.steps.rows[0].time, history.ticks
        if self.measurement.pacing or self.measurement.apart:  # its clock leaves pauses out
            return bool(ticks)
        return (
            bool(ticks)
            and ticks[0].time <= began + self.measurement.wall_ns
            and began <= ticks[-1].time
        )

    def has_seen(self, backend: str) -> bool:
        return any(w.observed.busy and w.facts.backend == backend for w in self.measurement.work)


def read_own_loop(folder: Path, name: str, shapes: bool) -> OwnLoop | None:
    with suppress(BadFileError, OSError):
        run = read_recording(file_of(folder, OWN_RECORDING, name))
        if isinstance(found := run.evidence, Measurement) and found.end.steps:
            found = replace(
                found, shapes=found.shapes or shapes, steps_exact=found.ended and found.steps_exact
            )
            marked_ns, loops = map(int, file_of(folder, MARKED_TIME, name).read_bytes().split())
            if loops > 1:
                found.notes.append(f"the program measures {loops:,} loops itself, and this is one")
            return OwnLoop(found, None if run.rank is None else str(run.rank), marked_ns)
    return None


def _launching_ns(history: History) -> int:
    """How long most of the launches took, without a slow few at either end."""
    counts = np.array([tick.launches.sum() for tick in history.ticks])
    first, last = counts.searchsorted([0.1 * counts[-1], 0.9 * counts[-1]])
    return int(history.ticks[last].time - history.ticks[first].time)


def instead_of(own: OwnLoop, history: History, host: Host | None) -> Measurement | None:
    """A source's own measurement, where the program's does not cover its work."""
    loop, least_ns = own.measurement, _FAR_LONGER * own.marked_ns
    found = unmarked_measurement(history, host) if _launching_ns(history) > least_ns else None
    has_work = any(work.observed.busy for work in loop.work)
    if found and found.wall_ns > least_ns and not (has_work and found.step_source == BY_THE_CLOCK):
        marked = f"{counted(loop.end.steps, 'step')} in {duration(loop.wall_ns)}"
        found.notes.append(f"the program's own marks are not used: they cover only {marked}")
        return found
    if own.has_seen(history.totals.facts.backend) or not history.totals.observed.busy:
        return None
    found = marked_measurement(history, loop.steps, work_by_step(history, loop.steps), loop.end)
    return replace(
        found, notes=loop.notes + found.notes, own_ns=loop.own_ns, steps_exact=loop.ended
    )
