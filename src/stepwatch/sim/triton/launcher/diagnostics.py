"""Holds back what Triton's compiler prints: when it fails, that is the whole of its IR or PTX."""

from __future__ import annotations

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import IO

from stepwatch.errors import KernelError

_STDERR = 2
_FIRST_ERROR = re.compile(r"(?:: error|; error +|; fatal +|^ptxas \w+ +): (.+)", re.MULTILINE)


class CompilerError(KernelError):
    def __init__(self, kernel: str, reason: str) -> None:
        super().__init__(kernel, reason)
        self.kernel, self.reason = kernel, reason

    def __str__(self) -> str:
        return f"Triton does not compile {self.kernel} ({self.reason})"


@contextmanager
def _stderr_to(file: IO[bytes]) -> Iterator[None]:
    """MLIR writes to the descriptor, and not to `sys.stderr`."""
    try:
        kept = os.dup(_STDERR)
    except OSError:  # it is closed
        yield
        return
    os.dup2(file.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)


def _reason(error: Exception, printed: str) -> str:
    """A pass's own error says only that a pass failed, and ptxas's ends with a command."""
    if found := _FIRST_ERROR.search(f"{printed}\n{error}"):
        return found[1].strip()
    return (str(error).strip(" \n^").splitlines() or [type(error).__name__])[-1].strip()


@contextmanager
def quietly(kernel: str) -> Iterator[None]:
    """After a success it is all passed on, since a dump may have been asked for."""
    with tempfile.TemporaryFile() as file:
        try:
            with _stderr_to(file), redirect_stdout(io.StringIO()) as stdout:
                yield
        except Exception as error:  # the compiler's are of many kinds
            file.seek(0)
            reason = _reason(error, file.read().decode(errors="replace"))
            raise CompilerError(kernel, reason) from error
        file.seek(0)
        print(stdout.getvalue(), end="")
        print(file.read().decode(errors="replace"), end="", file=sys.stderr)
