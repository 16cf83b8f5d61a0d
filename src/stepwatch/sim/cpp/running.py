"""Builds a C++ file, runs it, and simulates what it launches."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
from collections.abc import Mapping
from typing import Any, NamedTuple

from stepwatch.errors import BadArgumentError, KernelError, StepwatchError
from stepwatch.sim.cpp.building import build
from stepwatch.sim.cpp.entries import CppKernel
from stepwatch.sim.cpp.serving import Simulate, served
from stepwatch.sim.machine import Machine
from stepwatch.sim.result import Result

_STANDARD_ERROR = 2


class Launches(NamedTuple):
    results: list[Result]
    has_failed: bool  # a test did, or its `main`


def run_file(
    kernel: CppKernel,
    values: Mapping[str, Any],
    machine: Machine,
    blocks: int | None,
    simulate: Simulate,
) -> Launches:
    """What the program prints goes to standard error. A malformed launch throws in it."""
    command, (ours, theirs), results = build(kernel, values), socket.socketpair(), []
    errors: list[StepwatchError] = []
    with ours, theirs:
        environment = os.environ | {"STEPWATCH_SIM_CHANNEL": str(theirs.fileno())}
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR,
            env=environment,
            pass_fds=[theirs.fileno()],
        ) as program:
            theirs.close()
            try:
                for outcome in served(ours, command[0], machine, blocks, simulate):
                    if isinstance(outcome, StepwatchError):
                        errors.append(outcome)
                    else:
                        results.append(outcome)
            except BaseException:
                program.kill()
                raise
    # Otherwise a test has caught it, and has passed or said why not.
    if errors and (not results or program.returncode < 0):
        raise errors[-1 if results else 0]
    if program.returncode < 0:
        raise KernelError(
            f"{kernel.file} crashed outside a launch: {signal.strsignal(-program.returncode)}"
        )
    if not results:
        chosen = f" that match {kernel.selector!r}" if kernel.selector else ""
        raise BadArgumentError(
            f"{kernel.file} has no launches{chosen}: use LAUNCH_KERNEL, or name an entry"
        )
    return Launches(results, program.returncode != 0)
