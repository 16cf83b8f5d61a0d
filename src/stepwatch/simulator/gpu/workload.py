"""All that a launch's time depends on, apart from the machine's timings."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from math import prod

import numpy as np

from stepwatch.simulator.gpu.block import SECTOR_BYTES, Block, block_of
from stepwatch.simulator.gpu.machine import Gpu
from stepwatch.simulator.gpu.resources import Resources, resources, tile_bytes
from stepwatch.simulator.triton.records import Buffer, Launch, ops_in


@dataclass(frozen=True)
class Workload:
    """Bytes are of the whole launch. A wave is the blocks that run at once."""

    launch: Launch
    resources: Resources
    block: Block
    moved_bytes: float
    read_a_wave_bytes: float  # what is read, counting a tile once in each wave that uses it
    distinct_read_bytes: float
    written_bytes: float
    wave_bytes: float  # what one wave touches
    unevenness: float  # how much more the longest program does than the mean, as a share


def workload(launch: Launch, gpu: Gpu) -> Workload:
    found, programs = resources(launch, gpu), launch.programs
    wave = min(launch.blocks, max(1, found.resident) * gpu.cores)
    moved, work = 0.0, np.zeros(len(programs.ids))
    touched: dict[str, Counter[Buffer]] = {"load": Counter(), "store": Counter()}
    for op in ops_in(launch.body):
        work = work + op.runs * prod(op.shape) * (op.length / 32 if op.kind == "dot" else 1)
        if (access := op.access) and access.distinct is not None and op.runs.any():
            size = launch.blocks * programs.mean(op.runs) * tile_bytes(op) * access.active
            size *= max(1, SECTOR_BYTES / access.row_bytes) if op.shape else 1
            seen = min(wave, len(access.distinct))
            moved += size
            touched[op.kind][access.buffer] += size * access.distinct[seen - 1] / seen

    def capped(kind: str, share: float = 1) -> float:
        return sum(min(size * share, each.size or size) for each, size in touched[kind].items())

    return Workload(
        launch,
        found,
        block_of(launch, found),
        moved,
        sum(touched["load"].values()),
        capped("load"),
        capped("store"),
        capped("load", wave / launch.blocks) + capped("store", wave / launch.blocks),
        float(work.max() / programs.mean(work) - 1) if programs.mean(work) else 0,
    )
