"""Counts, times and lists as people read them."""

from __future__ import annotations

from collections.abc import Sequence


def counted(count: float, noun: str, plural: str | None = None) -> str:
    return f"{count:,.0f} {noun if count == 1 else plural or f'{noun}s'}"


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"


def in_its_unit(ns: float) -> tuple[float, str]:
    scale, unit = (1e9, "s") if ns >= 1e9 else (1e6, "ms") if ns >= 1e6 else (1e3, "µs")
    return ns / scale, unit


def duration(ns: float) -> str:
    value, unit = in_its_unit(ns)
    return f"{number(value)} {unit}"


def long_duration(ns: float) -> str:
    for seconds, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if ns >= 2e9 * seconds:
            return f"{ns / 1e9 / seconds:,.0f} {unit}"
    return duration(ns)


def size_in_bytes(count: float) -> str:
    scale, unit = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{number(count / scale)} {unit}"


def first_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )
