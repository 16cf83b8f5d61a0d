"""Mends events that are not JSON. Kineto leaves quotes and backslashes in names unescaped."""

from __future__ import annotations

import json
import re

from stepwatch.recording.readers.events import without_non_finite
from stepwatch.words import counted

_FIELD = r'"(?:ph|cat|name|pid|tid|ts|dur|args)"\s*:'
_EVENT_END = re.compile(rf'\}}(?=\s*,\s*\{{\s*{_FIELD}|\s*\]\s*(?:,\s*"\w+"\s*:|\}}?\s*$))')
_BETWEEN = re.compile(r"\s*,?\s*")
_NAME = re.compile(rf'("name"\s*:\s*")(.*?)(?="\s*,\s*{_FIELD})', re.DOTALL)
_ANY_VALUE = re.compile(
    r'("\s*:\s*")(.*?)(?="\s*(?:,\s*"[^"\n]{1,60}"\s*:|\}\s*[,}]|\}$))', re.DOTALL
)
_ARGUMENTS = re.compile(r',\s*"args"\s*:.*', re.DOTALL)
_LONGEST_REPAIRED = 1 << 16  # the patterns above take quadratic time at worst
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def _length_of_json(text: str, start: int = 0) -> int:
    try:
        return _DECODER.raw_decode(text, start)[1] - start
    except (ValueError, RecursionError):
        return 0


def _escaped(found: re.Match[str]) -> str:
    if _length_of_json(f'"{found[2]}"') == len(found[2]) + 2:
        return found[0]
    return found[1] + json.dumps(found[2], ensure_ascii=False)[1:-1]


def _repaired(event: str) -> str | None:
    if len(event) > _LONGEST_REPAIRED or len(re.findall(r'"ph"\s*:', event)) != 1:
        return None
    named = _NAME.sub(_escaped, event, count=1)
    arguments = _ARGUMENTS.search(named)
    at = arguments.start() if arguments else len(named)
    for text in (named, named[:at] + _ANY_VALUE.sub(_escaped, named[at:])):
        if _length_of_json(text) == len(text):
            return text
    return None


class Mender:
    def __init__(self) -> None:
        self._repaired = self._dropped = 0

    def __call__(self, data: bytearray) -> bool:
        """Changes the whole events at the start of `data`, in place."""
        text, at, kept = without_non_finite(bytes(data)).decode("latin-1"), 0, list[str]()
        before = self._repaired + self._dropped
        while True:
            between = _BETWEEN.match(text, at)
            start = between.end() if between else at
            if text.startswith("]", start) or not (end := _EVENT_END.search(text, start)):
                break
            event = text[start : end.end()]
            if length := _length_of_json(event):
                event = event[:length]
            elif repaired := _repaired(event):
                length, event, self._repaired = len(event), repaired, self._repaired + 1
            elif length := _length_of_json(text, start):  # it holds a list of objects
                event = text[start : start + length]
            else:
                length, event, self._dropped = len(event), "{}", self._dropped + 1
            # An event that was split inside a string leaves parts with no comma between them.
            kept += [text[at:start] if not kept or "," in text[at:start] else ",", event]
            at = start + length
        data[:at] = "".join(kept).encode("latin-1")
        return self._repaired + self._dropped > before

    @property
    def warnings(self) -> list[str]:
        found = []
        if self._repaired:
            events = counted(self._repaired, "event")
            found.append(f"an unescaped quote or backslash was repaired in {events}")
        if self._dropped:
            found.append(
                f"the JSON is damaged in {counted(self._dropped, 'place')}, and the events there "
                "are left out"
            )
        return found
