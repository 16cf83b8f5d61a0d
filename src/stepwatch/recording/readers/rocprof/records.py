"""The rows that both of rocprofv3's formats are read as."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from stepwatch.recording.readers.building import Builder, distinct, numbers
from stepwatch.recording.readers.database import NO_VALUE
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Track

_DIRECTIONS = {"HOST_TO_DEVICE": "HtoD", "DEVICE_TO_HOST": "DtoH", "DEVICE_TO_DEVICE": "DtoD"}

# The first field of each row is a name.
Kernel = tuple[Any, ...]  # COMMON, GPU, stream, queue, grid and workgroup
Copy = tuple[Any, ...]  # COMMON, GPU from and to (or -1), stream and bytes
Region = tuple[Any, ...]  # COMMON, thread and kind
COMMON = {"start": NO_VALUE, "end": NO_VALUE, "pid": 0, "stack_id": UNKNOWN}


class Records:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def _split(self, rows: Sequence[Any], uses: Column | None = None) -> tuple[list[str], Column]:
        """`uses` has, for each event, which of the rows it is, and its own start, end and id."""
        names, *columns = zip(*rows, strict=True)
        try:
            found = np.fromiter(chain(*columns), np.int64).reshape(len(columns), -1)
        except OverflowError:  # an unsigned time that was never set
            found = np.array(columns, object).clip(NO_VALUE, -NO_VALUE).astype(np.int64)
        if uses is not None:
            found = found[:, uses[0]]
            found[[0, 1, 3]] = uses[1:]
        # Each process counts its own correlations.
        found[3] = np.where(found[3] > 0, (found[2] & 2**24 - 1) << 36 | found[3] & 2**36 - 1, -1)
        return list(names), found

    def _names(self, names: list[str], uses: Column | None) -> Column:
        return numbers(self._builder.names, names)[slice(None) if uses is None else uses[0]]

    def _streams(self, process: Column, gpu: Column, stream: Column, queue: Column) -> Column:
        """Stream 0 is also what work has that did not come through HIP."""

        def track(process: int, gpu: int, stream: int, queue: int) -> int:
            title = f"stream {stream}" if stream or queue < 0 else f"queue {queue}"
            return self._builder.track(Track(title, str(gpu), f"GPU {gpu}"), process)

        places, which = distinct(process, gpu, stream, queue)
        return np.array([track(*each) for each in places], np.int32)[which]

    def add_kernels(self, rows: Sequence[Kernel], uses: Column | None = None) -> None:
        names, columns = self._split(rows, uses)
        start, end, process, id, gpu, stream, queue = columns[:7]
        blocks = -(-columns[7:10].clip(0) // columns[10:].clip(1))  # a grid counts work-items
        track, name = self._streams(process, gpu, stream, queue), self._names(names, uses)
        self._builder.add(Kind.KERNEL, (start, end), track, name, id, grid=blocks.T)

    def add_copies(self, rows: Sequence[Copy]) -> None:
        names, (start, end, process, id, source, target, stream, size) = self._split(rows)
        is_peer = (source >= 0) & (target >= 0) & (source != target)
        ways = (
            "PtoP" if peer else _DIRECTIONS.get(name.removeprefix("MEMORY_COPY_"), "HtoH")
            for name, peer in zip(names, is_peer.tolist(), strict=True)
        )
        gpu = np.where(source >= 0, source, target).clip(0)
        track = self._streams(process, gpu, stream, 0 * stream - 1)
        name = numbers(self._builder.names, (f"Memcpy {way}" for way in ways))
        self._builder.add(Kind.TRANSFER, (start, end), track, name, id, size=size)

    def add_regions(self, rows: Sequence[Region], uses: Column | None = None) -> None:
        names, (start, end, process, id, thread, kind) = self._split(rows, uses)
        places, which = distinct(process, thread)
        tracks = [
            self._builder.track(Track(f"thread {t}", None, f"process {p}")) for p, t in places
        ]
        name = self._names(names, uses)
        self._builder.add(kind, (start, end), np.array(tracks, np.int32)[which], name, id)


@cache
def kind_of(category: str) -> Kind:
    """HSA's calls are what HIP's are made of."""
    if category.startswith("HIP_RUNTIME"):
        return Kind.CALL
    if category.startswith("MARKER_CORE"):
        return Kind.LABEL
    return Kind.HOST if category.startswith("RCCL") else Kind.REMARK
