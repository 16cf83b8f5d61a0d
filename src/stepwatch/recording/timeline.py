"""The Timeline: tracks, spans and dependencies, as integer columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.signedinteger[Any]]  # times are int64, and other columns may be narrower
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def _no_dependencies() -> Column:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True)
class Timeline:
    """One row a span. `track` and `name` index `tracks` and `names`.

    `dependencies` holds (earlier, later) pairs of rows. `extra` holds further columns that only
    some sources have.
    """

    start: Column
    end: Column
    track: Column
    name: Column
    tracks: Sequence[str]
    names: Sequence[str]
    unit: Literal["ns", "cycles"] = "ns"
    dependencies: Column = field(default_factory=_no_dependencies)
    extra: dict[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.start)

    def named(
        self,
        pattern: re.Pattern[str],
        rows: NDArray[Any] | slice = slice(None),
        spelling: Callable[[str], str] = str,
    ) -> Mask:
        """Whether each of these rows has a name in which the pattern is found."""
        name = self.name[rows]
        found = np.zeros(len(self.names), bool)
        used = np.flatnonzero(np.bincount(name)).tolist()
        found[used] = [bool(pattern.search(spelling(self.names[i]))) for i in used]
        return found[name]

    def in_nanoseconds(self, ticks_per_ns: float) -> Timeline:
        """Rounded, which keeps the order of all starts and ends."""
        start, end = (
            np.rint(each / ticks_per_ns).astype(np.int64) for each in (self.start, self.end)
        )
        return replace(self, start=start, end=end, unit="ns")

    def select(self, rows: NDArray[Any] | slice) -> Timeline:
        """These rows, with the dependencies that lie among them."""
        dependencies = self.dependencies
        if len(dependencies):
            kept = np.arange(len(self))[rows]
            new_row = np.full(len(self), -1)
            new_row[kept] = np.arange(len(kept))
            dependencies = new_row[dependencies]
            dependencies = dependencies[(dependencies >= 0).all(axis=1)]
        return replace(
            self,
            start=self.start[rows],
            end=self.end[rows],
            track=self.track[rows],
            name=self.name[rows],
            dependencies=dependencies,
            extra={key: column[rows] for key, column in self.extra.items()},
        )


def concatenate(parts: Sequence[Timeline]) -> Timeline:
    """Joins timelines that share their tables of tracks and names."""
    first_rows = np.cumsum([0, *map(len, parts[:-1])])
    return replace(
        parts[-1],
        start=np.concatenate([part.start for part in parts]),
        end=np.concatenate([part.end for part in parts]),
        track=np.concatenate([part.track for part in parts]),
        name=np.concatenate([part.name for part in parts]),
        dependencies=np.concatenate(
            [part.dependencies + row for part, row in zip(parts, first_rows, strict=True)]
        ),
        extra={key: np.concatenate([part.extra[key] for part in parts]) for key in parts[0].extra},
    )
