"""A profiler's SQLite file, opened so that nothing in it or beside it changes."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stepwatch.errors import BadFileError
from stepwatch.files.reading import joined_whole
from stepwatch.recording.readers.building import numbering, numbers
from stepwatch.recording.timeline import Column

MAGIC = b"SQLite format 3\0"
NO_VALUE = -(2**62)  # for a time that is NULL
_ROWS_AT_ONCE, _LARGEST_IN_MEMORY, _LONGEST_VALUE = 10_000, 1 << 30, 64 << 20
# A view can run for ever. Real files need under one of SQLite's instructions for each byte.
_INSTRUCTIONS_A_BYTE, _INSTRUCTIONS_A_CHECK = 20, 1_000_000


class Database:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        names = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        self.tables: set[str] = {name for (name,) in names}

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def _terms(self, table: str, wanted: Mapping[str, int | str]) -> list[str]:
        """`wanted` has the value of each column where it is NULL or absent, which sets its type.

        Versions name some columns differently: of `a|b`, the first that there is counts.
        """
        present, terms = self.columns(table), []
        for choices, default in wanted.items():
            name = next((each for each in choices.split("|") if each in present), None)
            if name is None and default == NO_VALUE and present:
                raise BadFileError(f"{self._path}: the table {table} has no column {choices}")
            kind = "TEXT" if isinstance(default, str) else "INTEGER"
            terms.append(
                f'ifnull(CAST("{name}" AS {kind}), {default!r})' if name else repr(default)
            )
        return terms

    def _select(self, table: str, terms: list[str], where: str) -> Iterator[list[tuple[Any, ...]]]:
        if table in self.tables:
            query = f"SELECT {', '.join(terms)} FROM {table} WHERE {where}"
            cursor = self._connection.execute(query)
            while lot := cursor.fetchmany(_ROWS_AT_ONCE):
                yield lot

    def lots(
        self, table: str, wanted: Mapping[str, int | str], where: str = "1"
    ) -> Iterator[list[tuple[Any, ...]]]:
        return self._select(table, self._terms(table, wanted), where)

    def folded(
        self, table: str, repeating: Mapping[str, int | str], own: Mapping[str, int]
    ) -> Iterator[tuple[list[Any], Column]]:
        """The distinct rows of `repeating`. Then a row for which of them, and for each of `own`.

        Python's cost is in each value that it fetches, so the repeating ones come as one.
        """
        key = f"json_array({', '.join(self._terms(table, repeating))})"
        for lot in self._select(table, [key, *self._terms(table, own)], "1"):
            keys, *columns = zip(*lot, strict=True)
            which = numbers(seen := numbering(), keys, len(keys))
            yield msgspec.json.decode(f"[{','.join(seen)}]"), np.array([which, *columns], np.int64)

    def rows(self, table: str, wanted: Mapping[str, int | str], where: str = "1") -> list[Any]:
        return [*chain.from_iterable(self.lots(table, wanted, where))]

    def integers(self, table: str, wanted: Mapping[str, int]) -> Iterator[Column]:
        """Each lot has a row for each wanted column."""
        for lot in self.lots(table, wanted):
            values = np.fromiter(chain.from_iterable(lot), np.int64, len(lot) * len(wanted))
            yield values.reshape(len(lot), -1).T


def _connect(path: Path, blocks: Iterator[bytes]) -> tuple[sqlite3.Connection, int]:
    """Also its size. One that is gzipped, or comes from a pipe, is held in memory."""
    if os.path.isfile(path):
        with path.open("rb") as file:
            is_plain = file.read(len(MAGIC)) == MAGIC
        if is_plain:
            # Without `immutable`, a database in WAL mode gets two files beside it.
            log = Path(f"{path.resolve()}-wal")
            logged = log.stat().st_size if log.is_file() else 0
            address = f"{path.resolve().as_uri()}?mode=ro&immutable={int(not logged)}"
            return sqlite3.connect(address, uri=True), path.stat().st_size + logged
    data, connection = joined_whole(blocks, _LARGEST_IN_MEMORY, path), sqlite3.connect(":memory:")
    data[18:20] = b"\1\1"  # the header's mark for WAL mode, which memory cannot have
    connection.deserialize(data)
    return connection, len(data)


@contextmanager
def opened(path: Path, blocks: Iterator[bytes]) -> Iterator[Database]:
    checks_left = 10

    def is_spent() -> bool:
        nonlocal checks_left
        checks_left -= 1
        return checks_left < 0

    try:
        connection, size = _connect(path, blocks)
        checks_left += size * _INSTRUCTIONS_A_BYTE // _INSTRUCTIONS_A_CHECK
        with closing(connection):
            connection.text_factory = methodcaller("decode", "utf-8", "replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
            connection.set_progress_handler(is_spent, _INSTRUCTIONS_A_CHECK)
            connection.execute("PRAGMA query_only = 1")
            yield Database(connection, path)
    except (sqlite3.Error, UnicodeError) as error:
        cause = "a query takes far more work than its size explains" if checks_left < 0 else error
        hint = ": was it copied whole?" if "malformed" in str(error) else ""
        raise BadFileError(f"{path} cannot be read as a database: {cause}{hint}") from None
