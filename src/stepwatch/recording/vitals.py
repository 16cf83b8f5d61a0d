"""Memory and the GPU's health over a run, in bounded size."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stepwatch.recording.gauges import COMPETING_PCT, Gauge
from stepwatch.recording.stacks import Frame
from stepwatch.recording.timeline import Column

_MOST_READINGS, _MOST_EPISODES = 256, 200


class Series(NamedTuple):
    """Readings spread over the whole run, and always the latest."""

    times: Column
    values: Column
    peak: int  # of all that were ever taken


class Episode(NamedTuple):
    """Between two readings, the GPU was throttled or shared, or the allocator retried."""

    device: int
    gauge: int
    since: int
    until: int


@dataclass(frozen=True)
class Vitals:
    series: dict[tuple[int, int], Series] = field(default_factory=dict)  # by device and gauge
    episodes: list[Episode] = field(default_factory=list)
    kept: list[Frame] = field(default_factory=list)  # the stack that made most of what is kept

    def __or__(self, other: Vitals) -> Vitals:
        episodes = self.episodes + other.episodes
        return Vitals(self.series | other.series, episodes, self.kept or other.kept)

    def on_clock(self, clock: Callable[[Column], Column]) -> Vitals:
        return Vitals(
            {key: each._replace(times=clock(each.times)) for key, each in self.series.items()},
            [Episode(*e[:2], *clock(np.array(e[2:])).tolist()) for e in self.episodes],
            self.kept,
        )


class _Readings:
    def __init__(self) -> None:
        self.times, self.values, self.peak, self._spacing = array("q"), array("q"), 0, 0

    def add(self, time: int, value: int) -> None:
        times, values = self.times, self.values
        if len(times) > 1 and times[-1] - times[-2] < self._spacing:
            del times[-1], values[-1]
        elif len(times) >= _MOST_READINGS:
            self._spacing = 2 * (times[-1] - times[0]) // _MOST_READINGS
            del times[1::2], values[1::2]
        times.append(time)
        values.append(value)
        self.peak = max(self.peak, value)


def _is_an_event(gauge: int, before: int, value: int) -> bool:
    if gauge == Gauge.RETRIES:
        return value > before
    return gauge in (Gauge.THROTTLED, Gauge.OTHERS_SHARE) and max(before, value) >= COMPETING_PCT


class VitalsLog:
    def __init__(self) -> None:
        self._readings: dict[tuple[int, int], _Readings] = {}
        self._episodes: dict[tuple[int, int], list[Episode]] = {}
        self.kept: list[Frame] = []

    def add(self, time: int, device: int, values: Mapping[Gauge, int]) -> None:
        for gauge, value in values.items():
            own = self._readings.get((device, gauge)) or _Readings()
            if own.times and _is_an_event(gauge, own.values[-1], value):
                episodes, since = self._episodes.setdefault((device, gauge), []), own.times[-1]
                if episodes and episodes[-1].until == since:
                    since = episodes.pop().since
                episodes.append(Episode(device, int(gauge), since, time))
                del episodes[:-_MOST_EPISODES]
            own.add(time, value)
            self._readings[device, int(gauge)] = own

    def latest(self, gauge: Gauge) -> int | None:
        """The highest of any device."""
        return max(
            (r.values[-1] for key, r in self._readings.items() if key[1] == gauge), default=None
        )

    def vitals(self) -> Vitals:
        series = {
            key: Series(np.array(own.times), np.array(own.values), own.peak)
            for key, own in self._readings.items()
        }
        return Vitals(series, [e for own in self._episodes.values() for e in own], self.kept)
