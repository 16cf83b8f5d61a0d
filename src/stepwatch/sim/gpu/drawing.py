"""A timed launch as a timeline: one block for each wave on the busiest SM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stepwatch.recording.timeline import Timeline, concatenate
from stepwatch.sim.gpu.block import WARPS, block_of
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.timing import PIPES, TICKS, Batch
from stepwatch.sim.gpu.workload import Workload
from stepwatch.sim.simulation import Lane, Role

LANES = [Lane("SM", "SM", pipe, pipe != "LSU", False, pipe) for pipe in PIPES[:4]]
_MOST_ITERATIONS, _MOST_WAVES, _MOST_SPANS = 64, 16, 20_000


def _rounds(
    work: Workload,
    gpu: Gpu,
    is_warm: bool,
    names: dict[str, int],
    sources: dict[str, int],
    since: int,
    until: int,
) -> Timeline:
    """In time order on each lane, with the block's own schedule stretched to fill each round."""
    block = block_of(work.launch, work.resources, work.routes, _MOST_ITERATIONS)
    batch = Batch([work], gpu, [block])
    done, size = batch.time(gpu.timing, is_warm).schedule, len(block.queue)
    count = int(
        np.clip(
            -(-batch.on_an_sm[0] // batch.resident[0]),
            1,
            min(_MOST_WAVES, max(1, _MOST_SPANS // size)),
        )
    )
    lead = TICKS * gpu.timing.block_start_cycles
    length = lead + done.end.max()
    scale, offsets = (until - since) / count / length, np.repeat(np.arange(count), size)
    start, end = (
        since + np.rint(scale * (offsets * length + lead + np.tile(times, count))).astype(np.int64)
        for times in (done.start, done.end)
    )
    first = np.where(offsets > 0, (offsets - 1) * size + done.end.argmax(), -1)
    held_by = np.where(
        np.tile(done.held_by, count) < 0, first, offsets * size + np.tile(done.held_by, count)
    )
    is_special = np.array([op.special > 0 for op in block.ops])
    lane = np.tile(np.where(block.queue == WARPS, is_special, 4 - block.queue), count)
    labels = (
        f"issue {op.name}" if queue == WARPS and op.kind in ("load", "store", "dot") else op.name
        for op, queue in zip(block.ops, block.queue.tolist(), strict=True)
    )
    name = np.tile([names.setdefault(label, len(names)) for label in labels], count)
    source = np.tile([sources.setdefault(op.source, len(sources)) for op in block.ops], count)
    own = np.tile(done.end - done.start, count) // TICKS
    waits = np.flatnonzero((held_by >= 0) & (lane[held_by] >= 2) & (lane < 2) & (held_by != first))
    extra = {
        "held_by": held_by,
        "role": np.full(len(start), Role.WORK),
        "instruction": source,
        "line": source << 24 | name,
        "peak": np.minimum(own, end - start),
        **{part: np.zeros(len(start), np.int64) for part in ("startup", "contention")},
    }
    return Timeline(start, end, lane, name, [], [], "cycles", np.c_[held_by[waits], waits], extra)


def drawn(
    works: Sequence[Workload], cycles: Sequence[int], gpu: Gpu, is_warm: bool
) -> tuple[Timeline, list[str]]:
    """The launches one after another, and the sources that the column `instruction` numbers."""
    names, sources, parts, since, rows, last = dict[str, int](), dict[str, int](), [], 0, 0, -1
    for work, length in zip(works, cycles, strict=True):
        part = _rounds(work, gpu, is_warm, names, sources, since, since + length)
        part.extra["held_by"] = np.where(
            part.extra["held_by"] < 0, last, part.extra["held_by"] + rows
        )
        since, rows, last = since + length, rows + len(part), rows + int(part.end.argmax())
        parts.append(part)
    whole = concatenate(parts)
    order = np.lexsort((whole.end, whole.start, whole.track))
    whole = replace(whole.select(order), tracks=[lane.pipe for lane in LANES], names=list(names))
    whole.extra["held_by"] = np.r_[np.argsort(order), -1][whole.extra["held_by"]]
    return whole, list(sources)
