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

from stepwatch.cli.common import Html, PerfJson, Save, Shapes, TraceFile, destinations
from stepwatch.errors import BadArgumentError

_OPTIONS_WITH_A_VALUE = (
    *("--kernels", "--perf-json", "--save", "--step", "--trace", "--html"),
    *("--metrics", "--hang-after"),
)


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
        command = [_python(), *command]
    return [*ours, "--", *command]


def _is_script(path: str) -> bool:
    if path.endswith((".py", ".pyw", ".pyz")):
        if not os.path.exists(path):
            raise BadArgumentError(f"cannot run {path}: no such file")
        return True
    if not os.path.isfile(path) or os.access(path, os.X_OK):
        return os.path.isdir(path)
    with open(path, "rb") as file:
        line = file.readline(200)
    is_python = (
        b"python" in line if line.startswith(b"#!") else not (Path(path).suffix or b"\0" in line)
    )
    if not is_python:
        raise BadArgumentError(
            f"cannot run {path}: it is neither executable nor Python. Use chmod +x, or name its "
            "interpreter, as in `stepwatch run -- sh FILE`"
        )
    return True


def _python() -> str:
    """That of the active environment, which need not be the one that stepwatch is installed in."""
    for prefix in filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))):
        if os.access(python := os.path.join(prefix, "bin", "python"), os.X_OK):
            return python
    return sys.executable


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
    save: Save = None,
    step: Annotated[
        str | None, typer.Option(metavar="RANGE", help="The NVTX range that is one step.")
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve Prometheus metrics, by default on loopback."
        ),
    ] = None,
    hang_after: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Print every thread's stack when no step has ended for so long. By default it "
            "follows the loop's pace.",
        ),
    ] = None,
) -> None:
    """Measure an unchanged program and its children, and exit as it does."""
    from stepwatch.collect.devices.protocol import Mode, overhead_budget
    from stepwatch.collect.hangs import checked_patience
    from stepwatch.collect.run import spool, supervisor

    overhead_budget()
    if step is not None and not step.strip():
        raise BadArgumentError("--step needs the name of an NVTX range")
    outputs = supervisor.Outputs(*destinations(perf_json, trace, html, map(Path, command), save))
    patience = checked_patience(hang_after, "--hang-after")
    options = spool.Options(Mode.parse(kernels.value), shapes, step, patience)
    _exit_as(supervisor.run(command, options, outputs, metrics))
