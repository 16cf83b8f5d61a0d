"""Decodes trace events, with their times exact to the nanosecond."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw, Struct

from stepwatch.timeline.model import Column

NO_TIME = np.iinfo(np.int64).min
_FLOATS_HOLD_NS_UNTIL = 2**43  # microseconds
_LATEST_US = 4e15
_NOT_FINITE = re.compile(rb'(?<=\w":|\)":) ?-?(?:nan|NaN|inf|Infinity)(?=\s*[,}])')


class Arguments(Struct, gc=False):
    name: Any = None
    device: int | str | None = None
    correlation: Any = None
    correlation_id: Any = None
    step_num: Any = None
    grid: Any = None
    stream: Any = None
    wait_on_stream: Any = None
    wait_on_cuda_event_record_corr_id: Any = None


class Event(Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = float("nan")
    dur: float = float("nan")
    id: Any = None
    args: Arguments | None = None


class _Written(Struct, gc=False):
    ts: Raw = Raw(b"0")


class Lot(NamedTuple):
    events: list[Event]
    start: Column  # nanoseconds, or NO_TIME
    length: Column
    malformed: int


_EVENTS = msgspec.json.Decoder(list[Event], strict=False)
_EVENT = msgspec.json.Decoder(Event, strict=False)
_TEXTS, _WRITTEN = msgspec.json.Decoder(list[Raw]), msgspec.json.Decoder(list[_Written])


def decode(text: bytes) -> Lot:
    try:
        return _decode(text)
    except msgspec.DecodeError:
        # Profilers print these as C does. An empty string as long keeps errors' places right.
        mended, count = _NOT_FINITE.subn(lambda found: b'""'.ljust(len(found[0])), text)
        if not count:
            raise
    return _decode(mended)


def _decode(text: bytes) -> Lot:
    try:
        events, malformed = _EVENTS.decode(text), 0
    except msgspec.ValidationError:
        texts = _TEXTS.decode(text)
        sound = [each for each in texts if _is_an_event(each)]
        text, malformed = b"[" + b",".join(sound) + b"]", len(texts) - len(sound)
        events = _EVENTS.decode(text)
    start = _nanoseconds([each.ts for each in events])
    if (
        late := np.flatnonzero((start != NO_TIME) & (np.abs(start) >= 1000 * _FLOATS_HOLD_NS_UNTIL))
    ).size:
        written = _WRITTEN.decode(text)
        start[late] = [_exactly(bytes(written[i].ts)) for i in late.tolist()]
    return Lot(events, start, _nanoseconds([each.dur for each in events]), malformed)


def _is_an_event(text: Raw) -> bool:
    try:
        _EVENT.decode(text)
    except msgspec.ValidationError:
        return False
    return True


def _nanoseconds(microseconds: list[float]) -> Column:
    values = np.array(microseconds, float)
    is_time = np.abs(values) < _LATEST_US
    fraction, whole = np.modf(np.where(is_time, values, 0))
    found = 1000 * whole.astype(np.int64) + np.rint(1000 * fraction).astype(np.int64)
    return np.where(is_time, found, NO_TIME)


def _exactly(microseconds: bytes) -> int:
    whole, _, fraction = microseconds.partition(b".")
    digits = whole + fraction.ljust(3, b"0")
    if len(fraction) <= 3 and digits.isdigit():
        return int(digits)
    return round(Decimal(microseconds.strip(b'"').decode()) * 1000)
