"""Reads rocprofv3's database."""

from __future__ import annotations

from contextlib import suppress
from itertools import starmap
from typing import Any

import msgspec
from msgspec import Struct

from stepwatch.recording.readers.building import Builder
from stepwatch.recording.readers.database import Database
from stepwatch.recording.readers.rocprof.records import (
    COMMON,
    Copy,
    Records,
    Region,
    kind_of,
)
from stepwatch.recording.trace import Kind, Trace

_OWN = {key: COMMON[key] for key in ("start", "end", "stack_id")}
_SHARED: dict[str, int | str] = {"name": "", "pid": 0}


class _Message(Struct):
    message: str = ""


def _message_in(extra: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(extra, type=_Message).message
    return ""


def is_of_rocprof(database: Database) -> bool:
    return {"rocpd_kernel_dispatch", "kernels"} <= database.tables


def _region(name: str, process: int, thread: int, category: str, extra: str) -> Region:
    kind = kind_of(category)
    return (kind == Kind.LABEL and _message_in(extra)) or name, 0, 0, process, 0, thread, kind


def _copy(*row: Any) -> Copy:
    source, target = (row[at + 1] if row[at] == "GPU" else -1 for at in (5, 7))
    return *row[:5], source, target, *row[9:]


def read_rocpd(database: Database, builder: Builder) -> Trace:
    """Through its views, which keep their columns from one schema to the next."""
    records = Records(builder)
    sizes = {f"{of}_{axis}": 0 for of in ("grid", "workgroup") for axis in "xyz"}
    places = {"agent_type_index|agent_abs_index": 0, "stream_id": 0, "queue_id": 0}
    for rows, uses in database.folded("kernels", _SHARED | places | sizes, _OWN):
        records.add_kernels([(name, 0, 0, pid, 0, *rest) for name, pid, *rest in rows], uses)
    ends: dict[str, int | str] = {"name": "", **COMMON, "src_agent_type": ""}
    ends |= {"src_agent_type_index": 0, "dst_agent_type": "", "dst_agent_type_index": 0}
    for lot in database.lots("memory_copies", ends | {"stream_id": 0, "size": 0}):
        records.add_copies([*starmap(_copy, lot)])
    more: dict[str, int | str] = {"tid": 0, "category": "", "extdata": ""}
    for rows, uses in database.folded("regions", _SHARED | more, _OWN):
        records.add_regions([*starmap(_region, rows)], uses)
    agents = database.rows("rocpd_info_agent", {"type": "", "product_name": ""})
    return builder.finish(next((name for kind, name in agents if kind == "GPU"), ""))[0]
