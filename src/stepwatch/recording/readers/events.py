"""Decodes trace events, with their times exact to the nanosecond."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw, Struct

from stepwatch.recording.timeline import Column

NO_TIME = np.iinfo(np.int64).min
_FLOATS_HOLD_NS_UNTIL = 2**43  # microseconds
_LATEST_US = 4e15
_MOST_TO_SORT_OUT = 2_000_000  # values in one piece. Only a long run of non-events has more
_NOT_FINITE = re.compile(rb'(?<=[^\\]":) ?-?(?:nan|NaN|inf|Infinity)(?=\s*[,}])')
_HALF_A_CHARACTER = re.compile(rb"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}")


class Arguments(Struct, gc=False):
    name: Any = None
    device: int | str | None = None
    correlation: Any = -1
    correlation_id: Any = None
    connection_id: Any = None
    step_num: Any = None
    grid: Any = None
    stream: Any = None
    wait_on_stream: Any = None
    wait_on_cuda_event_record_corr_id: Any = None
    bytes: Any = None
    sequence: Any = msgspec.field(name="Sequence number", default=-1)
    sizes: Raw = msgspec.field(name="Input Dims", default=Raw())


class Event(Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: Raw = Raw(b'"nan"')  # a float would lose digits
    dur: float = float("nan")
    id: Any = None
    args: Arguments | None = None


class Lot(NamedTuple):
    events: list[Event]
    start: Column  # nanoseconds, or NO_TIME
    length: Column
    malformed: int


_EVENTS = msgspec.json.Decoder(list[Event], strict=False)
_EVENT = msgspec.json.Decoder(Event, strict=False)
_TEXTS, _FLOATS = msgspec.json.Decoder(list[Raw]), msgspec.json.Decoder(list[float], strict=False)


def decode(text: bytes) -> Lot:
    try:
        return _decode_any_bytes(text)
    except msgspec.DecodeError:
        if (finite := _HALF_A_CHARACTER.sub(_or_unknown, without_non_finite(text))) == text:
            raise
    return _decode_any_bytes(finite)


def _or_unknown(found: re.Match[bytes]) -> bytes:
    return found[1] or rb"\ufffd"


def without_non_finite(text: bytes) -> bytes:
    """Profilers print these as C does. An empty string as long keeps errors' places right."""
    return _NOT_FINITE.sub(lambda found: b'""'.ljust(len(found[0])), text)


def _decode_any_bytes(text: bytes) -> Lot:
    """Profilers pass on whatever bytes a name has. Each that is not UTF-8 becomes a `?`."""
    try:
        return _decode(text)
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        if "utf-8" not in str(error).lower():
            raise
        return _decode(text.decode(errors="surrogateescape").encode(errors="replace"))


def _decode(text: bytes) -> Lot:
    try:
        events, malformed = _EVENTS.decode(text), 0
    except msgspec.ValidationError:
        if text.count(b",") > _MOST_TO_SORT_OUT:
            raise
        texts = _TEXTS.decode(text)
        sound = [each for each in texts if _is_an_event(each)]
        text, malformed = b"[" + b",".join(sound) + b"]", len(texts) - len(sound)
        events = _EVENTS.decode(text)
    start = _timestamps([each.ts for each in events])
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
    values = np.where(is_time, values, 0)
    whole = np.trunc(values / 1e6) * 1e6  # so that the product below is exact
    found = 1000 * whole.astype(np.int64) + np.rint(1000 * (values - whole)).astype(np.int64)
    return np.where(is_time, found, NO_TIME)


def _float(text: Raw) -> float:
    try:
        return _FLOATS.decode(b"[%b]" % text)[0]
    except msgspec.ValidationError:
        return float("nan")


def _timestamps(texts: list[Raw]) -> Column:
    """A float holds the microseconds of any timestamp, but its decimals must come from the text."""
    joined = b"[" + b",".join(texts) + b"]"
    try:
        values = _FLOATS.decode(joined)
    except msgspec.ValidationError:
        values = [_float(text) for text in texts]
    found = _nanoseconds(values)
    is_late = (found != NO_TIME) & (np.abs(found) >= 1000 * _FLOATS_HOLD_NS_UNTIL)
    if not is_late.any():
        return found
    characters = np.frombuffer(joined + b"    ", np.uint8)
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    points = np.flatnonzero(characters == ord("."))
    digits = characters[points[:, None] + np.arange(1, 5)] - np.uint8(ord("0"))
    decimals = np.zeros(len(texts), np.int64)
    decimals[ends.searchsorted(points)] = (digits * np.cumprod(digits < 10, 1)) @ [1000, 100, 10, 1]
    decimals = (decimals + 5) // 10 * np.sign(found)
    found[is_late] = ((found - decimals + 500) // 1000 * 1000 + decimals)[is_late]
    exponents = np.unique(ends.searchsorted(np.flatnonzero(characters | 0x20 == ord("e"))))
    for row in exponents[is_late[exponents]].tolist():
        found[row] = round(Decimal(bytes(texts[row]).strip(b'"').decode()) * 1000)
    return found
