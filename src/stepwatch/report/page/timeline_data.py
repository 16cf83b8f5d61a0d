"""A trace's timeline, cut down to what a page can hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwatch.analysis.names import readable
from stepwatch.recording.busy import covered_before, union
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import Kind, Trace
from stepwatch.report.nesting import nest
from stepwatch.report.terminal import printable

_DETAILED, _LONGEST_KEPT = 60_000, 4_000
_MOST_TRACKS, _MOST_HOST_TRACKS, _MOST_LEVELS = 48, 6, 8
_BINS, _LONGEST_NAME = 2_000, 200
_HOST_COLOURS = {Kind.HOST: -1, Kind.FRAME: -1, Kind.CALL: -2, Kind.LABEL: -3, Kind.STEP: -3}
Spans = tuple[Column, Column]


def _chosen_tracks(trace: Trace, rows: Column) -> tuple[list[int], int]:
    """The host's first. Also how many had to be left out."""
    counts = np.bincount(trace.timeline.track[rows], minlength=len(trace.tracks))
    fullest = [t for t in np.argsort(-counts, kind="stable").tolist() if counts[t]]
    hosts = [track for track in fullest if trace.tracks[track].device is None][:_MOST_HOST_TRACKS]
    devices = [track for track in fullest if trace.tracks[track].device is not None][:_MOST_TRACKS]
    marked = set(trace.timeline.track[trace.rows(Kind.STEP)].tolist())

    def by_device(track: int) -> tuple[int, str, int]:
        device = trace.tracks[track].device or ""
        return len(device), device, track

    chosen = sorted(hosts, key=lambda track: track not in marked) + sorted(devices, key=by_device)
    return chosen, len(fullest) - len(chosen)


def _detailed(timeline: Timeline, rows: Column, focus: int) -> tuple[Column, int, int]:
    """Every slice of one stretch, and the longest of the rest."""
    start, end = timeline.start[rows], timeline.end[rows]
    if len(rows) <= _DETAILED + _LONGEST_KEPT:
        return rows, int(start.min()), int(end.max())
    order = np.argsort(start, kind="stable")
    first = int(
        np.clip(start[order].searchsorted(focus) - _DETAILED // 4, 0, len(rows) - _DETAILED)
    )
    inside, longest = order[first : first + _DETAILED], np.argpartition(start - end, _LONGEST_KEPT)
    kept = np.union1d(inside, longest[:_LONGEST_KEPT])
    return rows[kept], int(start[inside[0]]), int(start[inside[-1]])


def _busy(spans: Spans, edges: Column) -> list[int]:
    """Percentages, rounded up so that any work shows."""
    covered = np.diff(covered_before(*union(*spans), edges))
    return list(np.ceil(100 * covered / np.maximum(np.diff(edges), 1)).astype(int).tolist())


def timeline_data(
    trace: Trace,
    critical: Column,
    host_spans: Spans,
    colour: Callable[[str], int],
    view: tuple[int, int] | None = None,
    describe: Callable[[int], str] | None = None,
) -> dict[str, Any] | None:
    """`critical` are rows, and `host_spans` the host's part of that path. `view` is shown first."""
    whole, rows = trace.timeline, trace.rows(*set(Kind) - {Kind.REMARK})
    tracks, hidden = _chosen_tracks(trace, rows)
    if not tracks:
        return None
    rows = rows[np.isin(whole.track[rows], tracks)]
    zero, last = int(whole.start[rows].min()), int(whole.end[rows].max())
    zero *= whole.unit != "cycles"
    kept, since, until = _detailed(whole, rows, view[0] if view else zero)
    shown, edges = (
        whole.select(kept),
        zero + np.linspace(0, last - zero, _BINS + 1).astype(np.int64),
    )
    depth, lane = nest(shown)
    kind, is_critical = shown.extra["kind"], np.isin(kept, critical)
    is_critical &= (kind == Kind.KERNEL) | (kind == Kind.TRANSFER)
    short = readable({shown.names[i] for i in np.unique(shown.name).tolist()}, True)
    labels: dict[tuple[int, int, str], int] = {}
    details = map(describe, kept.tolist()) if describe else [""] * len(kept)
    keys = zip(shown.name.tolist(), kind.tolist(), details, strict=True)
    label = np.array([labels.setdefault(key, len(labels)) for key in keys])

    def slices(own: Column) -> dict[str, Any]:
        own = own[np.argsort(shown.start[own], kind="stable")]
        return _packed(shown.start[own] - zero, shown.end[own] - zero, label[own], is_critical[own])

    def track_data(track: int) -> dict[str, Any]:
        own, every = np.flatnonzero(shown.track == track), rows[whole.track[rows] == track]
        level = np.where(lane[own] > 0, depth[own].max(initial=0) + lane[own], depth[own])
        levels = int(level.max(initial=0)) + 1
        every = every[~np.isin(whole.extra["kind"][every], (Kind.STEP, Kind.LABEL))]
        return {
            "group": printable(trace.tracks[track].process[:_LONGEST_NAME]),
            "label": printable(trace.tracks[track].thread[:_LONGEST_NAME]),
            "onDevice": trace.tracks[track].device is not None,
            "levels": [slices(own[level == each]) for each in range(min(levels, _MOST_LEVELS))],
            "cut": levels > _MOST_LEVELS,
            "busy": _busy((whole.start[every], whole.end[every]), edges),
        }

    data = [track_data(track) for track in tracks]
    starts, ends = (
        times[(host_spans[1] >= since) & (host_spans[0] <= until)] for times in host_spans
    )
    on_path, host_label = np.flatnonzero(is_critical), np.full(len(starts), len(labels))
    order = np.argsort(path_start := np.r_[shown.start[on_path], starts], kind="stable")
    path_end, path_label = np.r_[shown.end[on_path], ends], np.r_[label[on_path], host_label]
    notes = [f"{hidden:,} quieter tracks are left out."] if hidden else []
    notes += (
        [f"Slices more than {_MOST_LEVELS} deep are left out."]
        if any(t["cut"] for t in data)
        else []
    )
    if len(kept) < len(rows):
        notes.append(
            f"Of {len(rows):,} slices, {_DETAILED:,} are drawn one by one. Elsewhere only the "
            "longest are, over a shade that shows how busy the track was."
        )
    return {
        "unit": whole.unit,
        "length": max(1, last - zero),
        "detailed": [since - zero, until - zero] if len(kept) < len(rows) else None,
        "view": [time - zero for time in view or ((since, until))],
        "labels": [
            [
                printable(short[name := shown.names[number]][:_LONGEST_NAME]),
                _HOST_COLOURS.get(Kind(each)) or colour(name),
                printable(detail),
            ]
            for number, each, detail in labels
        ]
        + [["host", -4, "The GPU's next work had not been launched yet."]],
        "tracks": data,
        "path": _packed(
            path_start[order] - zero, path_end[order] - zero, path_label[order], order >= 0
        ),
        "notes": notes,
    }


def _packed(start: Column, end: Column, label: Column, is_critical: Any) -> dict[str, Any]:
    """Differences compress well. A label is doubled, and odd on the critical path."""
    return {
        "gaps": np.diff(start, prepend=0).tolist(),
        "lengths": (end - start).tolist(),
        "labels": (2 * label + is_critical).tolist(),
    }
