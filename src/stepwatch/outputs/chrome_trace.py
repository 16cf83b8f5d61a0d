"""Any timeline as a Chrome trace, which Perfetto opens."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stepwatch.timeline.model import Timeline

_EVENTS_A_PIECE = 20_000


class Place(NamedTuple):
    """Where a viewer shows a track."""

    process: str
    thread: str


def trace_pieces(
    timeline: Timeline,
    places: Sequence[Place],
    arguments: Callable[[int], dict[str, Any]],
    remarks: dict[str, Any],
) -> Iterator[bytes]:
    """Each dependency is an arrow. Viewers know no cycles, so a cycle is shown as a microsecond."""
    yield msgspec.json.encode({"format": 1, "otherData": remarks})[:-1] + b',"traceEvents":[\n'
    events, separator = _events(timeline, places, arguments), b""
    while piece := [event for _, event in zip(range(_EVENTS_A_PIECE), events, strict=False)]:
        yield separator + msgspec.json.encode(piece)[1:-1]
        separator = b",\n"
    yield b"\n]}\n"


def _events(
    timeline: Timeline, places: Sequence[Place], arguments: Callable[[int], dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    processes = {name: pid for pid, name in enumerate(dict.fromkeys(p.process for p in places), 1)}
    ids = [{"pid": processes[place.process], "tid": tid} for tid, place in enumerate(places, 1)]
    for name, pid in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    for track in np.unique(timeline.track).tolist():
        yield {
            "ph": "M",
            "name": "thread_name",
            **ids[track],
            "args": {"name": places[track].thread},
        }
        yield {"ph": "M", "name": "thread_sort_index", **ids[track], "args": {"sort_index": track}}
    arrows: dict[int, list[tuple[str, int]]] = {}
    for number, (earlier, later) in enumerate(timeline.dependencies.tolist(), 1):
        arrows.setdefault(earlier, []).append(("s", number))
        arrows.setdefault(later, []).append(("f", number))
    # An arrow's start must come before its end, also when both fall on one instant.
    is_awaited = np.zeros(len(timeline), bool)
    is_awaited[timeline.dependencies[:, 0]] = True
    order = np.lexsort((~is_awaited, timeline.end, timeline.start))
    start, length = timeline.start[order], (timeline.end - timeline.start)[order]
    times = (
        (start, length) if timeline.unit == "cycles" else ((start - start[:1]) / 1e3, length / 1e3)
    )
    columns = (order, timeline.track[order], timeline.name[order], *times)
    for row, track, name, ts, dur in zip(*(column.tolist() for column in columns), strict=True):
        yield {
            "ph": "X",
            "name": timeline.names[name],
            **ids[track],
            "ts": ts,
            "dur": dur,
            "args": arguments(row),
        }
        for phase, number in arrows.get(row, ()):
            yield {
                "ph": phase,
                "name": "flag",
                "cat": "sync",
                "id": number,
                **ids[track],
                "ts": ts,
                "bp": "e",
            }
