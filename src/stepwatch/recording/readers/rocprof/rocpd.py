"""Reads rocprofv3's database."""

from __future__ import annotations

from contextlib import suppress

import msgspec
from msgspec import Struct

from stepwatch.recording.readers.building import Builder
from stepwatch.recording.readers.database import Database
from stepwatch.recording.readers.rocprof.records import (
    COMMON,
    Records,
    kind_of,
)
from stepwatch.recording.trace import Kind, Trace


class _Message(Struct):
    message: str = ""


def _message_in(extra: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(extra, type=_Message).message
    return ""


def is_of_rocprof(database: Database) -> bool:
    return {"rocpd_kernel_dispatch", "kernels"} <= database.tables


def read_rocpd(database: Database, builder: Builder) -> Trace:
    """Through its views, which keep their columns from one schema to the next."""
    records = Records(builder)
    common: dict[str, int | str] = {"name": "", **COMMON}
    sizes = {f"{of}_{axis}": 0 for of in ("grid", "workgroup") for axis in "xyz"}
    places = {"agent_type_index": 0, "stream_id": 0, "queue_id": 0}
    for lot in database.lots("kernels", common | places | sizes):
        records.add_kernels(lot)
    ends: dict[str, int | str] = {"src_agent_type": "", "src_agent_type_index": 0}
    ends |= {"dst_agent_type": "", "dst_agent_type_index": 0, "stream_id": 0, "size": 0}
    for lot in database.lots("memory_copies", common | ends):
        records.add_copies(
            [
                (
                    *row[:5],
                    row[6] if row[5] == "GPU" else -1,
                    row[8] if row[7] == "GPU" else -1,
                    *row[9:],
                )
                for row in lot
            ]
        )
    for lot in database.lots("regions", common | {"tid": 0, "category": "", "extdata": ""}):
        records.add_regions(
            [
                ((kind == Kind.LABEL and _message_in(row[7])) or row[0], *row[1:6], kind)
                for row in lot
                for kind in [kind_of(row[6])]
            ]
        )
    agents = database.rows("rocpd_info_agent", {"type": "", "product_name": ""})
    return builder.finish(next((name for kind, name in agents if kind == "GPU"), ""))[0]
