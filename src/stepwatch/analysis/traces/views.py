"""Measured and simulated runs as traces, so that every analysis and output serves them too."""

from __future__ import annotations

from itertools import pairwise
from math import inf

import numpy as np

from stepwatch.analysis.names import demangled
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.steps import mark_name
from stepwatch.recording.sample import SAMPLED_SPANS
from stepwatch.recording.timeline import Timeline
from stepwatch.recording.trace import Kind, Trace, Track

_STEPS = Track("steps", None, "host")
_SHARED = "dispatches in one pass share its time equally, so their starts and ends are estimates"


def _marks(summary: Summary, since: float, until: float) -> list[tuple[int, int, str]]:
    marks = zip(summary.log.mark_times, summary.log.mark_steps, strict=True) if summary.log else ()
    inside = [(time, done) for time, done in marks if since <= time <= until]
    return [
        (a, b, mark_name(before, done))
        for (a, before), (b, done) in pairwise(inside)
        if done > before
    ]


def _host_alone(summary: Summary) -> Trace:
    marks = _marks(summary, -inf, inf)[-SAMPLED_SPANS:]
    kind, slices = (Kind.STEP, marks) if marks else (Kind.HOST, [(0, summary.wall_ns, "the run")])
    (start, end), rows = np.array([each[:2] for each in slices]).T, np.arange(len(slices))
    names, extra = [name for *_, name in slices], {"kind": np.full(len(rows), kind, np.int8)}
    timeline = Timeline(start, end, 0 * rows, rows, [_STEPS.thread], names, extra=extra)
    return Trace(summary.device.name, timeline, [_STEPS], origin="measured")


def measured_trace(summary: Summary) -> Trace:
    """The stretch of the run that was kept."""
    if not (sample := summary.sampler and summary.sampler.sample()):
        return _host_alone(summary)
    device, extra = summary.device.number or 0, sample.spans.extra
    spans = sample.spans.select((extra["timed"] == 1) & (extra["device"] == device))
    if not len(spans):
        return _host_alone(summary)
    extra, marks = spans.extra, _marks(summary, sample.window, sample.until)
    launches, launch = np.unique(extra["launched"], return_inverse=True)
    places = [Track(each.partition(", ")[2], str(device), f"GPU {device}") for each in spans.tracks]
    tracks = [*places, Track("launches", None, "host"), _STEPS]
    names = [*map(demangled, spans.names), "launch", *(name for *_, name in marks)]
    sizes, mark_times = (
        (len(launches), len(marks)),
        np.array([m[:2] for m in marks], np.int64).reshape(-1, 2),
    )
    work_kinds = np.where(extra["transfer"] == 1, Kind.TRANSFER, Kind.KERNEL)
    timeline = Timeline(
        np.r_[spans.start, launches, mark_times[:, 0]],
        np.r_[spans.end, launches + 1, mark_times[:, 1]],  # only the moment of a launch is known
        np.r_[spans.track, np.repeat([len(places), len(places) + 1], sizes)],
        np.r_[spans.name, len(spans.names) + np.r_[[0] * sizes[0], 1 + np.arange(sizes[1])]],
        [track.thread for track in tracks],
        names,
        dependencies=np.c_[len(spans) + launch, np.arange(len(spans))],
        extra={
            "kind": np.r_[work_kinds, np.repeat([Kind.CALL, Kind.STEP], sizes)].astype(np.int8),
            "grid": np.r_[extra["grid"], np.zeros(sum(sizes), np.int64)],
        },
    )
    warnings = [_SHARED] if extra["shared"].any() else []
    grids = [tuple(filter(None, grid)) for grid in sample.grids] if summary.shapes else []
    return Trace(summary.device.name, timeline, tracks, {}, warnings, "measured", grids=grids)
