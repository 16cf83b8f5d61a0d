"""Reads the SQLite export of Nsight Systems."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from stepwatch.recording.readers.building import Builder, distinct, numbers
from stepwatch.recording.readers.database import NO_VALUE, Database
from stepwatch.recording.readers.launches import Calls
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace, Track, Wait

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_TIMES = {"start": NO_VALUE, "end": NO_VALUE}
_WORK = _TIMES | {"globalPid": 0, "deviceId": 0, "streamId": 0, "correlationId": UNKNOWN}
_COPIES = dict(enumerate(("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD"), 1))
_COPIES |= {9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORIES = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device")))
_FOR_AN_EVENT, _STREAM_WAITS, _FOR_A_STREAM = 1, 2, 3
_NO_STREAM = 2**32 - 1
_PUSHED_OR_STARTED = "eventType IN (59, 60, 70, 71)"
_VERSION = re.compile(r"(_pt[sd][sz])?(_v\d+)*(_pt[sd][sz])?(_v\d+)?$")
# What torch.autograd.profiler.emit_nvtx puts after a name.
_PYTORCH = re.compile(
    r", (?:seq = (\d{1,9})|op_id = \d+|sizes = (\[[\[\]\d, ]*\])|input_op_ids = .*)"
)
_OPERATOR = re.compile(r"[a-z_]\w*::|_C|\w+Backward\d*$|detach_?$")
_LOST = re.compile(r"(Not all|[Dd]ropped|[Ii]ncomplete).*(CUDA|CUPTI)|(CUDA|CUPTI).*dropped")


def is_of_nsight(database: Database) -> bool:
    return "StringIds" in database.tables


def _process(global_id: int) -> int:
    """A global id has 24 bits for the thread, under 24 for the process."""
    return global_id >> 24 & 0xFFFFFF


def _correlations(global_ids: Column, ids: Column) -> Column:
    """Each process counts its own."""
    return np.where(ids < 0, UNKNOWN, (global_ids >> 24 & 0xFFFFFF) << 36 | ids & 2**36 - 1)


class _Export:
    def __init__(self, database: Database, builder: Builder) -> None:
        self._database, self._builder = database, builder
        self._strings = dict(database.rows("StringIds", {"id": 0, "value": ""}))
        self._threads = dict(database.rows("ThreadNames", {"globalTid": 0, "nameId": UNKNOWN}))
        # A process numbers only the GPUs that it can see.
        seen = database.rows("TARGET_INFO_CUDA_DEVICE", {"pid": 0, "cudaId": 0, "gpuId": UNKNOWN})
        self._gpus = {(pid, own): gpu for pid, own, gpu in seen if gpu != UNKNOWN}
        self.streams: dict[tuple[int, int], int] = {}  # tracks, by process and stream

    def _thread(self, global_id: int) -> int:
        name = self._strings.get(self._threads.get(global_id), "")
        title = f"thread {global_id & 0xFFFFFF}" + (f" ({name})" if name else "")
        return self._builder.track(Track(title, None, f"process {_process(global_id)}"))

    def _stream(self, global_id: int, device: int, stream: int) -> int:
        process = _process(global_id)
        gpu = self._gpus.get((process, device), device)
        track = self._builder.track(Track(f"stream {stream}", str(gpu), f"GPU {gpu}"), process)
        self.streams[process, stream] = track
        return track

    def _on_threads(self, global_ids: Column) -> Column:
        found, which = distinct(global_ids)
        return np.array([self._thread(*each) for each in found], np.int32)[which]

    def _add_work(
        self, kind: Kind, lot: Column, names: Iterable[str], which: Column, **more: Column
    ) -> None:
        start, end, process, device, stream, correlation = lot[: len(_WORK)]
        places, place = distinct(process, device, stream)
        track = np.array([self._stream(*each) for each in places], np.int32)[place]
        name, ids = numbers(self._builder.names, names)[which], _correlations(process, correlation)
        self._builder.add(kind, (start, end), track, name, ids, **more)

    def add_kernels(self) -> None:
        wanted = _WORK | {"demangledName|shortName": UNKNOWN, "gridX": 0, "gridY": 0, "gridZ": 0}
        for lot in self._database.integers(f"{_CUPTI}KERNEL", wanted):
            ids, which = distinct(lot[-4])
            names = (self._strings.get(id, "unnamed kernel") for (id,) in ids)
            self._add_work(Kind.KERNEL, lot, names, which, grid=lot[-3:].T)

    def add_graphs(self) -> None:
        count = 0
        for lot in self._database.integers(f"{_CUPTI}GRAPH_TRACE", _WORK | {"graphId": 0}):
            ids, which = distinct(lot[-1])
            self._add_work(Kind.KERNEL, lot, (f"CUDA graph {id}" for (id,) in ids), which)
            count += len(which)
        if count:
            self._builder.warnings.append(
                f"each of {count:,} graph launches was traced as a whole, so it counts as one "
                "kernel with no gaps: for its kernels, record with --cuda-graph-trace=node"
            )

    def add_transfers(self) -> None:
        def copy_name(kind: int, source: int, target: int) -> str:
            ends = " -> ".join(_MEMORIES.get(each, "Unknown") for each in (source, target))
            return f"Memcpy {_COPIES.get(kind, 'Unknown')} ({ends})"

        wanted = _WORK | {"bytes": 0, "copyKind": 0, "srcKind": UNKNOWN, "dstKind": UNKNOWN}
        for lot in self._database.integers(f"{_CUPTI}MEMCPY", wanted):
            kinds, which = distinct(*lot[-3:])
            names = (copy_name(*each) for each in kinds)
            self._add_work(Kind.TRANSFER, lot, names, which, size=lot[-4])
        for lot in self._database.integers(f"{_CUPTI}MEMSET", _WORK | {"bytes": 0}):
            self._add_work(Kind.TRANSFER, lot, ["Memset (Device)"], 0 * lot[0], size=lot[-1])

    def add_calls(self) -> None:
        wanted = _TIMES | {"globalTid": 0, "correlationId": UNKNOWN, "nameId|textId": UNKNOWN}
        tables = {f"{_CUPTI}RUNTIME": Kind.CALL, f"{_CUPTI}DRIVER": Kind.CALL}
        tables |= {
            f"MPI_{each}_EVENTS": Kind.LABEL for each in ("COLLECTIVES", "P2P", "START_WAIT")
        }
        for table, kind in tables.items():
            for start, end, thread, correlation, name in self._database.integers(table, wanted):
                ids, which = distinct(name)
                texts = (_VERSION.sub("", self._strings.get(id, "unnamed")[:999]) for (id,) in ids)
                name = numbers(self._builder.names, (t.replace("MPI_", "mpi:") for t in texts))
                track, correlation = self._on_threads(thread), _correlations(thread, correlation)
                self._builder.add(kind, (start, end), track, name[which], correlation)

    def add_ranges(self) -> None:
        builder = self._builder
        is_operator = cache(lambda name: bool(_OPERATOR.match(name)))

        def described(text: str) -> tuple[int, int, int, int]:
            """Its kind, name, sequence number and sizes."""
            name, *parts = _PYTORCH.split(text)
            if not (parts and is_operator(name)):
                return Kind.LABEL, builder.names[name], UNKNOWN, builder.no_sizes
            sequence, sizes = (next(filter(None, parts[at::3]), "") for at in (0, 1))
            return Kind.HOST, builder.names[name], int(sequence or UNKNOWN), builder.sizes[sizes]

        wanted: dict[str, int | str] = {**_TIMES, "globalTid": 0, "textId": UNKNOWN, "text": ""}
        where = _PUSHED_OR_STARTED if "eventType" in self._database.columns("NVTX_EVENTS") else "1"
        for lot in self._database.lots("NVTX_EVENTS", wanted, where):
            start, end, thread = np.array([row[:3] for row in lot], np.int64).T
            texts = (text or self._strings.get(id, "unnamed range") for *_, id, text in lot)
            kind, name, sequence, size = np.array([*map(described, texts)], np.int64).T
            track = self._on_threads(thread)
            builder.add(kind, (start, end), track, name, size=size, sequence=sequence)

    def waits(self, calls: Calls, tracks: int) -> dict[int, Wait]:
        def stream(global_id: int, number: int) -> int:
            if number == _NO_STREAM:
                return UNKNOWN
            return self.streams.setdefault(
                (_process(global_id), number), tracks + len(self.streams)
            )

        def with_calls(table: str, more: dict[str, int]) -> Iterable[list[int]]:
            """Its process, stream, correlation, event, `more` and call."""
            wanted = {
                "globalPid": 0,
                "streamId": _NO_STREAM,
                "correlationId": UNKNOWN,
                "eventId": 0,
            }
            for lot in self._database.integers(_CUPTI + table, wanted | more):
                rows = calls.find(_correlations(lot[0], lot[2]), np.full(len(lot[0]), -NO_VALUE))
                yield from np.r_[lot, rows[None]].T.tolist()

        records: defaultdict[tuple[int, int], list[tuple[int, int, int]]] = defaultdict(list)
        for process, number, id, event, row in sorted(
            with_calls("CUDA_EVENT", {}), key=lambda r: r[2]
        ):
            records[process, event].append((id, stream(process, number), row))
        found = {}
        for process, number, id, event, kind, row in with_calls("SYNCHRONIZATION", {"syncType": 0}):
            if row == UNKNOWN or kind not in (_FOR_AN_EVENT, _STREAM_WAITS, _FOR_A_STREAM):
                continue
            earlier = [] if kind == _FOR_A_STREAM else records[process, event]
            at = bisect_left(earlier, (id,))
            own = UNKNOWN if kind == _FOR_AN_EVENT else stream(process, number)
            found[row] = Wait(own, *(earlier[at - 1][1:] if at else (UNKNOWN, UNKNOWN)))
        return found


def read_nsight(database: Database, builder: Builder) -> Trace:
    export = _Export(database, builder)
    export.add_kernels()
    export.add_graphs()
    export.add_transfers()
    export.add_calls()
    export.add_ranges()
    notes = database.rows("DIAGNOSTIC_EVENT", {"text": ""})
    if lost := next((text[:200] for (text,) in notes if _LOST.search(text[:200])), None):
        builder.warnings.append(f"Nsight Systems noted: {lost}")
    (gpu,), *_ = database.rows("TARGET_INFO_GPU", {"name": ""}) or [("",)]
    (epoch_ns,), *_ = database.rows("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs": 0}) or [(0,)]
    trace, calls = builder.finish(gpu, epoch_ns)
    return replace(trace, waits=export.waits(calls, len(trace.tracks)))
