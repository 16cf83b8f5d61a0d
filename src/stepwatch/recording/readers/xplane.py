"""Reads the `.xplane.pb` that JAX's and TensorFlow's profilers write."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from stepwatch.errors import BadFileError
from stepwatch.files.reading import joined_whole
from stepwatch.recording.readers import dialects
from stepwatch.recording.readers.building import Builder, distinct, numbers
from stepwatch.recording.readers.step_marks import IS_A_STEP
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_LARGEST, _MOST_EVENTS = 1 << 30, 20_000_000
_GRID = re.compile(rb"grid: ?(\d{1,9}),(\d{1,9}),(\d{1,9})")
_BYTES = re.compile(rb"(?:size|num_bytes): ?(\d{1,18})")
# The fields that are read, by their numbers in XLA's schema. Text is bytes, as it may be any.
_SCHEMA = {
    "Space": {"planes": (1, "Plane"), "errors": (2, "bytes*"), "warnings": (3, "bytes*")},
    "Plane": {
        "name": (2, "bytes"),
        "lines": (3, "Line"),
        "event_names": (4, "Entry"),
        "stat_names": (5, "Entry"),
        "stats": (6, "Stat"),
    },
    "Entry": {"key": (1, "int64"), "values": (2, "Name")},
    "Name": {"name": (2, "bytes")},
    "Line": {"name": (2, "bytes"), "timestamp_ns": (3, "int64"), "events": (4, "Event")},
    "Event": {
        "name": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, "Stat"),
    },
    "Stat": {
        "name": (1, "int64"),
        "unsigned": (3, "int64"),
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "reference": (7, "int64"),
    },
}


@cache
def _space_type() -> Any:
    file, field = (
        descriptor_pb2.FileDescriptorProto(name="xplane"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for name, fields in _SCHEMA.items():
        added = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            is_repeated = kind in _SCHEMA or kind.endswith("*")
            own = added.field.add(name=key, number=number)
            own.label = field.LABEL_REPEATED if is_repeated else field.LABEL_OPTIONAL
            if kind in _SCHEMA:
                own.type, own.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                own.type = field.TYPE_INT64 if kind == "int64" else field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()  # our own, so as not to clash with TensorFlow's
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Space"))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class _Plane:
    def __init__(self, plane: Any, builder: Builder) -> None:
        self.title, self._builder = _text(plane.name), builder
        self._events = {e.key: _text(value.name) for e in plane.event_names for value in e.values}
        self._stats = {e.key: value.name for e in plane.stat_names for value in e.values}
        self.facts = {self._stats.get(stat.name): stat for stat in plane.stats}

    def text_of(self, stat: Any) -> bytes:
        found: bytes = stat.text or self._stats.get(stat.reference, b"")
        return found

    def _details(self, event: Any) -> tuple[int, ...]:
        """Its correlation, bytes and grid."""
        correlation, size, grid = UNKNOWN, 0, (0, 0, 0)
        for stat in event.stats:
            name = self._stats.get(stat.name)
            if name == b"correlation_id":
                correlation = max(UNKNOWN, stat.unsigned or stat.signed)
            elif name == b"step_num":
                return IS_A_STEP, size, *grid
            elif name == b"kernel_details" and (found := _GRID.search(self.text_of(stat))):
                grid = int(found[1]), int(found[2]), int(found[3])
            elif name == b"memcpy_details" and (found := _BYTES.search(self.text_of(stat))):
                size = int(found[1])
        return correlation, size, *grid

    def add(self, line: Any, number: int) -> None:
        builder, thread = self._builder, _text(line.name).strip() or f"thread {number}"
        titles = {("",): self.title, ("", ""): thread}
        kind, place, dialect = dialects.classify(("X", "", "", ""), None, titles, False)
        if dialect == "tpu" and dialects.TPU_WARNING not in builder.warnings:
            builder.warnings.append(dialects.TPU_WARNING)
        rows = [(e.name, e.offset_ps, e.duration_ps, *self._details(e)) for e in line.events]
        columns = np.array(rows, np.int64).T
        ids, which = distinct(columns[0])
        names = [self._events.get(id, "unnamed") for (id,) in ids]
        kinds = np.array([dialects.by_name(dialect, kind, name) for name in names], np.int8)[which]
        kinds[(kinds == Kind.HOST) & (columns[3] >= 0)] = Kind.CALL  # named after its kernel
        began = max(-(2**62), min(2**62, line.timestamp_ns))
        start = began + (columns[1] // 500 + 1) // 2
        times = start, start + (columns[2] // 500 + 1) // 2
        name, track = numbers(builder.names, names)[which], builder.track(place, number)
        for own, more in (
            (kinds == Kind.KERNEL, {"grid": columns[5:].T}),
            (kinds != Kind.KERNEL, {"size": columns[4] * (kinds == Kind.TRANSFER)}),
        ):
            extras = {key: column[own] for key, column in more.items()}
            own_times = times[0][own], times[1][own]
            builder.add(kinds[own], own_times, track, name[own], columns[3][own], **extras)


def read_xplane(blocks: Iterator[bytes], builder: Builder) -> Trace:
    path, space = builder.path, _space_type()()
    try:
        space.ParseFromString(bytes(joined_whole(blocks, _LARGEST, path)))
    except message.DecodeError:
        raise BadFileError(f"{path} is no whole XPlane profile: was it copied whole?") from None
    if not any(plane.name for plane in space.planes):
        raise BadFileError(f"{path} is no XPlane profile, or an empty one")
    if sum(len(line.events) for plane in space.planes for line in plane.lines) > _MOST_EVENTS:
        raise BadFileError(f"{path} is over the limit of {_MOST_EVENTS:,} events")
    gpu, epoch_ns = "", 0
    for each in space.planes:
        plane = _Plane(each, builder)
        for number, line in enumerate(each.lines):
            if line.events:
                plane.add(line, number)
        if (stat := plane.facts.get(b"gpu_device_name")) is not None:
            gpu = _text(plane.text_of(stat))
        if (stat := plane.facts.get(b"profile_start_time")) is not None:
            epoch_ns = stat.unsigned or stat.signed
    notes = dict.fromkeys(_text(each[:300]) for each in (*space.errors, *space.warnings))
    builder.warnings += [f"the profiler noted: {each}" for each in list(notes)[:3]]
    return replace(builder.finish(gpu, epoch_ns)[0], sees_waits=False)
