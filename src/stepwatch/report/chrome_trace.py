"""Any timeline as a Chrome trace, which Perfetto opens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stepwatch.files.formats import FORMAT
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import Kind, Trace
from stepwatch.report.nesting import nest

Event = dict[str, Any]
_EVENTS_PER_PIECE = 20_000
# Kineto's words, which other tools know too.
_CATEGORIES = {
    Kind.HOST: "cpu_op",
    Kind.KERNEL: "kernel",
    Kind.TRANSFER: "gpu_memcpy",
    Kind.REMARK: "remark",
    Kind.CALL: "cuda_runtime",
    Kind.LABEL: "user_annotation",
    Kind.STEP: "step",
    Kind.FRAME: "python_function",
}


class Place(NamedTuple):
    """Where a viewer shows a track."""

    process: str
    thread: str


class Part(NamedTuple):
    """One timeline of a file. Each of its dependencies is an arrow."""

    timeline: Timeline
    places: Sequence[Place]
    details: Callable[[int, int], Event]  # of a row, given the number of the first arrow
    arrow: Event
    zero: int = 0  # the time that is written as 0


def file_pieces(parts: Iterable[Part], remarks: dict[str, Any]) -> Iterator[bytes]:
    """Viewers know no cycles, so a cycle is shown as a microsecond."""
    yield msgspec.json.encode({"format": FORMAT, "otherData": remarks})[:-1] + b',"traceEvents":[\n'
    ids, arrows, separator = count(1), 1, b""
    for part in parts:
        events = _events(part, ids, arrows)
        arrows += len(part.timeline.dependencies)
        while piece := list(islice(events, _EVENTS_PER_PIECE)):
            yield separator + msgspec.json.encode(piece)[1:-1]
            separator = b",\n"
    yield b"\n]}\n"


def _threads(part: Part, ids: Iterator[int]) -> tuple[Column, list[Event], list[Event]]:
    """Each row's thread, each thread's ids, and the events that name them.

    Viewers drop a slice that partly overlaps another, so it goes on a thread of the same name.
    """
    keys, thread = np.unique(
        part.timeline.track.astype(np.int64) << 32 | nest(part.timeline)[1], False, True
    )
    places = [part.places[key >> 32] for key in keys.tolist()]
    pids = {name: next(ids) for name in dict.fromkeys(place.process for place in places)}
    own = [{"pid": pids[place.process], "tid": next(ids)} for place in places]
    titles = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for name, pid in pids.items()
    ]
    for place, each in zip(places, own, strict=True):
        titles.append({"ph": "M", "name": "thread_name", **each, "args": {"name": place.thread}})
        titles.append(
            {"ph": "M", "name": "thread_sort_index", **each, "args": {"sort_index": each["tid"]}}
        )
    return thread, own, titles


def _events(part: Part, ids: Iterator[int], first_arrow: int) -> Iterator[Event]:
    timeline = part.timeline
    thread, threads, titles = _threads(part, ids)
    yield from titles
    arrows: dict[int, list[tuple[str, int]]] = {}
    earlier, later = timeline.dependencies.T
    # An arrow cannot reach a slice that has begun, as it would where two clocks disagree.
    is_forward = (
        timeline.start[earlier] + (timeline.end > timeline.start)[later] <= timeline.start[later]
    )
    for number in np.flatnonzero(is_forward).tolist():
        arrows.setdefault(int(earlier[number]), []).append(("s", first_arrow + number))
        arrows.setdefault(int(later[number]), []).append(("f", first_arrow + number))
    # An arrow's start must come before its end, also when both fall on one instant.
    is_awaited, length = np.zeros(len(timeline), bool), timeline.end - timeline.start
    is_awaited[earlier] = True
    order = np.lexsort((~is_awaited, -length, length > 0, timeline.start))
    start, length = timeline.start[order] - part.zero, length[order]
    times = (start, length) if timeline.unit == "cycles" else (start / 1e3, length / 1e3)
    columns = (order, thread[order], timeline.name[order], *times)
    for row, own, name, ts, dur in zip(*(column.data for column in columns), strict=True):
        where = {**threads[own], "ts": ts}
        yield {
            "ph": "X",
            "name": timeline.names[name],
            **where,
            "dur": dur,
            **part.details(row, first_arrow),
        }
        for phase, number in arrows.get(row, ()):
            yield {"ph": phase, **part.arrow, "id": number, **where, "bp": "e"}


def _part_of(trace: Trace, zero: int, is_one_of_many: bool) -> Part:
    timeline, lead = trace.timeline, (f"rank {trace.rank}: " if is_one_of_many else "")
    seen: Counter[tuple[str, str]] = Counter()
    places = []
    for thread, _, process in trace.tracks:
        seen[process, thread] += 1
        places.append(
            Place(
                lead + process,
                thread + (f" ({seen[process, thread]})" if seen[process, thread] > 1 else ""),
            )
        )
    devices = [
        (f"{trace.rank}/" if is_one_of_many else "") + str(track.device) for track in trace.tracks
    ]
    calls, launched = timeline.dependencies.T
    links = np.full(len(timeline), -1)
    links[calls] = np.arange(len(calls))
    links[launched] = links[calls]
    kind, track, link = timeline.extra["kind"].data, timeline.track.data, links.data

    def details(row: int, first_arrow: int) -> Event:
        found: Event = {"correlation": first_arrow + link[row]} if link[row] >= 0 else {}
        if kind[row] in (Kind.KERNEL, Kind.TRANSFER):
            found["device"] = devices[track[row]]
            if trace.grids and (grid := trace.grids[timeline.extra["grid"][row]]):
                found["grid"] = grid
        return {"cat": _CATEGORIES[Kind(kind[row])], "args": found}

    return Part(timeline, places, details, {"name": "launch", "cat": "ac2g"}, zero - trace.epoch_ns)


def trace_pieces(
    traces: Iterable[Trace], began_ns: int, remarks: dict[str, Any], several: bool = False
) -> Iterator[bytes]:
    """Timestamps count from `began_ns`, so that they keep their nanoseconds as floats."""
    return file_pieces((_part_of(trace, began_ns, several) for trace in traces), remarks)
