"""The units that benchmark tools write, and how one is turned into another."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple

_SECONDS = {
    word: seconds
    for seconds, words in {
        1e-12: "ps picosecond",
        1e-9: "ns nsec nanosecond nano",
        1e-6: "us \u00b5s \u03bcs usec microsecond micro",
        1e-3: "ms msec millisecond milli",
        1: "s sec second",
        60: "min minute",
        3600: "h hr hour",
    }.items()
    for word in words.split()
}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_POWERS |= {"kilo": 1, "mega": 2, "giga": 3, "tera": 4}
_COUNT = re.compile(
    r"(?:(kilo|mega|giga|tera|[kmgtp])(i?) ?)?(b|byte|bit|flop|op|elem|token|hz|cycle)s?", re.I
)
_PER = re.compile(r" ?/ ?|[ _]per[ _]", re.I)
_SHORT_RATE = re.compile(r"([kmgtp]?(?:flop|hz)|[kmgt]op)s?|([kmgt]?b|[fqrt]|io)ps", re.I)
_ONCE = {"", "1", "op", "it", "iter", "iteration", "call", "run"}


class Unit(NamedTuple):
    kind: Literal["time", "rate", "cost", "other"]  # a cost is bytes or cycles
    of: str  # what is counted, or what the time is for. Empty for one run of the benchmark
    scale: float  # to seconds, or to a count per second


def seconds_in(word: str) -> float | None:
    word = word.lower()
    return _SECONDS.get(word) or (_SECONDS.get(word.removesuffix("s")) if len(word) > 3 else None)


def _count(words: str) -> tuple[str, float]:
    """`MiB` is 2**20 of "byte"."""
    if found := _COUNT.fullmatch(words):
        prefix, binary, noun = found.groups("")
        noun = {"B": "byte", "b": "bit"}.get(noun, noun.lower())
        scale = float(1024 if binary else 1000) ** _POWERS.get(prefix.lower(), 0)
    else:
        noun, scale = words.lower().removesuffix("s"), 1
    return "" if noun in _ONCE else noun, scale


@lru_cache(1024)
def parsed(unit: str) -> Unit:
    above, below = [*_PER.split(unit.strip(), 1), ""][:2]
    if seconds := seconds_in(above):
        if not (per := seconds_in(below)):
            return Unit("time", _count(below)[0], seconds / _count(below)[1])
        # MS/s is megasamples, and ms/s a share of the time.
        return Unit("other", "s/s", seconds / per) if above.islower() else Unit("rate", above, 1)
    if seconds := seconds_in(below):
        noun, scale = _count(above)
        return Unit("rate", noun, scale / seconds)
    if not below and (short := _SHORT_RATE.fullmatch(above)):
        return Unit("rate", *_count(short[1] or short[2]))
    noun, scale = _count(above)
    kind: Literal["cost", "other"] = "cost" if noun in ("byte", "cycle") else "other"
    return Unit(kind, f"{noun}/{_count(below)[0]}", scale)


def in_unit(value: float, unit: str, wanted: str) -> float | None:
    """None if they measure different things. Where either is not known, they are the same."""
    if unit == wanted or not (unit and wanted):
        return value
    ours, theirs = parsed(unit), parsed(wanted)
    if ours.of != theirs.of:
        return None
    if ours.kind == theirs.kind:
        return float(f"{value * ours.scale / theirs.scale:.14g}")  # so a round value stays round
    if {ours.kind, theirs.kind} == {"time", "rate"}:
        return 1 / (value * ours.scale * theirs.scale)
    return None
