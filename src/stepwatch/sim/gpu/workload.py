"""All that a launch's time depends on, apart from the machine's timings."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.block import Block, block_of
from stepwatch.sim.gpu.caches import Bytes, Route, routes
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.resources import Resources, resources
from stepwatch.sim.triton.records import Launch, Op, ops_in

_PARTS = 6


@dataclass(frozen=True)
class Workload:
    launch: Launch
    resources: Resources
    routes: dict[Op, Route]
    bytes: Bytes
    block: Block
    stragglers: Floats  # in each part of the launch: the share of work before it, and its work


def _stragglers(launch: Launch, slots: int) -> Floats:
    """The programs that may end last. Their work is a multiple of the mean program's."""
    programs, work = launch.programs, np.zeros(len(launch.programs.ids))
    for op in ops_in(launch.body):
        work = work + op.runs * prod(op.shape) * (op.length / 32 if op.kind == "dot" else 1)
    order = np.argsort(programs.ids, kind="stable")
    work = work[order] / (programs.mean(work) or 1)
    done = np.cumsum(work * programs.weights[order])
    before = np.maximum(0, done - (work + slots - 1) / launch.blocks)
    before[programs.ids[order] < slots] = 0
    parts = np.minimum(_PARTS * before, _PARTS - 1).astype(int)
    found = np.tile([0.0, 1.0], (_PARTS, 1))
    for part in np.unique(parts):
        longest = np.argmax((work + 1e-6 * before) * (parts == part))
        if work[longest] > 1.01:
            found[part] = before[longest], work[longest]
    return found


def workload(launch: Launch, gpu: Gpu) -> Workload:
    found = resources(launch, gpu)
    chosen, moved = routes(launch, found, gpu)
    stragglers = _stragglers(launch, max(1, found.resident) * gpu.cores)
    return Workload(launch, found, chosen, moved, block_of(launch, found, chosen), stragglers)
