"""Reads a Chrome trace, from PyTorch, JAX, Ascend, rocmProfileData or anything else."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import check_name
from stepwatch.files.formats import check_format
from stepwatch.recording.readers import dialects, links
from stepwatch.recording.readers.building import (
    MOST_EVENTS,
    MOST_TRACKS,
    leave_out_unstamped,
    numbering,
)
from stepwatch.recording.readers.dialects import Header
from stepwatch.recording.readers.events import decode
from stepwatch.recording.readers.json_array import CutShort, NotATrace, pieces
from stepwatch.recording.readers.launches import Calls, with_launches
from stepwatch.recording.readers.mending import Mender
from stepwatch.recording.readers.slices import Slices
from stepwatch.recording.readers.step_marks import IS_A_STEP, mark_steps
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import ASCEND_ENQUEUE, UNKNOWN, Kind, Trace, Track

_MOST_NON_EVENTS = _EXPORTED_BY_XLA = 1_000_000


class _Layout(NamedTuple):
    """Each column has a row for each source."""

    tracks: list[Track]
    track: Column
    kind: Column
    dialect: list[str]
    streams: dict[links.Thread, int]
    threads: dict[links.Thread, int]


def _lay_out(slices: Slices, source: Column, header: Header) -> _Layout:
    size, tracks = len(slices.sources), numbering()
    layout = _Layout([], np.zeros(size, np.int32), np.zeros(size, np.int8), [""] * size, {}, {})
    is_used, is_simulated = np.bincount(source, minlength=size) > 0, header.origin == "simulated"
    found = {
        number: (str(key[1]), str(key[2]), dialects.classify(key, on, slices.titles, is_simulated))
        for (key, on), number in slices.sources.items()
        if is_used[number]
    }
    # Ascend shows the runtime's calls as a process of their own, on the same threads.
    of_pytorch = {
        tid: (pid, each.track) for pid, tid, each in found.values() if each.kind == Kind.HOST
    }
    for number, (pid, tid, (kind, place, dialect)) in found.items():
        owner = pid
        if (kind, dialect) == (Kind.CALL, "ascend"):
            owner, place = of_pytorch.get(tid, (pid, place._replace(process="Python")))
        # We spread a track whose slices overlap over several threads with one title.
        track = layout.track[number] = tracks[owner, "" if header.format else tid, place]
        layout.kind[number], layout.dialect[number] = kind, "" if is_simulated else dialect
        if kind != Kind.REMARK:
            (layout.threads if place.device is None else layout.streams)[pid, tid] = track
    layout.tracks.extend(place for _, _, place in tracks)
    return layout


def _refine_kinds(timeline: Timeline, source: Column, layout: _Layout, correlation: Column) -> None:
    kind = timeline.extra["kind"]
    if "xla" in layout.dialect:  # it names a launch after its kernel
        kind[(kind == Kind.HOST) & (correlation >= 0)] = Kind.CALL
    for among, before, pattern, after in dialects.BY_NAME:
        rows = np.flatnonzero(np.isin(layout.dialect, among)[source] & (kind == before))
        kind[rows[timeline.named(pattern, rows)]] = after


def _linked(trace: Trace, slices: Slices, layout: _Layout, correlation: Column) -> Trace:
    timeline, work, host = trace.timeline, trace.work, trace.rows(Kind.CALL)
    enqueues = host[timeline.named(ASCEND_ENQUEUE, host) & ("ascend" in layout.dialect)]
    calls = Calls(timeline, np.setdiff1d(host, enqueues, assume_unique=True), correlation)
    launch = calls.find(correlation[work], timeline.start[work])
    for is_ascend in (False, True):
        arrows = [
            each
            for (category, _), each in slices.arrows.items()
            if len(each) == 2 and (category == dialects.ASCEND_ARROW) == is_ascend
        ]
        # Ascend's arrow leaves the start of the operator, which then makes the call.
        among = enqueues if is_ascend and len(enqueues) else host
        points = [each["s"] for each in arrows]
        tails = links.arrow_ends(timeline, among, layout.threads, points, is_next=is_ascend)
        heads = links.arrow_ends(timeline, work, layout.streams, [each["f"] for each in arrows])
        is_whole = (tails != UNKNOWN) & (heads != UNKNOWN)
        launch[work.searchsorted(heads[is_whole])] = tails[is_whole]
    waits = links.waits_of(slices.waits, calls, layout.streams, len(layout.tracks))
    return replace(with_launches(trace, launch), waits=waits)


def _sees_waits(timeline: Timeline, layout: _Layout, header: Header) -> bool:
    """Outside CUDA and ROCm, a profiler may record only the calls that launch."""
    if {"other runtime", "ascend"} & set(layout.dialect):
        return bool(timeline.named(dialects.ANY_SYNC, timeline.extra["kind"] == Kind.CALL).any())
    return not header.hides_waits and "xla" not in layout.dialect


def _gaps_in(slices: Slices, layout: _Layout, count: int) -> list[str]:
    found = [dialects.TPU_WARNING] if "tpu" in layout.dialect else []
    is_of_xla = any(title.startswith(("/host:", "/device:")) for title in slices.titles.values())
    if is_of_xla and abs(count / _EXPORTED_BY_XLA - 1) < 0.01:
        found.append(
            f"JAX's exporter cuts a trace at {_EXPORTED_BY_XLA:,} events, so its end is probably "
            "missing: give the .xplane.pb file beside it"
        )
    return found


def _in_nanoseconds(trace: Trace, clock_ghz: float | None) -> Trace:
    """The simulator writes a cycle as a microsecond, and its flags as slices of no length."""
    timeline = trace.timeline
    timeline.extra["kind"][timeline.end == timeline.start] = Kind.REMARK
    if not clock_ghz:
        trace.warnings.append("this simulated trace gives no clock, so a µs here is one cycle")
        return trace
    return replace(trace, timeline=timeline.in_nanoseconds(1000 * clock_ghz))


def _gathered(path: Path, blocks: Iterator[bytes], slices: Slices, around: bytearray) -> list[str]:
    """Fills `slices` and `around`, and returns any warning."""
    warnings, mender = [], Mender()
    try:
        for lot in pieces(path, blocks, decode, mender, around):
            slices.add(lot)
            if slices.events > MOST_EVENTS or len(slices.sources) > MOST_TRACKS:
                raise BadFileError(
                    f"{path} is over the limit of {MOST_EVENTS:,} events, or of "
                    f"{MOST_TRACKS:,} kinds of event over all its threads"
                )
            if slices.events - slices.with_a_phase > _MOST_NON_EVENTS:
                raise NotATrace(
                    f"{path} is not a trace: over {_MOST_NON_EVENTS:,} items are no events"
                )
    except CutShort:
        warnings.append("the file ends inside its events, so the end of the trace is missing")
    if not slices.with_a_phase and mender.warnings:
        raise NotATrace(f"{path} is not a trace: none of its events is valid JSON")
    if not slices.with_a_phase and (warnings or (slices.events and b"traceEvents" not in around)):
        cause = "it ends before its first event" if warnings else "no item has the field `ph`"
        raise NotATrace(f"{path} is not a trace: {cause}")
    for name in chain(slices.names, slices.titles.values()):
        check_name(name, path)
    slices.finish()
    return mender.warnings + warnings


def read_chrome(path: Path, blocks: Iterator[bytes], shapes: bool) -> Trace:
    slices, around = Slices(shapes), bytearray()
    warnings = _gathered(path, blocks, slices, around)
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
    _refine_kinds(timeline, source, layout, correlation)
    trace = Trace(
        str(path),
        timeline,
        layout.tracks,
        dict(+slices.skipped),
        warnings + _gaps_in(slices, layout, len(timeline)),
        header.origin,
        sees_waits=_sees_waits(timeline, layout, header),
        rank=header.rank,
        epoch_ns=header.epoch_ns,
        grids=list(slices.grids) if shapes else (),
        sizes=[each.decode(errors="replace") for each in slices.sizes],
        gpu=header.gpu,
    )
    leave_out_unstamped(trace)
    if header.origin != "simulated":
        trace = _linked(trace, slices, layout, correlation)
    mark_steps(trace, correlation == IS_A_STEP)
    return _in_nanoseconds(trace, header.clock_ghz) if header.origin == "simulated" else trace
