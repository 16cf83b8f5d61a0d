"""A program run so that it cannot tell: same input, output, descriptors and signals."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Self

from stepwatch.errors import BadArgumentError

# These cannot be caught, are about this process itself, or must stop it with the rest of the job.
_NOT_PASSED_ON = ("KILL", "STOP", "CHLD", "SEGV", "BUS", "FPE", "ILL", "TSTP", "TTIN", "TTOU")

# A signal to our process group (Ctrl-C, say) has reached the program too, and must not be sent
# twice. A signal to us alone must be passed on. They look alike from here, so a witness in the
# group, with signals blocked, says whether it got one as well. If we are killed, it passes that on
# and removes the spool, which stops whatever still writes there.
_WITNESS = """
import os, shutil, signal, sys, time
program = int(sys.stdin.readline() or 0)
for line in sys.stdin:
    time.sleep(0.005)
    print(int(line) in signal.sigpending() and int(signal.sigwait([int(line)])), flush=True)
if program:
    try:
        os.kill(program, signal.SIGKILL)
    except OSError:
        pass
for folder in sys.argv[1:] * 3:
    shutil.rmtree(folder, ignore_errors=True)
"""


def own_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python gives itself where the locale is C."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with suppress(OSError):
            entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            del environment["LC_CTYPE"]
            environment |= dict(e.split("=", 1) for e in entries if e.startswith("LC_CTYPE="))
    return environment


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], *spool: str) -> None:
        self._command, self._environment, self._spool = command, environment, spool
        self._received: list[int] = []

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            kept = {getattr(signal, f"SIG{name}") for name in _NOT_PASSED_ON}
            numbers = sorted(signal.valid_signals() - kept)
            ignore_children = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
            # Where SIGCHLD is ignored no status can be had. The program still inherits that.
            was_ignored = signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN
            if was_ignored:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                undo.callback(ignore_children)
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    undo.callback(signal.signal, number, signal.signal(number, self._receive))
            self._witness = undo.enter_context(_start_witness(numbers, self._spool))
            undo.callback(self._witness.kill)
            try:
                self._process = subprocess.Popen(
                    self._command,
                    env=self._environment,
                    close_fds=False,
                    preexec_fn=ignore_children if was_ignored else None,
                )
            except OSError as error:
                raise BadArgumentError(
                    f"cannot run {self._command[0]}: {error.strerror}"
                ) from error
            self.pid = self._process.pid
            self._tell_witness(self.pid)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._undo.close()

    def _receive(self, number: int, _: FrameType | None) -> None:
        self._received.append(number)

    def _tell_witness(self, number: int) -> None:
        with suppress(OSError):
            print(number, file=self._witness.stdin, flush=True)

    def _reached_the_program(self, number: int) -> bool:
        self._tell_witness(number)
        to_the_group = self._witness.stdout and self._witness.stdout.readline().strip().isdigit()
        with suppress(OSError):
            return bool(to_the_group) and os.getpgid(self.pid) == os.getpgrp()
        return False

    def wait(self, seconds: float) -> int | None:
        """Passes signals on. Returns the exit status, or minus a signal, once there is one."""
        while self._received:
            if not self._reached_the_program(number := self._received.pop(0)):
                self._process.send_signal(number)
        time.sleep(seconds)  # Popen's own timed wait wakes far more often
        return self._process.poll()


def _start_witness(blocked: Sequence[int], spool: Sequence[str]) -> subprocess.Popen[str]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        command, pipe = [sys.executable, "-I", "-S", "-c", _WITNESS, *spool], subprocess.PIPE
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
