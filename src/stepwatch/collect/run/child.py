"""A program run so that it cannot tell: same input, output, descriptors and signals."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Self

from stepwatch.errors import BadArgumentError

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")

# A signal to our process group (Ctrl-C, say) has reached the program too, and must not be sent
# twice. A signal to us alone must be passed on. They look alike from here, so a witness in the
# group, with signals blocked, says whether it got one as well. If we are killed, it passes that on.
_WITNESS = """
import os, signal, sys, time
program = int(sys.stdin.readline() or 0)
for line in sys.stdin:
    time.sleep(0.005)
    print(int(line) in signal.sigpending() and int(signal.sigwait([int(line)])), flush=True)
if program:
    os.kill(program, signal.SIGKILL)
"""


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, environment
        self._received: list[int] = []

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            numbers = [getattr(signal, name) for name in _PASSED_ON]
            for number in numbers:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, it stays so
                    undo.callback(signal.signal, number, signal.signal(number, self._receive))
            self._witness = undo.enter_context(_start_witness(numbers))
            undo.callback(self._witness.kill)
            try:
                self._process = subprocess.Popen(
                    self._command, env=self._environment, close_fds=False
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


def _start_witness(blocked: Sequence[int]) -> subprocess.Popen[str]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        command, pipe = [sys.executable, "-I", "-S", "-c", _WITNESS], subprocess.PIPE
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
