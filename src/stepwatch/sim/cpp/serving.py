"""Answers a C++ program's launches. runtime/launches.cpp is the other side."""

from __future__ import annotations

import os
import socket
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase
from pathlib import Path

from stepwatch.errors import BadArgumentError, KernelError, StepwatchError
from stepwatch.sim.cpp.launches import Launch, Order
from stepwatch.sim.cpp.recordings import Recorded, read_recorded
from stepwatch.sim.machine import Machine
from stepwatch.sim.result import Result
from stepwatch.sim.tile.program import Program

Simulate = Callable[[Program, bool], Result]  # given whether the launch asks for the L2 model


def _say(channel: BufferedIOBase, *fields: object) -> None:
    line = "\t".join(" ".join(str(each).split()) for each in fields)
    channel.write(os.fsencode(line) + b"\n")
    channel.flush()


def _record(channel: BufferedIOBase, stem: Path, order: Order) -> Recorded:
    blocks = (
        f"{int(b.is_cube)},{b.number},{b.blocks},{b.subblock},{b.subblocks}" for b in order.blocks
    )
    limits = order.unknown_value, order.most_rows, order.silence_ms
    _say(channel, "record", stem, *limits, ";".join(order.named_nulls), *blocks)
    if not channel.readline():
        raise KernelError("the program ended during a launch")
    return read_recorded(stem)


def served(
    connection: socket.socket,
    program: str,
    machine: Machine,
    blocks: int | None,
    simulate: Simulate,
) -> Iterator[Result | StepwatchError]:
    """Each launch's outcome. The program waits for it until the next is asked for."""
    with (
        connection.makefile("rwb") as channel,
        tempfile.TemporaryDirectory(prefix="stepwatch-") as folder,
    ):
        record = partial(_record, channel, Path(folder) / "launch")
        earlier = Counter[str]()
        while request := os.fsdecode(channel.readline()).removesuffix("\n"):
            name, *fields = request.split("\t")
            try:
                if not name:
                    raise BadArgumentError(fields[0])
                count, earlier[name] = blocks or int(fields[0]), earlier[name] + 1
                name += f"-{earlier[name]}" * (earlier[name] > 1)  # each has files of its own
                result = simulate(
                    Launch(name, machine, record, program).program(count), fields[1] == "1"
                )
            except StepwatchError as error:
                yield error
                _say(channel, "error", error)
                continue
            yield result
            totals = (
                -1 if each is None else each for each in (result.total_cycles, result.time_us)
            )
            problems = (field for each in result.problems for field in each[:2])
            _say(channel, "result", *totals, result.instructions, result.sync_events, *problems)
