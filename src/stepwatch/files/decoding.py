"""Parsing within limits, and saying where a document is wrong. docs/files.md lists the limits."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec

from stepwatch.errors import BadFileError

T = TypeVar("T")
LARGEST_DOCUMENT = 256 << 20
BYTE_PLACE = re.compile(r" \(byte (\d+)\)")  # how msgspec says where JSON is malformed
_LONGEST_NAME = 1 << 20
_MOST_VALUES, _MOST_KEYS_AND_LISTS = 15_000_000, 5_000_000
_DEEPEST = 100
_KEYS_SEARCHED = 1_000
_IN_A_TABLE = re.compile(r"`\$((?:\.\w+)+)\[\.\.\.\]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 80, 2


def brief(value: object) -> str:
    """A value from a file, short enough for a message."""
    return _BRIEF.repr(value)


def cause_of(error: Exception) -> str:
    """A parser's error in words about the file, where Python's are about Python."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if "integer string conversion" in str(error):
        return "a number has thousands of digits"
    if isinstance(error, json.JSONDecodeError):
        return f"line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}"
    return str(error).replace("`$.", "`")


class Size(NamedTuple):
    """Parsed JSON takes up to thirty times the memory of its text."""

    values: int
    keys_and_lists: int

    @property
    def is_within_limits(self) -> bool:
        return self.values <= _MOST_VALUES and self.keys_and_lists <= _MOST_KEYS_AND_LISTS

    def check(self, where: object) -> None:
        if not self.is_within_limits:
            raise BadFileError(
                f"{where} is over the limit of {_MOST_VALUES:,} values, or of "
                f"{_MOST_KEYS_AND_LISTS:,} keys and lists"
            )


def size_of(text: str, exactly: bool = True) -> Size:
    """It is quicker, and never too low, to count the marks inside strings as well."""
    if exactly:  # a text with more strings than this is over the limits anyway
        text = _STRING.sub("", text, _MOST_VALUES + _MOST_KEYS_AND_LISTS)
    return Size(text.count(","), sum(map(text.count, ":[{")))


def check_size(text: str, where: object) -> None:
    if not size_of(text, exactly=False).is_within_limits:
        size_of(text).check(where)


def check_shape(document: object, where: object) -> None:
    """Its depth, and the length of its strings."""
    level: list[Any] = [document]
    for _ in range(_DEEPEST + 1):
        check_name(max((each for each in level if type(each) is str), key=len, default=""), where)
        lists: list[Any] = [each for each in level if type(each) is list]
        lists += [part for each in level if type(each) is dict for part in (each, each.values())]
        if not (level := [item for each in lists for item in each if type(item) is not float]):
            return
    raise BadFileError(f"{where} is nested over the limit of {_DEEPEST} levels")


def check_name(name: str, where: object) -> None:
    if len(name) > _LONGEST_NAME:
        raise BadFileError(f"{where}: the text {brief(name)} is over the limit of 1 MiB")


@contextmanager
def within_memory(where: object) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise BadFileError(
            f"{where} is too large for the memory that this process may use"
        ) from None


def converted(document: Any, kind: type[T], where: object, strict: bool = True) -> T:
    """Unless it is `strict`, a number may be written as text."""
    try:
        return msgspec.convert(document, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise BadFileError(f"{where}: {_with_its_key(error, document, kind, strict)}") from None
    except UnicodeError:
        raise BadFileError(f"{where}: a key is not valid Unicode") from None


def _with_its_key(error: Exception, document: dict[str, Any], kind: type, strict: bool) -> str:
    """msgspec names no key of a table, so each is tried by itself."""
    words, table = cause_of(error), document
    if not (found := _IN_A_TABLE.search(str(error))):
        return words
    for field in found[1].split(".")[1:]:
        table = table[field]
    entries = dict(table)
    try:
        for key in list(entries)[:_KEYS_SEARCHED]:
            table.clear()
            table[key] = entries[key]
            try:
                msgspec.convert(document, kind, strict=strict)
            except msgspec.ValidationError as alone:
                if str(alone) == str(error):
                    return words.replace("[...]", f"[{brief(key)}]", 1)
    finally:
        table.clear()
        table.update(entries)
    return words
