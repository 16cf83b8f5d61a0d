"""The stream of records that every source writes, the C sampler included.

A chunk is a header, its records, and then the texts that are new, each ended by a zero byte. Texts
are numbered in the order they appear. A span's or call's `context` and `operator` are texts too,
or 0. Its `stack` is a text of the stack sampler's stream: a line break, and then the parent's
number, the line, the numbers of the file and the function, and flags.

recording/file.py stores what is made of these. This module needs only the standard library,
because it runs inside other people's programs.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from enum import IntEnum


class Type(IntEnum):
    SPAN = 0  # launched at `time`, ran from `start` to `end`; launch number `value` of `site`
    COVERED = 1  # all launches from `start`, when the window opened, to `time` have been sent
    DROPPED = 2  # `value` spans were lost
    TICK = 3  # at `time` the program had waited for `value` ns; it closes the counts before it
    COUNT = 4  # `site` has been launched `value` times. Any `text` is its only kernel
    COST = 5  # so far, stalls took `start` ns and recording `end` ns. `value`: it cannot detach
    DEVICE = 6  # `device` is called `text`
    NOTE = 7  # `text` is a warning for the user
    RANK = 8  # `text` is the process's rank
    END = 9  # the program ended, and nothing is missing
    UNCOUNTED = 10  # some launches before `time` may be missing from the counts
    CALL = 11  # `text` ran from `time` to `end` on `thread`, about stream `lane` and event `value`
    PHASE = 12  # `thread` has spent `value` ns in the range `text`. COUNTED: it launches work
    STEP = 13  # the step range `text` was open from `start` to `time`
    LOG = 14  # `text` is for the debug log
    LAUNCH_TIME = 15  # launch number `value` of `site` came at `time`
    SAMPLE = 16  # at `time` the thread `lane` was at `stack`, which stands for `value` ns
    MARK = 17  # a framework's step of that `kind` ended at `time`. It began at any `start`
    MODULE = 18  # the torch.nn.Module at the address `value` is called `text`
    PROGRESS = 19  # a watched loop had ended another step by `time`. With no `value`, it is over
    ROLL_CALL = 20  # at `time`, as was every other thread, the thread `lane` was at `stack`
    DEVICE_UUID = 21  # `text` is what NVML calls `device`
    GAUGE = 22  # at `time`, the gauge `kind` of `device` read `value`
    KEPT = 23  # `text` is the stack, as JSON, that allocated most of what a leak keeps


KERNEL, COPY, FILL = range(3)
DRIVER_CALL, RANGE, SUBMIT = range(3)  # the kinds of call
COUNTED, SHARED, PAGEABLE, HAS_STREAM, BACKWARD, BEGINS_OPERATOR = 1, 2, 4, 8, 16, 32

HEADER = struct.Struct("=II")  # records, bytes of text
RECORD = struct.Struct("=4B2H8I5q")
FIELDS = (
    *("type", "kind", "flags", "device", "thread", "site", "text", "lane"),
    *("grid_x", "grid_y", "grid_z", "context", "stack", "operator"),
    *("time", "start", "end", "value", "size"),
)
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def own_rank() -> str | None:
    return next(filter(None, map(os.environ.get, _RANK_VARIABLES)), None)


def split(data: bytes) -> Iterator[tuple[bytes, list[str]]]:
    """The records and new texts of each chunk."""
    at = 0
    while at < len(data):
        count, text_bytes = HEADER.unpack_from(data, at)
        texts_at = at + HEADER.size + count * RECORD.size
        texts = data[texts_at : texts_at + text_bytes].decode(errors="replace").split("\0")
        yield data[at + HEADER.size : texts_at], texts[:-1]
        at = texts_at + text_bytes


class Writer:
    """Builds chunks. The caller keeps other threads out."""

    def __init__(self) -> None:
        self._records: list[bytes] = []
        self._ids = {"": 0}
        self._new_texts = [""]

    def intern(self, text: str) -> int:
        if text not in self._ids:
            self._ids[text] = len(self._ids)
            self._new_texts.append(text.replace("\0", " "))
        return self._ids[text]

    def add(
        self,
        type: Type,
        *,
        text: str = "",
        time: int = 0,
        start: int = 0,
        end: int = 0,
        value: int = 0,
        device: int = 0,
        site: int = 0,
    ) -> None:
        head = (type, KERNEL, 0, device, 0, site, self.intern(text))
        self.add_fields(*head, 0, 0, 0, 0, 0, 0, 0, time, start, end, value, 0)

    def add_fields(self, *fields: int) -> None:
        """Takes all of FIELDS in order, for callers in a hurry."""
        self._records.append(RECORD.pack(*fields))

    def take(self) -> bytes:
        if not self._records:
            return b""
        texts = "".join(f"{text}\0" for text in self._new_texts).encode(errors="replace")
        chunk = b"".join([HEADER.pack(len(self._records), len(texts)), *self._records, texts])
        self._records, self._new_texts = [], []
        return chunk
