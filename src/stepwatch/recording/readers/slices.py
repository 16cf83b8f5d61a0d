"""Gathers a trace's events into columns, before it is known what they mean."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from operator import attrgetter

import numpy as np

from stepwatch.recording.readers import dialects
from stepwatch.recording.readers.building import UNTIMED, numbering, numbers
from stepwatch.recording.readers.dialects import Source
from stepwatch.recording.readers.events import NO_TIME, Arguments, Event, Lot
from stepwatch.recording.readers.step_marks import IS_A_STEP
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN

_SOURCE, _NAME = attrgetter("ph", "pid", "tid", "cat"), attrgetter("name")
_TYPES = dict.fromkeys(("start", "end", "correlation"), np.int64)
_NO_ARGUMENTS = Arguments()
_OTHER, _SLICE, _TITLE, _PAIRED, _ARROW, _EMPTY = range(6)
_PHASES = {"X": _SLICE, "M": _TITLE, "B": _PAIRED, "E": _PAIRED, "": _EMPTY}
_PLAIN, _LINKED, _WORK, _WAIT, _OPERATOR = range(5)
_LARGEST = 2**31 - 1


def as_id(value: object) -> int:
    if type(value) is str and value.isascii() and value.isdigit() and len(value) < 19:
        return int(value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**63 else UNKNOWN


def _ids(values: Sequence[object]) -> Column:
    if set(map(type, values)) == {int}:
        with suppress(OverflowError):
            return np.maximum(np.array(values, np.int64), UNKNOWN)
    return np.fromiter(map(as_id, values), np.int64, len(values))


def _grid(value: object) -> tuple[int, ...]:
    grid = tuple(map(as_id, value[:3])) if isinstance(value, list) else ()
    return () if UNKNOWN in grid else grid


def _size(work: Arguments) -> int:
    """A copy's bytes, or a kernel's blocks."""
    with suppress(TypeError, ValueError, OverflowError):
        return max(0, min(_LARGEST, int(work.bytes or prod(map(int, work.grid[:3])))))
    return 0


def _treatment(source: Source) -> tuple[int, int]:
    phase, _, _, category = source
    is_arrow = phase in ("s", "f") and category not in dialects.NEEDLESS_ARROWS
    detail = _PLAIN if category == dialects.FRAME_CATEGORY else _LINKED
    detail = _OPERATOR if category in dialects.OPERATOR_CATEGORIES else detail
    detail = _WORK if category in dialects.WORK_CATEGORIES else detail
    return (
        _ARROW if is_arrow else _PHASES.get(phase, _OTHER),
        _WAIT if category == dialects.WAITS else detail,
    )


class Slices:
    """`source` numbers pairs of a source and the device that the event's arguments name."""

    def __init__(self, shapes: bool) -> None:
        self.sources, self.names, self.grids = numbering(), numbering(), numbering()
        self.sizes = numbering()
        self.no_grid, self.no_sizes = self.grids[()], self.sizes[b""]
        self.titles: dict[tuple[str, ...], str] = {}  # of a process, or of a process and a thread
        self.skipped: Counter[str] = Counter()
        self.waits: list[tuple[str, int, Arguments]] = []  # each with its process and time
        self.arrows: dict[tuple[str, str], dict[str, tuple[str, str, int]]] = defaultdict(dict)
        self.events = self.with_a_phase = 0
        self._shapes = shapes
        self._kept: defaultdict[str, bytearray] = defaultdict(bytearray)  # these grow in place
        self._open: defaultdict[tuple[str, str], list[dict[str, int]]] = defaultdict(list)

    def add(self, lot: Lot) -> None:
        events, seen = lot.events, numbering()
        own = numbers(seen, map(_SOURCE, events), len(events))
        phase, detail = np.array([*map(_treatment, seen)], np.int8).reshape(-1, 2).T[:, own]
        self.events += len(events) + lot.malformed
        self.with_a_phase += int((phase != _EMPTY).sum())
        has_start = lot.start != NO_TIME
        is_slice = (phase == _SLICE) & has_start & (lot.length >= 0)
        is_paired = (phase == _PAIRED) & has_start
        self._keep(self._columns(lot, np.flatnonzero(is_slice), own, list(seen), detail))
        if len(paired := np.flatnonzero(is_paired)):
            self._pair(events, paired, self._columns(lot, paired, own, list(seen), detail))
        for row in np.flatnonzero(phase == _TITLE).tolist():
            self._note_title(events[row])
        for row in np.flatnonzero((phase == _ARROW) & has_start).tolist():
            each = events[row]
            place = (str(each.pid), str(each.tid), int(lot.start[row]))
            self.arrows[each.cat, str(each.id)][each.ph] = place
        untimed = ((phase == _SLICE) | (phase == _PAIRED)) & ~is_slice & ~is_paired
        self.skipped[UNTIMED] += int(untimed.sum())
        self.skipped["with a field of the wrong type"] += lot.malformed
        others = (phase == _OTHER) | (phase == _ARROW)
        self.skipped["that are not slices (arrows, counters, instants)"] += int(others.sum())

    def _columns(
        self, lot: Lot, rows: Column, own: Column, sources: list[Source], detail: Column
    ) -> dict[str, Column]:
        events, own, detail = [*map(lot.events.__getitem__, rows.tolist())], own[rows], detail[rows]
        source = np.array([self.sources[each, None] for each in sources], np.int32)[own]
        correlation = np.full(len(rows), UNKNOWN, np.int64)
        linked = np.flatnonzero((detail == _LINKED) | (detail == _WORK))
        arguments = [events[row].args or _NO_ARGUMENTS for row in linked.tolist()]
        correlation[linked] = _ids([each.correlation for each in arguments])
        for at in np.flatnonzero(correlation[linked] == UNKNOWN).tolist():
            other = arguments[at]
            id = other.correlation_id if other.connection_id is None else other.connection_id
            correlation[linked[at]] = as_id(id) if other.step_num is None else IS_A_STEP
        work = np.flatnonzero(detail == _WORK)
        arguments = [events[row].args or _NO_ARGUMENTS for row in work.tolist()]
        keys = zip(own[work].tolist(), [each.device for each in arguments], strict=True)
        local = numbers(devices := numbering(), keys, len(work))
        source[work] = np.array([self.sources[sources[i], id] for i, id in devices], np.int32)[
            local
        ]
        size, sequence = np.zeros(len(rows), np.int64), np.full(len(rows), UNKNOWN, np.int64)
        size[work] = [*map(_size, arguments)]
        operators = np.flatnonzero(detail == _OPERATOR)
        of_operators = [events[row].args or _NO_ARGUMENTS for row in operators.tolist()]
        sequence[operators] = (
            _ids([each.sequence for each in of_operators]) % 2**31 if len(operators) else 0
        )
        size[operators] = [
            self.sizes[bytes(each.sizes)] if each.sizes else 0 for each in of_operators
        ]
        for row in np.flatnonzero(detail == _WAIT).tolist():
            wait, time = events[row], int(lot.start[rows[row]])
            self.waits.append((str(wait.pid), time, wait.args or _NO_ARGUMENTS))
        columns = {
            "start": lot.start[rows],
            "end": lot.start[rows] + lot.length[rows],
            "source": source,
            "name": numbers(self.names, map(_NAME, events), len(events)),
            "correlation": correlation,
            "size": size,
            "sequence": np.where(sequence == _LARGEST, UNKNOWN, sequence),
        }
        if self._shapes:
            columns["grid"] = np.full(len(rows), self.no_grid, np.int32)
            columns["grid"][work] = [self.grids[_grid(each.grid)] for each in arguments]
        return columns

    def _keep(self, columns: dict[str, Column]) -> None:
        for key, column in columns.items():
            self._kept[key] += column.astype(_TYPES.get(key, np.int32), copy=False).data

    def _note_title(self, event: Event) -> None:
        if event.args and event.name in ("process_name", "thread_name"):
            key = (str(event.pid), str(event.tid))[: 1 if event.name == "process_name" else 2]
            self.titles[key] = str(event.args.name).strip()

    def _pair(self, events: list[Event], rows: Column, columns: dict[str, Column]) -> None:
        slices = []
        for row, *values in zip(
            *(each.tolist() for each in (rows, *columns.values())), strict=True
        ):
            event, fields = events[row], dict(zip(columns, values, strict=True))
            stack = self._open[str(event.pid), str(event.tid)]
            if event.ph == "B":
                stack.append(fields)
            elif stack and stack[-1]["start"] <= fields["start"]:
                slices.append(stack.pop() | {"end": fields["start"]})
            else:
                self.skipped["that end a slice which has not begun"] += 1
        self._keep({k: np.array([each[k] for each in slices], c.dtype) for k, c in columns.items()})

    def finish(self) -> None:
        self.skipped["that begin a slice which never ends"] = sum(map(len, self._open.values()))

    def take(self, column: str) -> Column:
        return np.frombuffer(self._kept.pop(column, bytearray()), _TYPES.get(column, np.int32))
