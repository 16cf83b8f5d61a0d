"""Hands recordings of a running program to `stepwatch top`, without ever waiting for it.

The socket is in Linux's abstract namespace and the recordings are in memory, so a kill leaves
nothing behind. A reader gets their descriptors in one message, so it cannot hold us up.
"""

from __future__ import annotations

import os
import socket
import struct
import sys
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from stepwatch.collect.saving import SaveTimer
from stepwatch.log import debug

MOST_RECORDINGS = 200  # one message takes 253 descriptors
_MOST_READERS, _FRESH_SECONDS = 32, 1


def prefix() -> str:
    return f"stepwatch-{os.geteuid()}-"


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Its process and its user."""
    pid, user, _ = struct.unpack(
        "3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return pid, user


class Publisher:
    def __init__(self, recordings: Callable[[], Iterable[bytes]], share: float) -> None:
        """Making them may take that `share` of the time. A process has one publisher at most."""
        self._recordings, self._timer = recordings, SaveTimer(share, 0, _FRESH_SECONDS)
        self._socket: socket.socket | None = None
        self._files: list[int] = []
        if sys.platform == "linux":
            with suppress(OSError):
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.setblocking(False)
                try:
                    self._socket.bind(f"\0{prefix()}{os.getpid()}")
                    self._socket.listen(_MOST_READERS)
                    _open.add(self)
                except OSError:
                    self.close()

    def take_turn(self) -> None:
        for _ in range(_MOST_READERS if self._socket else 0):
            assert self._socket
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                if peer_of(connection)[1] == os.geteuid():
                    connection.setblocking(False)
                    flags = socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT
                    files = array("i", self._latest())
                    connection.sendmsg(
                        [b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, files)], flags
                    )

    def _latest(self) -> list[int]:
        if self._timer.is_due():
            with self._timer.saving():
                self._write_files()
        return self._files

    def _write_files(self) -> None:
        self._drop_files()
        try:
            for data in islice(self._recordings(), MOST_RECORDINGS):
                self._files.append(os.memfd_create("stepwatch"))
                with open(self._files[-1], "wb", closefd=False) as file:
                    file.write(data)
        except Exception:
            debug("no recording for `stepwatch top`", exc_info=True)

    def _drop_files(self) -> None:
        while self._files:
            os.close(self._files.pop())

    def close(self) -> None:
        _open.discard(self)
        self._drop_files()
        if self._socket:
            self._socket.close()
            self._socket = None


_open: set[Publisher] = set()


def _close_all() -> None:
    for each in list(_open):
        each.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)
