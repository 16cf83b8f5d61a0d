"""Simulates a launcher's Triton launches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.drawing import LANES, drawn
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.timing import PIPES, Batch
from stepwatch.sim.gpu.uncertainty import cautions, errors
from stepwatch.sim.gpu.workload import Workload, workload
from stepwatch.sim.simulation import GpuLaunch, Problem, Simulation, Traffic
from stepwatch.sim.triton.records import Launch, ops_in
from stepwatch.words import first_few


def predicted_us(launches: Sequence[Launch], gpu: Gpu, is_warm: bool = False) -> Floats:
    """Infinite for one that cannot run."""
    works = [workload(each, gpu) for each in launches]
    can_run = [each.resources.resident > 0 for each in works]
    return np.where(can_run, Batch(works, gpu).times_us(gpu.timing, is_warm), np.inf)


def _overflow(work: Workload, gpu: Gpu) -> Problem:
    found = work.resources
    needed, room = found.shared_bytes, gpu.limits.shared_bytes_a_block
    words = (
        f"needs {needed:,} bytes of shared memory, and a block can have {room:,}: use fewer "
        "stages or smaller tiles"
    )
    if found.limited_by != "shared memory":
        words = f"needs more {found.limited_by} than an SM has"
    sources = tuple(
        dict.fromkeys(op.source for op in ops_in(work.launch.body) if op in found.in_shared)
    )
    where = f" (its dots' operands are at {first_few(sources)})" if sources else ""
    return Problem("overflow", f"{work.launch.name} {words}{where}", sources)


def simulate_gpu(
    name: str, launches: Sequence[Launch], gpu: Gpu, is_warm: bool, notes: Sequence[str]
) -> Simulation:
    works, t = [workload(each, gpu) for each in launches], gpu.timing
    timed = Batch(works, gpu).time(t, is_warm)
    cycles, cycles_a_us = np.ceil(timed.total).astype(np.int64).tolist(), 1e3 * gpu.clock_ghz
    shares = errors(works, timed, gpu).tolist()
    facts = [
        GpuLaunch(
            launch.name,
            launch.blocks,
            launch.warps,
            launch.stages,
            found.registers,
            found.spills,
            found.shared_bytes,
            found.resident,
            found.limited_by,
            launch.blocks / gpu.cores / max(1, found.resident),
            min(launch.blocks, gpu.cores),
            t.launch_us + cycles[i] / cycles_a_us if found.resident else None,
            float(timed.last_round[i]),
            dict(zip(PIPES, np.clip(timed.busy[i] / cycles[i], 0, 1).tolist(), strict=True)),
            launch.compiled is not None,
            shares[i] if found.resident else None,
        )
        for i, (launch, found) in enumerate((each.launch, each.resources) for each in works)
    ]
    timeline, sources = drawn(works, cycles, gpu, is_warm)
    distinct = sum(each.bytes.distinct + each.bytes.written for each in works)
    traffic = Traffic(
        moved_bytes=round(sum(each.bytes.moved for each in works)),
        distinct_bytes=round(distinct),
        hbm_bytes=round(timed.hbm_bytes.sum()),
        hbm_cycles=float(timed.busy[:, PIPES.index("HBM")].sum()),
        least_hbm_cycles=distinct / (1e6 * t.hbm_tb_per_s) * cycles_a_us * (not is_warm),
        l2_cycles=0,
        has_cache=True,
        misaligned_share=0,
    )
    return Simulation(
        name,
        gpu.name,
        gpu.clock_ghz,
        t.launch_us * len(launches),
        1,
        LANES,
        timeline,
        round(
            sum(
                e.blocks * e.programs.mean(op.runs)
                for e in launches
                for op in ops_in(e.body)
                if op.runs.any()
            )
        ),
        0,
        traffic,
        [_overflow(each, gpu) for each in works if not each.resources.resident],
        sources.__getitem__,
        facts,
        notes=[*notes, *cautions(works)],
    )
