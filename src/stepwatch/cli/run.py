"""`stepwatch run`."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from stepwatch.cli.common import Html, PerfJson, Shapes, TraceFile, destinations
from stepwatch.errors import BadArgumentError

_OPTIONS_WITH_A_VALUE = ("--kernels", "--perf-json", "--trace", "--html")


class Kernels(StrEnum):
    SAMPLED = "sampled"
    EXACT = "exact"
    OFF = "off"


def separate(words: list[str]) -> list[str]:
    """Our options, then `--`, then the whole command, so that no parser reads the program's."""
    at = 0
    while (
        at < len(words)
        and words[at].startswith("-")
        and words[at] != "--"
        and words[at][:2] != "-m"
    ):
        at += 2 if words[at] in _OPTIONS_WITH_A_VALUE else 1
    ours, command = words[:at], words[at:]
    if not command or command[0] == "--":
        return words
    if command == ["-m"]:
        raise BadArgumentError("-m needs the name of a module")
    if command[0].startswith("-m") or _is_script(command[0]):
        command = [sys.executable, *command]
    return [*ours, "--", *command]


def _is_script(path: str) -> bool:
    if path.endswith((".py", ".pyw", ".pyz")):
        if not os.path.exists(path):
            raise BadArgumentError(f"cannot run {path}: no such file")
        return True
    return os.path.isdir(path) or (os.path.isfile(path) and not os.access(path, os.X_OK))


def _exit_as(status: int) -> NoReturn:
    if status < 0:
        import resource

        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core is the one to keep
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status if status >= 0 else 128 - status)


def run(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="PROGRAM [ARGS]", help="script.py, -m module, or -- and any command."
        ),
    ],
    kernels: Annotated[
        Kernels,
        typer.Option(help="Record launches within the overhead budget, all of them, or none."),
    ] = Kernels.SAMPLED,
    shapes: Shapes = False,
    perf_json: PerfJson = None,
    trace: TraceFile = None,
    html: Html = None,
) -> None:
    """Measure an unchanged program and its children, and exit as it does."""
    from stepwatch.collect.devices.protocol import Mode, overhead_budget
    from stepwatch.collect.run import supervisor

    overhead_budget()
    outputs = supervisor.Outputs(*destinations(perf_json, trace, html, inputs=map(Path, command)))
    _exit_as(supervisor.run(command, Mode.parse(kernels.value), shapes, outputs))
