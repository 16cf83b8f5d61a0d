"""All that a launch's time depends on, apart from the machine's timings."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from stepwatch.sim.gpu.block import Block, block_of
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.resources import Resources, resources, tile_bytes
from stepwatch.sim.triton.records import Buffer, Launch, ops_in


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
    touched: dict[str, defaultdict[Buffer, list[float]]] = {
        k: defaultdict(list) for k in ("load", "store")
    }
    for op in ops_in(launch.body):
        work = work + op.runs * prod(op.shape) * (op.length / 32 if op.kind == "dot" else 1)
        if (access := op.access) and access.distinct is not None:
            size, seen = (
                launch.blocks * op.passed * tile_bytes(op) * access.waste,
                min(wave, len(access.distinct)),
            )
            moved += size
            touched[op.kind][access.buffer].append(size * access.distinct[seen - 1])

    def once(kind: str) -> list[float]:
        return [min(sum(sizes), each.size or inf) for each, sizes in touched[kind].items()]

    loaded, written = once("load"), sum(once("store"))
    # Several loads of one tensor read different parts of it, or else what is still in the cache.
    read = [
        max(distinct, *sizes)
        for distinct, sizes in zip(loaded, touched["load"].values(), strict=True)
    ]
    a_wave = sum(map(min, loaded, (each * wave / launch.blocks for each in read)))
    return Workload(
        launch,
        found,
        block_of(launch, found),
        moved,
        sum(read),
        sum(loaded),
        written,
        a_wave + written * wave / launch.blocks,
        float(work.max() / programs.mean(work) - 1) if programs.mean(work) else 0,
    )
