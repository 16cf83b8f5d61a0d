"""Reads what runtime/recorder.cpp wrote of one run of a kernel."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column
from stepwatch.sim.cpp.rewriting import is_a_librarys
from stepwatch.sim.tile.language.recording import shown_path
from stepwatch.sim.tile.program import MOST_INSTRUCTIONS

FIRST_SLOT, SLOT_BYTES = 1 << 44, 1 << 37  # as in runtime.hpp


class Call(NamedTuple):
    """A distinct instruction, as include/stepwatch/issue.hpp describes it."""

    op: str
    words: tuple[int, ...]
    source: str


@dataclass
class Recorded:
    calls: list[Call] = field(default_factory=list)
    call: Column = field(default_factory=lambda: np.zeros(0, np.int64))  # for each row
    base: Column = field(default_factory=lambda: np.zeros(0, np.int64))
    ends: list[int] = field(default_factory=list)  # of each unit's rows
    asked_subblock: list[bool] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)  # by slot
    nulls: list[str] = field(default_factory=list)  # the parameters that were
    touched: dict[int, list[str]] = field(
        default_factory=dict
    )  # by slot, scalar code's first stack
    inner_grid: int | None = None  # of a <<<...>>> in the launched function
    failure: tuple[str, list[str]] | None = ("the kernel ended the process, or was killed", [])

    def is_like(self, other: Recorded) -> bool:
        """Apart from where its tensors are."""
        is_alike = (self.calls, self.ends, self.failure) == (other.calls, other.ends, other.failure)
        return is_alike and np.array_equal(self.call, other.call)


def _failure(kind: str, fields: list[str]) -> tuple[str, list[str]]:
    if kind == "crash":
        return f"the kernel crashed here: {signal.strsignal(int(fields[0]))}", fields[1:]
    if kind == "endless":
        return "the kernel seems endless: it has run here for seconds and issued nothing", fields[
            1:
        ]
    if kind == "too long":
        return (
            f"{shown_path(fields[0])}: a launch has at most {MOST_INSTRUCTIONS:,} "
            "instructions. Is this loop endless?",
            [],
        )
    return " ".join(fields), []


def read_recorded(stem: Path) -> Recorded:
    found, facts = Recorded(), stem.with_suffix(".facts")
    for line in os.fsdecode(facts.read_bytes() if facts.exists() else b"").split("\n")[:-1]:
        kind, *fields = line.split("\t")
        if kind == "form":
            words, source = tuple(map(int, fields[1].split())), shown_path("\t".join(fields[2:]))
            found.calls.append(Call(fields[0], words, source))
        elif kind == "unit":
            found.ends.append(int(fields[0]))
            found.asked_subblock.append(fields[1] == "1")
        elif kind in ("tensor", "null"):
            (found.tensors if kind == "tensor" else found.nulls).append(fields[0])
        elif kind == "inner grid":
            found.inner_grid = int(fields[0])
        elif kind == "touched":
            found.touched[int(fields[0])] = fields[1:]
        else:
            found.failure = None if kind == "end" else _failure(kind, fields)
    if not found.failure:
        found.call, found.base = np.fromfile(stem.with_suffix(".rows"), np.int64).reshape(-1, 2).T
    facts.unlink(missing_ok=True)
    return found


def users_line(frames: Sequence[str], program: str) -> str:
    """The innermost in a stack of `module:address`. Empty if it cannot be told."""
    for frame in frames if shutil.which("addr2line") else ():
        module, _, address = frame.rpartition(":")
        if not module or module.endswith(".cube.so"):
            command = ["addr2line", "-e", module or program, address]
            result = subprocess.run(command, capture_output=True, check=False)
            line = os.fsdecode(result.stdout).strip().partition(" (")[0]
            if line.rpartition(":")[2].isdigit() and not (line[0] == "?" or is_a_librarys(line)):
                return shown_path(line)
    return ""
