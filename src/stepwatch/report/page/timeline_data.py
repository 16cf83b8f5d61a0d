"""A trace's timeline, as the columns that the page's scripts read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from stepwatch.analysis.names import abridged
from stepwatch.recording.busy import covered_before, union
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace
from stepwatch.report.page import lanes
from stepwatch.report.page.timeline_model import Band, Label, Origin

_BINS = 2_000


def _numbered(values: Iterable[Hashable], numbers: dict[Any, int]) -> Column:
    return np.array([numbers.setdefault(each, len(numbers)) for each in values], np.int64)


def _busy(start: Column, end: Column, edges: Column) -> list[int]:
    """Percentages, rounded up so that any work shows."""
    covered = np.diff(covered_before(*union(start, end), edges))
    return list(np.ceil(100 * covered / np.maximum(np.diff(edges), 1)).astype(int).tolist())


def _label_numbers(
    trace: Trace, rows: Column, label_of: Callable[[int], Label], numbers: dict[Label, int]
) -> Column:
    """`label_of` is asked once for all rows of one name, kind, track and grid."""
    timeline = trace.timeline
    keys = [timeline.name, timeline.extra["kind"], timeline.track]
    keys += [timeline.extra["grid"]] if trace.grids else []
    _, examples, which = np.unique([key[rows] for key in keys], True, True, axis=1)
    return np.asarray(_numbered(map(label_of, rows[examples].tolist()), numbers)[which.ravel()])


def _thinned(band: Band, span: tuple[int, int], stretch: tuple[int, int] | None) -> Band:
    """Its spans in the stretch, and its longest."""
    band = band._replace(start=band.start.clip(*span), end=band.end.clip(*span))
    is_kept = band.end > band.start
    if stretch:
        is_near = (band.end >= stretch[0]) & (band.start <= stretch[1])
        is_near[np.argsort(band.start - band.end)[: lanes.LONGEST_KEPT]] = True
        is_kept &= is_near
    start, end, label, row = (c[is_kept] for c in (band.start, band.end, band.label, band.row))
    return Band(start, end, label, band.labels, row)


def _describe_lanes(
    trace: Trace, found: Sequence[lanes.Lane], rows: Column, edges: Column
) -> list[dict[str, Any]]:
    """A thread of several lanes has a heading of its own. `rows` are all, drawn or not."""
    timeline, counts = trace.timeline, Counter(lane.track for lane in found)
    tracks, roles, described = timeline.track[rows], lanes.roles_of(trace, rows), []
    for lane in found:
        thread, _, process = trace.tracks[lane.track]
        own = rows[(tracks == lane.track) & (roles == lanes.ROLES.index(lane.role))]
        own = own[:0] if lane.role == "ranges" else own
        has_heading = counts[lane.track] > 1
        described.append(
            {
                "group": abridged(f"{process}, {thread}" if has_heading else process),
                "name": abridged(lane.role if has_heading else thread),
                "role": lane.role,
                "track": lane.track,
                "sizes": list(map(len, lane.levels)),
                "nested": lane.nested,
                "shown": lane.shown,
                "busy": _busy(timeline.start[own], timeline.end[own], edges),
            }
        )
    return described


def _notes(hidden_tracks: int, slices: int, chosen: int, drawn: int) -> list[str]:
    notes = [f"{hidden_tracks:,} quieter tracks are left out."] if hidden_tracks else []
    if drawn < chosen:
        notes.append(f"{chosen - drawn:,} slices more than {lanes.MOST_LEVELS} deep are left out.")
    if chosen < slices:
        notes.append(
            f"Of {slices:,} slices, {lanes.DETAILED:,} are drawn one by one. Elsewhere only the "
            "longest are, over a shade that shows how busy the track was. A search sees only "
            "those that are drawn."
        )
    return notes


def timeline_data(
    trace: Trace,
    label_of: Callable[[int], Label],
    origins_of: Callable[[Column], Sequence[Origin]],
    path: Band | None = None,
    steps: Band | None = None,
    view: tuple[int, int] | None = None,
) -> dict[str, Any] | None:
    """The callbacks take the trace's rows. `view` is shown first.

    Slices are numbered lane by lane and level by level. A slice's `link` leads to the call that
    launched it or, from a band, to the slice that it stands for. Differences compress well, so
    starts and links are stored as those.
    """
    timeline, rows = trace.timeline, trace.rows(*set(Kind) - {Kind.REMARK})
    tracks, hidden_tracks = lanes.chosen_tracks(trace, rows)
    if not tracks:
        return None
    rows = rows[np.isin(timeline.track[rows], tracks)]
    zero = 0 if timeline.unit == "cycles" else int(timeline.start[rows].min())
    last = int(timeline.end[rows].max())
    if path and timeline.unit == "cycles":  # it may end on a flag, which is not drawn
        last = int(path.end.max(initial=last))
    edges = zero + np.linspace(0, last - zero, _BINS + 1).astype(np.int64)
    chosen, stretch = lanes.chosen_rows(trace, rows, view[0] if view else zero)
    found = lanes.lanes_of(trace, tracks, chosen)
    drawn = np.concatenate([level for lane in found for level in lane.levels])

    labels, origins = dict[Label, int](), {Origin(): 0}
    described, columns = list[dict[str, Any]](), list[tuple[Column, ...]]()
    for role, name, whole in (("path", "critical path", path), ("steps", "steps", steps)):
        if whole and len((band := _thinned(whole, (zero, last), stretch)).start):
            used, which = np.unique(band.label, return_inverse=True)
            label = _numbered((band.labels[each] for each in used.tolist()), labels)[which]
            columns.append((band.start, band.end, label, band.row))
            busy = _busy(whole.start, whole.end, edges)
            lane = {"group": "", "name": name, "role": role, "sizes": [len(label)], "busy": busy}
            described.append(lane | {"nested": 1, "shown": 1})
    first = sum(len(each[0]) for each in columns)
    call = np.full(len(timeline), UNKNOWN)
    if trace.origin != "simulated":
        call[timeline.dependencies[:, 1]] = timeline.dependencies[:, 0]
    label = _label_numbers(trace, drawn, label_of, labels)
    columns.append((timeline.start[drawn], timeline.end[drawn], label, call[drawn]))
    start, end, label, linked_row = map(np.concatenate, zip(*columns, strict=True))
    number = np.full(len(timeline) + 1, UNKNOWN)  # UNKNOWN stays so
    number[drawn] = first + np.arange(len(drawn))
    work, origin = drawn[np.isin(drawn, trace.work)], np.zeros(len(start), np.int64)
    origin[number[work]] = _numbered(origins_of(work) if len(work) else (), origins)
    is_critical = np.isin(work, path.row if path else ())
    return {
        "unit": timeline.unit,
        "length": max(1, last - zero),
        "detailed": stretch and [time - zero for time in stretch],
        "view": [time - zero for time in view or stretch or (zero, last)],
        "lanes": described + _describe_lanes(trace, found, rows, edges),
        "labels": list(labels),
        "origins": list(origins),
        "starts": np.diff(start, prepend=zero).tolist(),
        "lengths": (end - start).tolist(),
        "label": label.tolist(),
        "links": np.diff(number[linked_row], prepend=0).tolist(),
        "origin": origin.tolist(),
        "critical": np.diff(number[work[is_critical]], prepend=0).tolist(),
        "notes": _notes(hidden_tracks, len(rows), len(chosen), len(drawn)),
    }
