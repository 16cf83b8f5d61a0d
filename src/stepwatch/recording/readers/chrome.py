"""Reads a Chrome trace, from PyTorch, JAX, rocmProfileData or anything else, into a timeline."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import check_name
from stepwatch.files.formats import check_format
from stepwatch.recording.readers import dialects, links
from stepwatch.recording.readers.dialects import Header
from stepwatch.recording.readers.events import decode
from stepwatch.recording.readers.json_array import CutShort, NotATrace, pieces
from stepwatch.recording.readers.slices import IS_A_STEP, Slices, numbering
from stepwatch.recording.timeline import Column, Mask, Timeline
from stepwatch.recording.trace import UNKNOWN, Kind, Trace, Track

_MOST_EVENTS, _MOST_NON_EVENTS, _MOST_SOURCES = 100_000_000, 1_000_000, 100_000


class _Layout(NamedTuple):
    """Each column has a row for each source."""

    tracks: list[Track]
    track: Column
    kind: Column
    goes_by_name: Mask
    streams: dict[links.Thread, int]
    threads: dict[links.Thread, int]
    dialects: set[str]


def _lay_out(slices: Slices, source: Column, header: Header) -> _Layout:
    size, tracks = len(slices.sources), numbering()
    columns = np.zeros(size, np.int32), np.zeros(size, np.int8), np.zeros(size, bool)
    layout, is_used = _Layout([], *columns, {}, {}, set()), np.bincount(source, minlength=size) > 0
    for (key, device), number in slices.sources.items():
        if not is_used[number]:
            continue
        kind, place, dialect = dialects.classify(
            key, device, slices.titles, header.origin == "simulated"
        )
        pid, tid = str(key[1]), str(key[2])
        # We spread a track whose slices overlap over several threads with one title.
        track = layout.track[number] = tracks[pid, "" if header.format else tid, place]
        layout.kind[number] = kind
        layout.goes_by_name[number] = dialect != "kineto" and header.origin != "simulated"
        layout.dialects.add(dialect)
        if kind != Kind.REMARK:
            (layout.threads if place.device is None else layout.streams)[pid, tid] = track
    layout.tracks.extend(place for _, _, place in tracks)
    return layout


def _refine_kinds(timeline: Timeline, goes_by_name: Mask, correlation: Column) -> None:
    kind = timeline.extra["kind"]
    for before, after, pattern in (
        (Kind.KERNEL, Kind.TRANSFER, dialects.TRANSFER_NAME),
        (Kind.HOST, Kind.CALL, dialects.CALL_NAME),
    ):
        rows = np.flatnonzero(goes_by_name & (kind == before))
        kind[rows[timeline.named(pattern, rows)]] = after
    is_marked = timeline.named(dialects.STEP_NAME) | (correlation == IS_A_STEP)
    kind[is_marked & ((kind == Kind.HOST) | (kind == Kind.LABEL))] = Kind.STEP


def _linked(trace: Trace, slices: Slices, layout: _Layout, correlation: Column) -> Trace:
    timeline, work, host = trace.timeline, trace.work, trace.rows(Kind.CALL)
    calls = links.Calls(timeline, host, correlation)
    launch = calls.find(correlation[work], timeline.start[work])
    if arrows := [each for each in slices.arrows.values() if len(each) == 2]:
        tails = links.arrow_ends(timeline, host, layout.threads, [each["s"] for each in arrows])
        heads = links.arrow_ends(timeline, work, layout.streams, [each["f"] for each in arrows])
        is_whole = (tails != UNKNOWN) & (heads != UNKNOWN)
        launch[work.searchsorted(heads[is_whole])] = tails[is_whole]
    pairs = np.c_[launch, work][launch != UNKNOWN].astype(np.int32)
    waits = links.waits_of(slices.waits, calls, layout.streams, len(layout.tracks))
    return replace(trace, timeline=replace(timeline, dependencies=pairs), waits=waits)


def _in_nanoseconds(trace: Trace, clock_ghz: float | None) -> Trace:
    """The simulator writes a cycle as a microsecond, and its flags as slices of no length."""
    timeline = trace.timeline
    timeline.extra["kind"][timeline.end == timeline.start] = Kind.REMARK
    if not clock_ghz:
        trace.warnings.append("this simulated trace gives no clock, so a µs here is one cycle")
        return trace
    return replace(trace, timeline=timeline.in_nanoseconds(1000 * clock_ghz))


def _gathered(path: Path, slices: Slices, around: bytearray) -> list[str]:
    """Fills `slices` and `around`, and returns any warning."""
    warnings = []
    try:
        for lot in pieces(path, decode, around):
            slices.add(lot)
            if slices.events > _MOST_EVENTS or len(slices.sources) > _MOST_SOURCES:
                raise BadFileError(
                    f"{path} is over the limit of {_MOST_EVENTS:,} events, or of "
                    f"{_MOST_SOURCES:,} kinds of event over all its threads"
                )
            if slices.events - slices.with_a_phase > _MOST_NON_EVENTS:
                raise NotATrace(
                    f"{path} is not a trace: over {_MOST_NON_EVENTS:,} items are no events"
                )
    except CutShort:
        warnings.append("the file ends inside its events, so the end of the trace is missing")
    if not slices.with_a_phase and (warnings or (slices.events and b"traceEvents" not in around)):
        cause = "it ends before its first event" if warnings else "no item has the field `ph`"
        raise NotATrace(f"{path} is not a trace: {cause}")
    for name in chain(slices.names, slices.titles.values()):
        check_name(name, path)
    slices.finish()
    return warnings


def read_trace(path: Path, shapes: bool = False) -> Trace:
    slices, around = Slices(shapes), bytearray()
    warnings = _gathered(path, slices, around)
    header = dialects.header(bytes(around), path.name)
    if header.format is not None:
        check_format(header.format, path)
    source, correlation = slices.take("source"), slices.take("correlation")
    layout = _lay_out(slices, source, header)
    extras = ("size", "sequence", "grid") if shapes else ("size", "sequence")
    timeline = Timeline(
        slices.take("start"),
        slices.take("end"),
        layout.track[source],
        slices.take("name"),
        [track.thread for track in layout.tracks],
        list(slices.names),
        extra={"kind": layout.kind[source]} | {name: slices.take(name) for name in extras},
    )
    _refine_kinds(timeline, layout.goes_by_name[source], correlation)
    trace = Trace(
        str(path),
        timeline,
        layout.tracks,
        dict(+slices.skipped),
        warnings,
        header.origin,
        sees_waits=not header.hides_waits and "xla" not in layout.dialects,
        rank=header.rank,
        epoch_ns=header.epoch_ns,
        grids=list(slices.grids) if shapes else (),
        sizes=[each.decode(errors="replace") for each in slices.sizes],
        gpu=header.gpu,
    )
    if header.origin == "simulated":
        return _in_nanoseconds(trace, header.clock_ghz)
    return _linked(trace, slices, layout, correlation)
