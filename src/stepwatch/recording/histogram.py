"""Step times, counted in buckets that are half a percent wide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import exp, log

import numpy as np

from stepwatch.recording.timeline import Column

BUCKETS_PER_E = 200
PERCENTILES = (50, 90, 99)
_LOOSE_PARTS = 4


def bucket_of(ns: float) -> int:
    return round(BUCKETS_PER_E * log(max(ns, 1)))


class Histogram:
    """Lots that are counted already are kept as they come, and added up only now and then."""

    def __init__(self, counts: Mapping[int, int] | None = None) -> None:
        self.counts: defaultdict[int, int] = defaultdict(int, counts or {})
        self._lots: list[bytes] = []

    def add_pairs(self, pairs: bytes) -> None:
        """64-bit integers: a bucket, and its steps."""
        self._lots.append(pairs)
        if len(self._lots) > _LOOSE_PARTS:
            self._lots = [_summed(self._lots).tobytes()]

    def add(self, other: Histogram) -> None:
        for bucket, steps in other.counts.items():
            self.counts[bucket] += steps
        for lot in other._lots:
            self.add_pairs(lot)

    def pairs(self) -> Column:
        """In order of their buckets."""
        return merged([self])

    def copy(self) -> Histogram:
        other = Histogram(self.counts)
        other._lots = self._lots.copy()
        return other


def _summed(lots: list[bytes]) -> Column:
    buckets, steps = np.frombuffer(b"".join(lots), np.int64).reshape(-1, 2).T
    totals = np.bincount(buckets, steps)
    used = totals.nonzero()[0]
    return np.stack([used, totals[used].astype(np.int64)], axis=1)


def merged(histograms: Iterable[Histogram]) -> Column:
    """Pairs of a bucket and its steps, in order."""
    lots = []
    for each in histograms:
        lots += [*each._lots, np.array([*each.counts.items()], np.int64).tobytes()]
    return _summed(lots)


def ns_of(bucket: int) -> float:
    return exp(bucket / BUCKETS_PER_E)


def percentiles_of(pairs: Column) -> dict[int, float]:
    if not len(pairs):
        return {}
    seen = np.cumsum(pairs[:, 1])
    return {p: ns_of(int(pairs[(100 * seen).searchsorted(p * seen[-1]), 0])) for p in PERCENTILES}
