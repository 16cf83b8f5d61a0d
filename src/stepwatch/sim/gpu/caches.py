"""Where a launch's loads find their data: in the SM's own cache, in the shared one, or in HBM."""

from __future__ import annotations

from collections import defaultdict
from math import inf
from typing import NamedTuple

from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.resources import Resources, tile_bytes
from stepwatch.sim.triton.records import (
    BURST,
    LINE,
    SECTOR,
    WARP,
    Access,
    Buffer,
    Launch,
    Op,
    ops_in,
)


class Route(NamedTuple):
    """Of one whole tile. The last three are the chances that its user waits for such a trip."""

    sectors: float  # between the SM and L2
    to_l2: float = 0
    to_hbm: float = 0
    if_evicted: float = 0  # to HBM as well, if L2 has lost it


class Bytes(NamedTuple):
    """Of the whole launch. A wave is the blocks that run at once."""

    moved: float
    distinct: float  # read
    again: float  # read from L2 by a later wave
    revisited: float  # read from L2 by the same program, in a later loop
    written: float
    scattered: float  # of those read or written, in lines that are partly used
    a_wave: float
    atomic: float  # that atomics touch
    chained: float  # how many atomics on floats one sector takes
    spilled: float  # written, and read back
    holed: float  # in sectors that a wave writes only a part of


def _kept(distance: float, room: float) -> float:
    """The share that is still in a cache, after that many other bytes have passed through it."""
    return 1 / (1 + (distance / room) ** 3)


def _extent(buffer: Buffer, uses: list[tuple[Op, Access]]) -> float:
    """The most bytes of it that these can touch."""
    span = max((a.highest + 1) * op.item_bytes for op, a in uses)
    span -= min(a.lowest * op.item_bytes for op, a in uses)
    waste = max(1, *(a.footprint.bursts * BURST / tile_bytes(op) for op, a in uses))
    return min(
        max(span, *(a.footprint.fresh * SECTOR for _, a in uses)), waste * (buffer.size or inf)
    )


def routes(launch: Launch, found: Resources, gpu: Gpu) -> tuple[dict[Op, Route], Bytes]:
    on_an_sm = -(-launch.blocks // gpu.cores)
    resident = min(max(1, found.resident), on_an_sm)
    wave = min(launch.blocks, resident * gpu.cores)
    l1 = max(gpu.limits.l1_bytes - resident * found.shared_bytes, gpu.limits.l1_bytes / 16)
    groups: defaultdict[tuple[Buffer, str], list[tuple[Op, Access]]] = defaultdict(list)
    for op in ops_in(launch.body):
        if op.access and op.passed:
            groups[op.access.buffer, op.kind].append((op, op.access))

    def fresh(uses: list[tuple[Op, Access]]) -> float:
        return SECTOR * sum(op.passed * access.footprint.fresh for op, access in uses)

    a_program = sum(map(fresh, groups.values()))
    chosen, totals = {}, dict.fromkeys(Bytes._fields, 0.0)
    for (buffer, kind), uses in groups.items():
        touched = 0.0  # counting a tile once in each wave that uses it
        for op, access in uses:
            own = access.distinct[:wave][-1] if access.distinct is not None else 1
            touched += launch.blocks * op.passed * access.footprint.bursts * BURST * own
        asked, useful = touched, launch.blocks * sum(op.passed * tile_bytes(op) for op, _ in uses)
        extent = max(_extent(buffer, uses), 1)
        once, a_wave = max(1, min(touched, extent)), min(touched * wave / launch.blocks, extent)
        touched = max(once, a_wave * launch.blocks / wave)
        lines = sum(op.passed * a.footprint.fresh_lines * LINE for op, a in uses)
        bursts = sum(op.passed * a.footprint.bursts * BURST for op, a in uses)
        totals["a_wave"] += a_wave
        totals["scattered"] += once * (lines / max(bursts, 1e-9) - 1) * (bursts > 0)
        if kind == "store":
            totals["written"] += once
            is_atomic = any(op.name.startswith("atomic") for op, _ in uses)
            totals["atomic"] += a_wave * is_atomic
            totals["distinct"] += once * is_atomic
            turns = launch.blocks * sum(
                op.passed * a.footprint.turns * a.is_of_floats for op, a in uses
            )
            totals["chained"] = max(totals["chained"], turns * SECTOR / max(once, SECTOR))
            totals["holed"] += min(once, max(0, asked - 2 * useful))
            for op, access in uses:
                chosen[op] = Route(access.footprint.requests, 1)
            continue
        totals["distinct"] += once
        totals["again"] += touched - once
        # An SM's programs share what all programs read, if little else comes between.
        own = max(fresh(uses), 1e-9)
        shared = (
            max(0, 1 - once / (own * on_an_sm)) * min(1, l1 * own / a_program / a_wave)
            if a_wave
            else 0
        )
        stays = _kept(resident * a_program, l1)
        for op, access in uses:
            new, old = access.footprint.fresh, access.footprint.far
            near = max(0, access.footprint.requests - new - old)
            if op in found.ahead or access.is_descriptor:  # these copies go round L1
                near = 0 if access.is_descriptor else near
            else:
                near *= 1 - _kept(resident * access.footprint.fresh_lines * LINE, l1)
                new, old = new * (1 - shared), old * (1 - stays) * (1 - shared)
            whole = access.footprint.sectors
            first = min(1, new / whole) * once / touched
            beyond = min(1, (new + old) / whole)
            chosen[op] = Route(new + old + near, beyond, first, beyond - first)
            totals["revisited"] += (
                launch.blocks * op.passed * old * SECTOR * min(1, touched / own / launch.blocks)
            )
    spills = 4 * found.spills * WARP * launch.warps
    totals["spilled"] = 2 * spills * launch.blocks
    totals["a_wave"] += spills * wave
    totals["moved"] = (
        launch.blocks * SECTOR * sum(op.passed * e.sectors for op, e in chosen.items())
    )
    return chosen, Bytes(**totals)
