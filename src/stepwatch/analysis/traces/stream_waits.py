"""Which activities waited for another stream's, through events."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.traces.work import Work
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace, Wait

_WAITS, _RECORDS = re.compile(r"^\w+StreamWaitEvent"), re.compile(r"^\w+EventRecord")
_NOTHING_KNOWN = Wait(UNKNOWN, UNKNOWN, UNKNOWN)
_MOST_CANDIDATES = 16


class StreamWaits(NamedTuple):
    pairs: Column  # (awaited, waiting) activities
    possible: Column  # pairs that would fit as well as a guess did
    guessed_sources: int  # waits whose event's stream the trace does not give
    guessed_streams: int  # and those for which it does not give the waiting stream either


def record_times(trace: Trace, calls: Column) -> Column:
    """When the event of each of these calls was recorded. If not known, the latest event's time."""
    timeline, rows = trace.timeline, trace.rows(Kind.CALL)
    records, times = (
        np.sort(timeline.start[rows[timeline.named(_RECORDS, rows)]]),
        timeline.start[calls],
    )
    latest = np.r_[0, records][count := records.searchsorted(times)]
    known = np.array([trace.waits.get(row, _NOTHING_KNOWN).record for row in calls.tolist()], int)
    found = np.where(known != UNKNOWN, timeline.start[known], np.where(count > 0, latest, times))
    return np.minimum(found, times)


class _Streams:
    """Follows the waits in the host's order. A wait stays pending until its stream's next work."""

    def __init__(self, work: Work, waits: Counter[int]) -> None:
        self._work, self._issued = work, work.issued.data
        self._pending: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # time, awaited
        self._latest_awaited: dict[tuple[int, int], int] = {}
        self._waits, self._awaited = waits, set[int]()
        self.pairs: list[tuple[int, int]] = []
        self.possible: list[tuple[int, int]] = []
        sizes = {track: own.stop - own.start for track, own in work.streams.items()}
        ranked = sorted(
            {*sizes, *waits}, key=lambda each: (-waits[each], -sizes.get(each, 0), each)
        )
        self._candidates = ranked[:_MOST_CANDIDATES]

    def _round(self, stream: int, time: int) -> tuple[int, int]:
        """The stream's last activity before this time, and its next."""
        own = self._work.streams.get(stream, slice(0, 0))
        at = bisect_left(self._issued, time, own.start, own.stop)
        return (at - 1 if at > own.start else UNKNOWN, at if at < own.stop else UNKNOWN)

    def _front(self, stream: int, time: int) -> set[int]:
        """What an event that is recorded on this stream at this time waits for."""
        last, found = self._round(stream, time)[0], dict[int, int]()
        for when, awaited in reversed(self._pending[stream][-_MOST_CANDIDATES:]):
            if when < time and (last == UNKNOWN or when > self._issued[last]):
                found.setdefault(self._work.track[awaited], awaited)
        return {*found.values(), last} - {UNKNOWN}

    def _is_news(self, stream: int, awaited: int) -> bool:
        track = int(self._work.track[awaited])
        return track != stream and awaited > self._latest_awaited.get((stream, track), UNKNOWN)

    def add(self, stream: int, time: int, source: int, recorded: int) -> None:
        """With no source, the likeliest of the streams whose work had ended in time.

        That is the one that waits most, as the hub of a fork does, and then one whose work
        nothing has awaited yet.
        """
        work, waiting, options = self._work, self._round(stream, time)[1], []
        for candidate in self._candidates if source == UNKNOWN else [source]:
            front = self._front(candidate, recorded) if candidate != stream else set()
            news = [each for each in front if self._is_news(stream, each)]
            fits = waiting == UNKNOWN or all(work.end[each] <= work.start[waiting] for each in news)
            if news and (fits or source != UNKNOWN):
                latest = max(self._issued[each] for each in news)
                options.append(
                    (self._waits[candidate], not self._awaited.issuperset(news), latest, news)
                )
        *others, chosen = [news for *_, news in sorted(options)] or [[]]
        for each in chosen:
            self._latest_awaited[stream, int(work.track[each])] = each
            self._pending[stream].append((time, each))
        self._awaited.update(chosen)
        if waiting != UNKNOWN:
            self.pairs += [(each, waiting) for each in chosen]
            self.possible += [(each, waiting) for news in others for each in news]


def stream_waits(trace: Trace, work: Work) -> StreamWaits:
    timeline, calls = trace.timeline, trace.rows(Kind.CALL)
    calls = calls[timeline.named(_WAITS, calls)] if len(work.streams) > 1 else calls[:0]
    if trace.waits:  # a wait with no record of its own had nothing to wait for
        calls = calls[np.isin(calls, list(trace.waits))]
    calls = calls[np.argsort(timeline.start[calls], kind="stable")]
    times, order = timeline.start[calls], work.in_launch_order
    next_launched = work.track[
        order[np.minimum(work.issued[order].searchsorted(times), len(work) - 1)]
    ]
    waits = [
        trace.waits.get(row) or Wait(track, UNKNOWN, UNKNOWN)
        for row, track in zip(calls.tolist(), next_launched.tolist(), strict=True)
    ]
    streams = _Streams(work, Counter(wait.stream for wait in waits))
    recorded = record_times(trace, calls).tolist()
    for wait, time, when in zip(waits, times.tolist(), recorded, strict=True):
        streams.add(wait.stream, time, wait.recorded_on, when)
    return StreamWaits(
        np.array(streams.pairs, np.int32).reshape(-1, 2),
        np.array(streams.possible, np.int32).reshape(-1, 2),
        sum(wait.recorded_on == UNKNOWN for wait in waits),
        0 if trace.waits else len(waits),
    )
