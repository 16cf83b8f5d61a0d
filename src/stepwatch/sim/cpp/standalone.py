"""The simulator that a test built by CMake starts: it prints each report, and writes its files."""

from __future__ import annotations

import os
import signal
import socket
import sys
from contextlib import suppress

from stepwatch.errors import StepwatchError
from stepwatch.files.defaults import OUTPUT_FOLDER
from stepwatch.sim.cpp.serving import served
from stepwatch.sim.machine import for_cpp, load_machine
from stepwatch.sim.result import Result
from stepwatch.sim.tile.program import Program
from stepwatch.sim.tile.simulate import simulate


def main(descriptor: int) -> None:
    def report(program: Program, l2: bool) -> Result:
        result = Result(program, simulate(program, machine, l2))
        print(result, flush=True)
        result.write(f"/proc/{os.getppid()}/cwd/{OUTPUT_FOLDER}")  # a test may change its folder
        return result

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        machine = for_cpp(load_machine(os.environ.get("STEPWATCH_MACHINE", "ascend910b")))
    except StepwatchError as error:
        sys.exit(f"stepwatch: {error}")
    with socket.socket(fileno=descriptor) as connection, suppress(ConnectionError):
        for _ in served(connection, f"/proc/{os.getppid()}/exe", machine, None, report):
            pass  # the test gets each error as an exception


if __name__ == "__main__":
    main(int(sys.argv[1]))
