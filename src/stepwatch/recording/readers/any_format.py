"""Reads a trace in whichever format its first bytes show."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from stepwatch.files.reading import as_utf8, binary_blocks, joined
from stepwatch.recording.readers import ascend_table, database, nsight, unreadable
from stepwatch.recording.readers.building import Builder
from stepwatch.recording.readers.chrome import read_chrome
from stepwatch.recording.readers.json_array import NotATrace
from stepwatch.recording.readers.rocprof import results, rocpd
from stepwatch.recording.trace import Trace

_TELLING_BYTES = 4096
_JSON = re.compile(rb"\s*[\[{]")
_VARINT = rb"[\x80-\xff]{0,9}[^\x80-\xff]"
# The first plane's length, its id and its name.
_XPLANE = re.compile(rb"(?s)\n%b(\x08%b)?\x12.(/host:|/device:|Task Env)" % (_VARINT, _VARINT))


def _peeked(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """A pipe cannot be read again."""
    first = bytes(joined(blocks, _TELLING_BYTES))
    return first[:_TELLING_BYTES], chain([first], blocks)


def _read_database(blocks: Iterator[bytes], builder: Builder) -> Trace:
    with database.opened(builder.path, blocks) as found:
        if nsight.is_of_nsight(found):
            return nsight.read_nsight(found, builder)
        if rocpd.is_of_rocprof(found):
            return rocpd.read_rocpd(found, builder)
        unreadable.refuse_known_database(builder.path, found.tables)
    raise NotATrace(f"{builder.path} is a database, but not of Nsight Systems or rocprofv3")


def read_trace(path: Path, shapes: bool = False) -> Trace:
    with closing(binary_blocks(path)) as file:
        (start, blocks), builder = _peeked(file), Builder(path, shapes)
        if start.startswith(database.MAGIC):
            return _read_database(blocks, builder)
        if _XPLANE.match(start) or path.name.endswith((".xplane.pb", ".xplane.pb.gz")):
            from stepwatch.recording.readers.xplane import read_xplane  # protobuf is slow to load

            return read_xplane(blocks, builder)
        unreadable.refuse_known(path, start)
        start, blocks = _peeked(as_utf8(blocks))
        if results.JSON_START.match(start):
            return results.read_results(blocks, builder)
        if not _JSON.match(start) and (header := ascend_table.HEADER.search(start)):
            return ascend_table.read_table(blocks, header[1].decode(), builder)
        return read_chrome(path, blocks, shapes)
