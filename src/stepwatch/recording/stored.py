"""What a recording's frames hold. docs/files.md describes it, and tests/released has a sample.

Fields may be added with defaults. Any other change needs a new format number.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from stepwatch.recording.histogram import Histogram, bucket_of
from stepwatch.recording.host_log import HostProfile, Samples
from stepwatch.recording.measurement import Apart, DeviceId, Measurement, Pacing, Pause
from stepwatch.recording.stacks import Frame, Stacks
from stepwatch.recording.steps import Row, SlowStep, StepLog
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.totals import Kernel, Segment, Tally, Totals
from stepwatch.recording.vitals import Episode, Series, Vitals
from stepwatch.recording.window import (
    CALL_COLUMNS,
    ORIGIN_COLUMNS,
    SPAN_COLUMNS,
    Capture,
    SourceFacts,
)
from stepwatch.recording.work import WorkLog

_PLAIN = (
    *("wall_ns", "device", "shapes", "finished", "ended", "complete", "own_ns", "notes"),
    *(
        "single_steps",
        "step_source",
        "steps_exact",
        "still_attached",
        "pacing",
        "end",
        "apart",
        "pauses",
        "host_notes",
    ),
)
_TEXT_COLUMNS = ("context", "operator")


class Header(msgspec.Struct):
    format: int
    host: str
    pid: int
    rank: str | None
    unit: str
    versions: dict[str, str]
    clock_ns: int  # a reading of the clock that every time in the file is on,
    unix_ns: int  # and the wall clock at that moment


class _Totals(msgspec.Struct):
    sums: bytes
    busy: dict[int, float]
    ended: int


class _Work(msgspec.Struct):
    facts: SourceFacts
    kernels: list[Kernel]
    observed: _Totals
    before_loop: _Totals
    segments: list[tuple[int, int, int, int, _Totals, int, int]]
    windows: int
    first_window_until: int
    merged_shapes: bool


class _Vitals(msgspec.Struct):
    series: list[tuple[int, int, bytes, bytes, int]]  # a device, a gauge, times, values, the peak
    episodes: list[Episode]
    kept: list[Frame]


class State(msgspec.Struct):
    """The totals so far. Each replaces the one before."""

    rows: list[Row]
    durations: list[bytes]  # pairs of a bucket and its steps
    phase_names: list[str]
    ranges: list[str]
    slowest: list[SlowStep]
    work: list[_Work]
    end: Row
    wall_ns: int
    device: DeviceId
    shapes: bool
    finished: bool
    ended: bool
    complete: bool
    own_ns: int
    notes: list[str]
    single_steps: bool
    step_source: str
    steps_exact: bool
    still_attached: bool
    pacing: Pacing | None
    apart: list[Apart] = msgspec.field(default_factory=list)
    pauses: list[Pause] = msgspec.field(default_factory=list)
    host_notes: list[str] = msgspec.field(default_factory=list)
    vitals: _Vitals | None = None


class Marks(msgspec.Struct):
    """The ends of steps. They replace any that are stored from the first of them on."""

    times: bytes
    steps: bytes


class Window(msgspec.Struct):
    """It replaces the one before of its source, which is a place in the state's `work`."""

    source: int
    since: int
    until: int
    names: list[str]
    grids: list[tuple[int, ...]]
    spans: dict[str, bytes]
    calls: dict[str, bytes]
    marks: Marks


class Host(msgspec.Struct):
    """Python's stacks, and samples of them. Each replaces the one before."""

    frames: list[Frame]
    nodes: list[bytes]  # columns of a number, its parent's, and a place in `frames`
    samples: list[bytes]
    sources: dict[str, str]


def _packed(column: Column) -> bytes:
    """Differences, with their bytes in planes, compress several times better."""
    return np.diff(column, prepend=0).astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes()


def _unpacked(data: bytes) -> Column:
    planes = np.frombuffer(data, np.uint8).reshape(8, -1)
    return np.cumsum(np.frombuffer(planes.T.tobytes(), "<i8"), dtype=np.int64)


def _stored_totals(totals: Totals) -> _Totals:
    return _Totals(totals.sums.astype("<f8").tobytes(), dict(totals.busy), totals.ended)


def _totals(stored: _Totals) -> Totals:
    sums = np.frombuffer(stored.sums, "<f8").reshape(-1, len(Tally._fields))
    return Totals(sums.astype(float), defaultdict(float, stored.busy), stored.ended)


def _histogram(data: bytes) -> Histogram:
    pairs, histogram = np.frombuffer(data, "<i8").reshape(-1, 2), Histogram()
    if ((pairs < 0) | (pairs[:, :1] > bucket_of(2**63))).any():
        raise ValueError("a step's time is out of range")
    histogram.add_pairs(pairs.astype(np.int64).tobytes())
    return histogram


def state_of(measurement: Measurement) -> State:
    log = measurement.steps
    return State(
        rows=log.rows,
        durations=[each.pairs().astype("<i8").tobytes() for each in log.durations],
        phase_names=log.phase_names,
        ranges=sorted(log.ranges),
        slowest=log.slowest,
        work=list(map(_stored_work, measurement.work)),
        vitals=_stored_vitals(measurement.vitals),
        **{name: getattr(measurement, name) for name in _PLAIN},
    )


def _stored_vitals(vitals: Vitals) -> _Vitals:
    series = [
        (*key, _packed(s.times), _packed(s.values), s.peak) for key, s in vitals.series.items()
    ]
    return _Vitals(series, vitals.episodes, vitals.kept)


def _vitals(stored: _Vitals) -> Vitals:
    series = {}
    for device, gauge, *columns, peak in stored.series:
        times, values = np.stack([*map(_unpacked, columns)])
        if not (len(times) and values.min() >= 0 and 0 <= peak < 1 << 62):
            raise ValueError("a gauge has no readings, or one out of range")
        series[device, gauge] = Series(times, values, peak)
    return Vitals(series, stored.episodes, stored.kept)


def _stored_work(log: WorkLog) -> _Work:
    segments = [
        (
            s.first,
            s.last,
            s.since,
            s.until,
            _stored_totals(s.totals),
            s.unrecorded_steps,
            s.unrecorded_ns,
        )
        for s in log.segments
    ]
    totals = _stored_totals(log.observed), _stored_totals(log.before_loop)
    windows = log.windows, log.first_window_until
    return _Work(log.facts, log.kernels, *totals, segments, *windows, log.merged_shapes)


def _work(stored: _Work, shapes: bool, window: Window | None, labelled: Window | None) -> WorkLog:
    capture = _capture(window) if window else None
    most = max(len(capture.spans), len(capture.calls), len(capture.marks)) if capture else 0
    log = WorkLog(stored.facts, shapes, most)
    log.kernels, log.merged_shapes = stored.kernels, stored.merged_shapes
    log.observed, log.before_loop = _totals(stored.observed), _totals(stored.before_loop)
    log.segments = [Segment(*each[:4], _totals(each[4]), *each[5:]) for each in stored.segments]
    log.windows, log.first_window_until = stored.windows, stored.first_window_until
    if capture:
        log.sampler.add(capture)
    log.labelled = _capture(labelled) if labelled else None
    return log


def stored_host(host: HostProfile) -> Host:
    stacks, frames = (
        host.stacks,
        {each: n for n, each in enumerate(set(host.stacks.frames.values()))},
    )
    nodes = [(n, stacks.parents[n], frames[stacks.frames[n]]) for n in sorted(stacks.frames)]
    columns = np.array(nodes, np.int64).reshape(-1, 3).T
    return Host(list(frames), [*map(_packed, columns)], [*map(_packed, host.samples)], host.sources)


def host_of(stored: Host) -> HostProfile:
    nodes, parents, frames = np.stack([*map(_unpacked, stored.nodes)]).tolist()
    if any(parent >= node for node, parent in zip(nodes, parents, strict=True)):
        raise ValueError("a stack calls itself")
    if len(stored.samples) != len(Samples._fields):
        raise ValueError("the samples lack a column")
    stacks = Stacks(
        {node: stored.frames[frame] for node, frame in zip(nodes, frames, strict=True)},
        dict(zip(nodes, parents, strict=True)),
    )
    return HostProfile(
        stacks, Samples(*np.stack([*map(_unpacked, stored.samples)])), stored.sources
    )


def measurement_of(
    state: State, marks: Sequence[Marks], windows: dict[int, Window], labelled: dict[int, Window]
) -> Measurement:
    """Raises a ValueError or a LookupError if they do not fit together."""
    log = StepLog(state.rows[0].time)
    log.rows, log.slowest = state.rows, state.slowest
    log.phase_names, log.ranges = state.phase_names, set(state.ranges)
    log.durations = list(map(_histogram, state.durations))
    for each in marks:
        log.ends.replace_from(_marks(each))
    work = [
        _work(each, state.shapes, windows.get(i), labelled.get(i))
        for i, each in enumerate(state.work)
    ]
    vitals = _vitals(state.vitals) if state.vitals else Vitals()
    return Measurement(
        steps=log, work=work, vitals=vitals, **{name: getattr(state, name) for name in _PLAIN}
    )


def stored_marks(marks: Column) -> Marks:
    return Marks(_packed(marks[:, 0]), _packed(marks[:, 1]))


def _marks(stored: Marks) -> Column:
    return np.stack([_unpacked(stored.times), _unpacked(stored.steps)], axis=1)


def stored_window(source: int, capture: Capture) -> Window:
    both = capture.spans, capture.calls
    # The source's other texts, such as its debug log, stay out of the file.
    texts = [each.extra[name] for each in both for name in _TEXT_COLUMNS if name in each.extra]
    used = np.unique(np.concatenate([[0], *(each.name for each in both), *texts]))

    def columns(rows: Timeline) -> dict[str, bytes]:
        own = {"start": rows.start, "end": rows.end, "track": rows.track, **rows.extra}
        own["name"] = rows.name
        own |= {n: used.searchsorted(own[n]) for n in ("name", *_TEXT_COLUMNS) if n in own}
        return {name: _packed(column) for name, column in own.items()}

    return Window(
        source,
        capture.window,
        capture.until,
        [capture.spans.names[number] for number in used.tolist()],
        list(capture.grids),
        columns(capture.spans),
        columns(capture.calls),
        stored_marks(capture.marks),
    )


def _capture(stored: Window) -> Capture:
    def timeline(packed: dict[str, bytes], names: Sequence[str]) -> Timeline:
        packed = {each: bytes(len(packed["start"])) for each in ORIGIN_COLUMNS} | packed
        columns = np.stack(
            [_unpacked(packed[each]) for each in ("start", "end", "track", "name", *names)]
        )
        (start, end, track, name), extra = columns[:4], dict(zip(names, columns[4:], strict=True))
        texts = np.concatenate([name, *(extra.get(each, name) for each in _TEXT_COLUMNS)])
        grids = extra.get("grid", name[:0])
        for indexes, size in ((texts, len(stored.names)), (grids, len(stored.grids))):
            if ((indexes < 0) | (indexes >= size)).any():
                raise ValueError("a window refers to a name or grid that it lacks")
        return Timeline(start, end, track, name, (), stored.names, extra=extra)

    spans, calls = timeline(stored.spans, SPAN_COLUMNS), timeline(stored.calls, CALL_COLUMNS)
    return Capture(stored.since, stored.until, spans, calls, stored.grids, _marks(stored.marks))
