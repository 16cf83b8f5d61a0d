"""Runs two commands in turn until their ratio is clear."""

from __future__ import annotations

import os
import random
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import log
from pathlib import Path
from statistics import median

from stepwatch.errors import BadArgumentError
from stepwatch.gate.comparison import Compared, Difference, Outcome, Side, differences
from stepwatch.gate.noise.paired import FEWEST_PAIRS, is_a_look, ratio_interval

PLACEHOLDER = "{perf}"
_SAME = 0.01
_SHOWN_BYTES = 1_500


class _OutOfTime(Exception):
    pass


def _seconds_of(command: str, deadline: float) -> float:
    """A timer ends it, since waiting with a time-out polls, which would blur its time."""
    with tempfile.TemporaryFile() as log_file:
        began = time.perf_counter()
        child = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
            env={k: v for k, v in os.environ.items() if k != "GITHUB_STEP_SUMMARY"},
        )

        def end() -> None:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else child.kill()

        timer = threading.Timer(min(deadline - began, threading.TIMEOUT_MAX), end)
        timer.start()
        try:
            status, ended = child.wait(), time.perf_counter()
        finally:
            timer.cancel()
            if child.returncode is None:
                end()
                child.wait()
        if ended >= deadline:
            raise _OutOfTime
        if status:
            log_file.seek(max(0, log_file.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            said = log_file.read().decode(errors="replace").strip()
            raise BadArgumentError(f"{command!r} exited with status {status}{said and ': '}{said}")
    return ended - began


def _outcome(low: float, high: float) -> Outcome:
    if low > 1 - _SAME and high < 1 + _SAME:
        return "same"
    return "slower" if low > 1 else "faster" if high < 1 else "inconclusive"


def interleave(commands: tuple[str, str], seconds: float, read: Callable[[Path], Side]) -> Compared:
    """If they hold PLACEHOLDER, it is where they write a perf record, and steps are compared."""
    by_steps, *others = {PLACEHOLDER in command for command in commands}
    if others:
        raise BadArgumentError(f"{PLACEHOLDER} must be in both commands, or in neither")
    deadline, dice = time.perf_counter() + seconds, random.Random()
    runs: tuple[list[tuple[float, Side | None]], ...] = ([], [])

    def run(command: str) -> tuple[float, Side | None]:
        with tempfile.TemporaryDirectory(prefix="stepwatch-") as folder:
            path = Path(folder) / "perf.json"
            took = _seconds_of(command.replace(PLACEHOLDER, shlex.quote(str(path))), deadline)
            if not by_steps:
                return 1e6 * took, None
            if not (written := sorted(Path(folder).glob("perf*.json"))):
                raise BadArgumentError(f"{command!r} wrote no perf record to {PLACEHOLDER}")
            slowest = max(map(read, written), key=lambda side: side.step_us)
            return slowest.step_us, slowest

    logs, found = list[float](), None
    with suppress(_OutOfTime):
        for command in commands:  # the first runs fill caches
            run(command)
        while not found or _outcome(*found[1:]) == "inconclusive":
            for side in dice.sample((0, 1), 2):
                runs[side].append(run(commands[side]))
            logs.append(log(runs[1][-1][0] / runs[0][-1][0]))
            found = ratio_interval(logs, is_last=False) if is_a_look(len(logs)) else None
    if len(logs) < FEWEST_PAIRS:
        warning = f"only {len(logs)} pairs of runs fitted in {seconds:g} s: raise --seconds"
        return Compared("inconclusive", None, None, commands, None, [], "", [warning], len(logs))
    if not found or _outcome(*found[1:]) == "inconclusive":
        found = ratio_interval(logs, is_last=True)
    (ratio, low, high), (base_us, new_us) = found, (median(us for us, _ in own) for own in runs)
    base, new = (sorted(own, key=lambda each: each[0])[len(own) // 2][1] for own in runs)
    name = "a step" if by_steps else "the whole command"
    return Compared(
        _outcome(low, high),
        ratio,
        (low, high),
        commands,
        Difference("step", name, base_us, new_us, base_us * (high - low) / 2),
        differences(base, new) if base and new else [],
        f"{len(logs):,} pairs of runs in random order, after one to warm up"
        + ("; the parts are of each side's median run, with assumed noise" if by_steps else ""),
        [],
        len(logs),
    )
