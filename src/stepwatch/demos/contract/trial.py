"""Runs the checks on one device in a process of its own, which a driver may crash or hang."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from stepwatch.collect.devices import registry
from stepwatch.demos import life
from stepwatch.demos.contract.checks import CHECKS, BrokenContractError, Check
from stepwatch.errors import DeviceUnavailableError

_TIMEOUT_SECONDS = 120
_GPU_SIZE, _CPU_SIZE = 1024, 128


class Outcome(NamedTuple):
    check: str
    failure: str | None


def _title(check: Check) -> str:
    return check.__name__.replace("_", " ")


def outcomes(backend: str, position: int) -> list[Outcome]:
    """Those of the checks that were reached. Raises if the device has no Life to run them with."""
    with tempfile.TemporaryDirectory(prefix="stepwatch-") as folder:
        log = Path(folder) / "outcomes"
        log.touch()
        command = [sys.executable, "-P", "-m", __name__, backend, str(position), str(log)]
        try:
            ended = subprocess.run(
                command, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS
            )
            last_words = "".join(ended.stderr.strip().splitlines()[-1:])
            fate = f"the process ended with status {ended.returncode}: {last_words}".rstrip(": ")
        except subprocess.TimeoutExpired:
            fate = f"no answer in {_TIMEOUT_SECONDS} s"
        failures = [json.loads(line) for line in log.read_text().splitlines()]
    if failures and isinstance(failures[0], dict):
        raise DeviceUnavailableError(failures[0]["unchecked"])
    return list(map(Outcome, map(_title, CHECKS), [*failures, fate]))


def _main(backend: str, position: str, log: str) -> None:
    device = registry.discover(backend)[int(position)]
    with open(log, "w", buffering=1) as lines:
        if backend not in registry.BUILT_IN and not hasattr(registry.backend(backend), "Board"):
            print(json.dumps({"unchecked": "its package has no Board to run"}), file=lines)
            return
        for check in CHECKS:
            failure = None
            try:
                check(device, life.new_board(device, _GPU_SIZE if device.is_gpu else _CPU_SIZE))
            except BrokenContractError as error:
                failure = str(error)
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
            print(json.dumps(failure), file=lines)


if __name__ == "__main__":
    _main(*sys.argv[1:])
