"""A recording on disk: frames are only ever added, so a kill costs the last one at most."""

from __future__ import annotations

import json
import os
import platform
import struct
import time
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import LARGEST_DOCUMENT, cause_of, within_memory
from stepwatch.files.formats import FORMAT, check_format
from stepwatch.files.reading import blocks_of, read_bytes
from stepwatch.files.writing import is_rewritten_whole, write_whole
from stepwatch.recording import stored
from stepwatch.recording.measurement import Measurement
from stepwatch.recording.run import Run, rank_number
from stepwatch.recording.steps import StepLog
from stepwatch.recording.window import Capture
from stepwatch.version import __version__

SUFFIX = ".stepwatch"
_MAGIC = b"\x89stepwatch\r\n\x1a\n"  # as in PNG, a transfer that rewrites text spoils it
_FRAME = struct.Struct("<cII")  # its kind, its length and its CRC. A CRC of these follows
_FRAME_BYTES = _FRAME.size + 4
_HEADER, _STATE, _MARKS, _WINDOW, _LABELLED, _HOST = b"H", b"S", b"M", b"W", b"L", b"P"
_REWRITE_AFTER_BYTES = 8 << 20
_CUT = "the recording is cut short, so it is read up to its last whole save"
_UNFINISHED = "the recording has no end: its program was killed, or is still running"


def _plain(value: Any) -> Any:
    """Users' names and counts may be NumPy's."""
    return "".join(value) if isinstance(value, str) else value.item()


def _frame(kind: bytes, content: msgspec.Struct) -> bytes:
    """Python's own JSON, since a name may hold half of a surrogate pair."""
    data = zlib.compress(json.dumps(msgspec.to_builtins(content, enc_hook=_plain)).encode(), 1)
    head = _FRAME.pack(kind, len(data), zlib.crc32(data))
    return head + zlib.crc32(head).to_bytes(4, "little") + data


class RecordingWriter:
    """Adds what is new at each save. The last, and a file that has doubled, is written afresh."""

    def __init__(self, path: Path, pid: int, rank: str | None) -> None:
        self.path, self._pid, self._rank = path, pid, rank
        self._size = self._fresh_size = 0
        self._last_mark = (0, 0)
        self._windows: dict[tuple[bytes, int], tuple[int, int, int]] = {}

    def save(self, measurement: Measurement, unit: str) -> None:
        is_fresh = measurement.ended or is_rewritten_whole(self.path) or not self._can_add()
        if is_fresh:
            self._last_mark, self._windows = (0, 0), {}
        frames = self._news(measurement)
        size, self._size = self._size, 0  # after a failure, the next save starts afresh
        if is_fresh:
            frames = [_MAGIC, *self._opening(measurement, unit), *frames]
            write_whole(self.path, frames)
            self._size = self._fresh_size = sum(map(len, frames))
        else:
            with self.path.open("ab") as file:
                file.writelines(frames)
            self._size = size + sum(map(len, frames))

    def whole(self, measurement: Measurement, unit: str) -> bytes:
        """What a first save would write."""
        return b"".join([_MAGIC, *self._opening(measurement, unit), *self._news(measurement)])

    def _news(self, measurement: Measurement) -> list[bytes]:
        return [_frame(_STATE, stored.state_of(measurement)), *self._detail(measurement)]

    def _can_add(self) -> bool:
        is_ours = self._size and self.path.is_file() and self.path.stat().st_size == self._size
        return bool(is_ours) and self._size < max(_REWRITE_AFTER_BYTES, 2 * self._fresh_size)

    def _opening(self, measurement: Measurement, unit: str) -> list[bytes]:
        """With a state of no steps, so that the file opens wherever it is cut."""
        versions = {"stepwatch": __version__, "python": platform.python_version()}
        versions |= {"system": f"{platform.system()} {platform.release()}"}
        clocks = time.perf_counter_ns(), time.time_ns()
        header = stored.Header(
            FORMAT, platform.node(), self._pid, self._rank, unit, versions, *clocks
        )
        log = StepLog(measurement.steps.rows[0].time)
        nothing = Measurement(log, log.rows[0], 0, [], measurement.device)
        return [_frame(_HEADER, header), _frame(_STATE, stored.state_of(nothing))]

    def _detail(self, measurement: Measurement) -> Iterator[bytes]:
        log, (when, steps) = measurement.steps, self._last_mark
        first = bisect_right(log.ends.steps, steps)
        if (log.ends.times[first - 1], log.ends.steps[first - 1]) != (when, steps):
            first = 0  # steps that were found in the kernels may have been found anew
        marks = log.ends.rows(slice(first, None))
        self._last_mark = log.ends.last
        yield _frame(_MARKS, stored.stored_marks(marks))
        for source, work in enumerate(measurement.work):
            for kind, window in ((_WINDOW, work.sampler.sample()), (_LABELLED, work.labelled)):
                if window and self._windows.get((kind, source)) != _identity(window):
                    self._windows[kind, source] = _identity(window)
                    yield _frame(kind, stored.stored_window(source, window))
        if measurement.host:
            yield _frame(_HOST, stored.stored_host(measurement.host))


def recording_of(measurement: Measurement, unit: str, pid: int, rank: str | None) -> bytes:
    return RecordingWriter(Path(), pid, rank).whole(measurement, unit)


def _identity(window: Capture) -> tuple[int, int, int]:
    return window.window, window.until, zlib.crc32(window.marks.tobytes())


def is_recording(path: Path) -> bool:
    if not os.path.isfile(path):  # a look at a pipe would take its start away
        return False
    with closing(blocks_of(path)) as blocks:
        start = next(blocks, b"")[: len(_MAGIC)]
    return (
        b"stepwatch\r" in start
        or b"\x89stepwatch" in start
        or (bool(start) and _MAGIC.startswith(start))
    )


def _frames(data: bytearray, path: Path) -> tuple[list[tuple[bytes, memoryview]], bool]:
    """Each whole frame, and whether the file ends inside another. A crash leaves zeros there."""
    view, at, frames = memoryview(data), len(_MAGIC), []
    written = len(data.rstrip(b"\0"))
    while at + _FRAME_BYTES <= len(data):
        head, begins = view[at : at + _FRAME.size], at + _FRAME_BYTES
        kind, size, crc = _FRAME.unpack(head)
        is_sound = zlib.crc32(head) == int.from_bytes(view[at + _FRAME.size : begins], "little")
        ends = begins + size if is_sound else begins
        if not is_sound or ends > len(data) or zlib.crc32(view[begins:ends]) != crc:
            if ends > written:
                break
            raise BadFileError(f"{path} is damaged: the frame at byte {at:,} fails its checksum")
        frames.append((kind, view[begins:ends]))
        at = ends
    return frames, at < len(data)


def _document(data: memoryview) -> Any:
    inflater = zlib.decompressobj()
    text = inflater.decompress(data, LARGEST_DOCUMENT)
    if not inflater.eof:
        raise ValueError(f"a frame is over the limit of {LARGEST_DOCUMENT >> 20} MiB")
    return json.loads(text)


def read_recording(path: Path) -> Run:
    data = read_bytes(path, LARGEST_DOCUMENT)
    if len(data) > LARGEST_DOCUMENT:
        raise BadFileError(f"{path} is over the limit of {LARGEST_DOCUMENT >> 20} MiB")
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise BadFileError(f"{path} is damaged: it was saved or sent as text, which it is not")
    frames, is_cut = _frames(data, path)
    try:
        with within_memory(path):
            return _run_of(frames, is_cut, path)
    except (ValueError, LookupError, RecursionError, zlib.error, msgspec.ValidationError) as error:
        raise BadFileError(f"{path} is not a sound recording: {cause_of(error)}") from None


def _run_of(frames: list[tuple[bytes, memoryview]], is_cut: bool, path: Path) -> Run:
    def parsed(kind: type[Any], data: memoryview) -> Any:
        return msgspec.convert(_document(data), kind, str_keys=True)

    if frames:
        first = _document(frames[0][1])
        check_format(first.get("format") if isinstance(first, dict) else None, path)
    if not (states := [data for kind, data in frames if kind == _STATE]):
        raise BadFileError(f"{path} is cut short before its first save")
    header: stored.Header = parsed(stored.Header, frames[0][1])
    marks = [parsed(stored.Marks, data) for kind, data in frames if kind == _MARKS]

    def latest(wanted: bytes) -> dict[int, stored.Window]:
        windows = (parsed(stored.Window, data) for kind, data in frames if kind == wanted)
        return {each.source: each for each in windows}

    state = parsed(stored.State, states[-1])
    measurement = stored.measurement_of(state, marks, latest(_WINDOW), latest(_LABELLED))
    if hosts := [data for kind, data in frames if kind == _HOST]:
        measurement.host = stored.host_of(parsed(stored.Host, hosts[-1]))
    rank = rank_number(header.rank)
    warnings = [_CUT] if is_cut else [] if measurement.ended else [_UNFINISHED]
    return Run(
        measurement, str(path), rank, header.unit, warnings, header.unix_ns - header.clock_ns
    )
