"""Finds this user's measured programs, and fetches their recordings so far."""

from __future__ import annotations

import os
import re
import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stepwatch.analysis.summarise import summarise
from stepwatch.analysis.summary import Summary
from stepwatch.collect.publishing import MOST_RECORDINGS, peer_of, prefix
from stepwatch.errors import BadArgumentError, StepwatchError
from stepwatch.recording.file import read_recording

_PATIENCE_SECONDS = 8


class HasEndedError(StepwatchError):
    """The program no longer answers."""


def measured_processes() -> list[int]:
    with suppress(OSError):
        sockets = Path("/proc/net/unix").read_text(errors="replace")
        return sorted(set(map(int, re.findall(rf" @{prefix()}(\d+)$", sockets, re.M))))
    return []


def command_of(pid: int) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")).strip()
    return ""


def publisher_of(pid: int) -> int:
    """That process, or the `run` above it."""
    measured, at = measured_processes(), pid
    with suppress(OSError, ValueError):
        while at and at not in measured:
            at = int(Path(f"/proc/{at}/stat").read_bytes().rpartition(b")")[2].split()[1])
    if at not in measured:
        raise BadArgumentError(
            f"process {pid} is not being measured: `stepwatch top` lists those that are"
        )
    return at


def _descriptors(pid: int) -> list[int]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_SECONDS)
        try:
            connection.connect(f"\0{prefix()}{pid}")
            if peer_of(connection)[1] != os.geteuid():
                raise StepwatchError(f"another user's process answers for process {pid}")
            message, files, _, _ = socket.recv_fds(connection, 1, MOST_RECORDINGS)
        except (TimeoutError, BlockingIOError):
            raise StepwatchError(
                f"process {pid} does not answer: it is stopped, or a thread keeps the GIL"
            ) from None
        except OSError:
            message, files = b"", []
    if not message:
        raise HasEndedError(f"process {pid} has ended")
    return files


def summaries_of(pid: int, with_findings: bool = True) -> list[Summary]:
    """A job's ranks, or else the process with the longest run. None before the first step."""
    files, found = _descriptors(pid), []
    try:
        for descriptor in files:
            run = replace(read_recording(Path(f"/proc/self/fd/{descriptor}")), warnings=[])
            found += [replace(each, file="") for each in summarise(run, with_findings)[:1]]
    finally:
        for descriptor in files:
            os.close(descriptor)
    if len(found) > 1 and len({each.rank for each in found} - {None}) == len(found):
        return sorted((each.without_evidence() for each in found), key=lambda each: each.rank or 0)
    return sorted(found, key=lambda each: -each.wall_ns)[:1]
