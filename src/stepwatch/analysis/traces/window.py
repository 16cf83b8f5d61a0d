"""A measured run's window as a trace, so that every analysis and output serves it too."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from stepwatch.analysis.names import demangled
from stepwatch.analysis.steps.pattern import BY_PATTERN
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.steps import mark_name
from stepwatch.recording.sample import SAMPLED_SPANS
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import UNKNOWN, Kind, Trace, Track, Wait
from stepwatch.recording.window import CallKind, Capture, no_marks

_STEPS = Track("steps", None, "host")
_SHARED = "dispatches in one pass share its time equally, so their starts and ends are estimates"
_FEWEST_MARKS, _FEWEST_AFTER_LABELS = 5, 3


def whole_trace(summary: Summary) -> Trace:
    """All of the window that was kept or, with none, the latest steps."""
    window = _on_its_device(summary)
    return _trace_of(summary, window) if window else _host_alone(summary)


def steady_trace(summary: Summary) -> Trace:
    """The window's last whole steps, without warm-up as far as that leaves enough."""
    if not (window := _on_its_device(summary)):
        return _host_alone(summary)
    launched, marks = window.spans.extra["launched"], window.marks
    if len(marks) > 1 and launched[0] < marks[-1, 0]:
        launched = launched[: launched.searchsorted(marks[-1, 0])]
    since = int(launched[-SAMPLED_SPANS:][0]) if len(launched) > SAMPLED_SPANS else window.window
    if len(marks) > 1:
        warming = int((marks[:, 1] < max(1, summary.warmup_steps)).sum())
        warming = warming if len(marks) - warming >= len(marks) // 4 else len(marks) // 2
        if len(labelled := launched[window.spans.extra["operator"][: len(launched)] > 0]):
            after = int(marks[:, 0].searchsorted(labelled[-1]))  # labelling slows the host
            if len(marks) - after >= _FEWEST_AFTER_LABELS:
                marks, warming = marks[after:], max(0, warming - after)
        first = max(warming, int(marks[:, 0].searchsorted(since)))
        marks = marks[min(first, max(0, len(marks) - _FEWEST_MARKS)) :]
        if summary.step_source.startswith(BY_PATTERN):
            marks = _at_the_longest_pause(marks, launched)
        steps = replace(window, marks=marks).between(marks[0, 0], marks[-1, 0])
        if len(steps.spans):
            return _trace_of(summary, steps)
    return _trace_of(summary, replace(window, marks=no_marks()).between(since, window.until))


def _at_the_longest_pause(marks: Column, launched: Column) -> Column:
    """A pattern can begin at any of its kernels. The loop's own begins where the host pauses."""
    firsts = launched.searchsorted(marks[:, 0])
    if len(marks) < _FEWEST_MARKS or not (length := int(np.diff(firsts).min())):
        return marks
    pauses = np.diff(launched, prepend=launched[0])[firsts[:-1, None] + np.arange(length)]
    firsts = firsts[:-1] + np.median(pauses, axis=0).argmax()
    return np.stack([launched[firsts], marks[:-1, 1]], axis=1)


def _on_its_device(summary: Summary) -> Capture | None:
    if not (window := summary.window):
        return None
    extra = window.spans.extra
    spans = window.spans.select(
        (extra["timed"] == 1) & (extra["device"] == (summary.device.number or 0))
    )
    marks = window.marks if summary.log else no_marks()
    return replace(window, spans=spans, marks=marks) if len(spans) else None


def _mark_names(marks: Column) -> list[str]:
    return [mark_name(*pair) for pair in pairwise(marks[:, 1].tolist())]


def _host_alone(summary: Summary) -> Trace:
    log, start, end, kind = (
        summary.log,
        np.zeros(1, np.int64),
        np.array([summary.wall_ns]),
        Kind.HOST,
    )
    names = ["the run"]
    if log and len(log.ends.times) > 1:
        marks = log.ends.rows(slice(-SAMPLED_SPANS, None))
        start, end, kind, names = marks[:-1, 0], marks[1:, 0], Kind.STEP, _mark_names(marks)
    rows, extra = np.arange(len(names)), {"kind": np.full(len(names), kind, np.int8)}
    timeline = Timeline(start, end, 0 * rows, rows, [_STEPS.thread], names, extra=extra)
    return Trace(summary.file or summary.device.name, timeline, [_STEPS], origin="measured")


def _launching_calls(spans: Timeline, calls: Timeline) -> Column:
    """For each span, the call that began at its launch or submitted it, else UNKNOWN."""
    launched, kind = spans.extra["launched"], calls.extra["kind"]
    submits = np.flatnonzero(kind == CallKind.SUBMIT)
    own = submits if len(submits) else np.flatnonzero(kind == CallKind.DRIVER)
    at = calls.start[own].searchsorted(launched)
    found = np.append(own, UNKNOWN)[at]
    is_sure = bool(len(submits)) | (np.append(calls.start[own], 0)[at] == launched)
    return np.where(is_sure, found, UNKNOWN)


def _waits(
    calls: Timeline, first_row: int, streams: dict[int, int], tracks: int
) -> dict[int, Wait]:
    """Follows each event from the call that recorded it to those that wait for it."""
    stream, event = calls.extra["stream"], calls.extra["event"]
    recorded: dict[int, tuple[int, int]] = {}
    waits = {}
    for call in np.flatnonzero((stream >= 0) | (event != 0)).tolist():
        number, handle = int(stream[call]), int(event[call])
        track = UNKNOWN if number < 0 else streams.setdefault(number, tracks + len(streams))
        if "EventRecord" in calls.names[calls.name[call]]:
            recorded[handle] = (track, first_row + call)
        elif not handle or handle in recorded:
            waits[first_row + call] = Wait(track, *recorded.get(handle, (UNKNOWN, UNKNOWN)))
    return waits


def _trace_of(summary: Summary, window: Capture) -> Trace:
    """Its rows are the work, the calls, a call for each launch that has none, and the steps."""
    spans, calls, marks, extra = window.spans, window.calls, window.marks, window.spans.extra
    device, call = summary.device.number or 0, _launching_calls(spans, calls)
    alone = np.flatnonzero(call == UNKNOWN)
    launches, examples, launch = np.unique(extra["launched"][alone], True, True)
    used, name = np.unique(np.r_[spans.name, calls.name], return_inverse=True)
    names = [demangled(spans.names[number]) for number in used.tolist()]
    for row in np.unique(call[(extra["pageable"] == 1) & (call != UNKNOWN)]).tolist():
        if (label := f"{names[name[len(spans) + row]]} (pageable)") not in names:
            names.append(label)
        name[len(spans) + row] = names.index(label)
    call[alone], steps = len(calls) + launch, max(0, len(marks) - 1)
    streams, stream = np.unique(spans.track, return_inverse=True)
    threads, thread = np.unique(np.r_[calls.track, extra["thread"][alone[examples]]], False, True)
    tracks = [Track(f"queue {number}", str(device), f"GPU {device}") for number in streams.tolist()]
    tracks += [*(Track(f"thread {n + 1}", None, "host") for n in range(len(threads))), _STEPS]
    kinds = np.r_[
        np.where(extra["transfer"] == 1, Kind.TRANSFER, Kind.KERNEL),
        np.where(calls.extra["kind"] == CallKind.RANGE, Kind.LABEL, Kind.CALL),
        np.repeat([Kind.CALL, Kind.STEP], [len(launches), steps]),
    ]
    blocks = np.array([min(prod(filter(None, grid)), 1 << 31) * any(grid) for grid in window.grids])
    timeline = Timeline(
        np.r_[spans.start, calls.start, launches, marks[:-1, 0]],
        np.r_[spans.end, calls.end, launches + 1, marks[1:, 0]],
        np.r_[stream, len(streams) + thread, np.full(steps, len(tracks) - 1)],
        np.r_[name, np.full(len(launches), len(names)), len(names) + 1 + np.arange(steps)],
        [track.thread for track in tracks],
        [*names, "launch", *_mark_names(marks)],
        dependencies=np.c_[len(spans) + call, np.arange(len(spans))],
        extra={
            "kind": kinds.astype(np.int8),
            "grid": np.r_[extra["grid"], np.zeros(len(kinds) - len(spans), np.int64)],
            "stack": np.r_[
                extra["stack"],
                calls.extra["stack"],
                extra["stack"][alone[examples]],
                np.zeros(steps, np.int64),
            ],
            "size": np.r_[
                np.where(extra["transfer"] == 1, extra["size"], blocks[extra["grid"]]),
                np.zeros(len(kinds) - len(spans), np.int64),
            ],
        },
    )
    timeline.extra["stack"][len(spans) + call] = extra["stack"]
    places = {number: track for track, number in enumerate(streams.tolist())}
    return Trace(
        summary.file or summary.device.name,
        timeline,
        tracks,
        warnings=[_SHARED] if extra["shared"].any() else [],
        origin="measured",
        sees_waits=True,
        waits=_waits(calls, len(spans), places, len(tracks)),
        rank=summary.rank,
        grids=[tuple(filter(None, grid)) for grid in window.grids] if summary.shapes else [],
    )
