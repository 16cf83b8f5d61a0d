"""How long an instruction takes by itself, from its shape, type and alignment."""

from __future__ import annotations

from math import ceil, prod
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column, Floats
from stepwatch.sim.machine import ITEM_BYTES, Machine, Memory, Pipe
from stepwatch.sim.tile.program import Access, Form

MOST_CYCLES = 10**11  # of one instruction, so that a launch's total fits 64 bits


class Cost(NamedTuple):
    startup: int = 0
    work: int = 0  # with padding
    peak: int = 0  # what the useful part would take at the pipe's full rate
    global_bytes: int = 0  # if not 0, `work` is its least time, and the memory system decides
    rows: int = 0  # of a strided move to or from global memory


def cost_of(form: Form, machine: Machine) -> Cost:
    """Raises a ValueError that says what is missing."""
    cost = _cost(form, machine)
    if cost.work > MOST_CYCLES:
        raise ValueError(f"{form.op} would take over {MOST_CYCLES:,} cycles")
    return cost


def _cost(form: Form, machine: Machine) -> Cost:
    if form.is_sync:
        return Cost()
    if form.cycles is not None:
        return Cost(0, form.cycles, form.cycles)
    if form.dtype and form.dtype not in ITEM_BYTES:
        raise ValueError(f"unknown dtype {form.dtype!r}: choose from {', '.join(ITEM_BYTES)}")
    pipe = machine.pipes[form.pipe]
    if pipe.kind == "matrix":
        return _product(form, pipe, machine.memory)
    if pipe.kind == "dispatch" or not pipe.bytes_per_cycle:
        raise ValueError(f"{form.op} on {form.pipe} needs `cycles`")
    if pipe.kind == "vector":
        return _vector_work(form, pipe, pipe.bytes_per_cycle)
    moved = form.global_accesses or form.writes or form.reads or [_from_shape(form)]
    padded = sum(each.rows * _round_up(each.size, machine.memory.burst_bytes) for each in moved)
    useful, target = sum(each.rows * each.size for each in moved), (form.writes or moved)[0].space
    rate = pipe.bytes_per_cycle_to.get(target, pipe.bytes_per_cycle)
    shared = padded if form.global_accesses else 0
    rows = sum(each.rows for each in form.global_accesses if each.rows > 1)
    return Cost(pipe.startup_cycles, ceil(padded / rate), ceil(useful / rate), shared, rows)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _from_shape(form: Form) -> Access:
    if not (form.shape and form.dtype):
        raise ValueError(
            f"{form.op} needs `cycles`, or `reads` and `writes`, or `shape` and `dtype`"
        )
    return Access("", 0, prod(form.shape) * ITEM_BYTES[form.dtype])


def _product(form: Form, pipe: Pipe, memory: Memory) -> Cost:
    if len(form.shape) != 3 or not form.dtype:
        raise ValueError(f"{form.op} needs `cycles`, or `shape` as [m, n, k] and `dtype`")
    if form.dtype not in pipe.macs_per_cycle:
        types = ", ".join(pipe.macs_per_cycle)
        raise ValueError(f"{form.pipe} multiplies {types}, and not {form.dtype}")
    (m, n, k), rate = form.shape, pipe.macs_per_cycle[form.dtype]
    depth = max(1, memory.burst_bytes // ITEM_BYTES[form.dtype])
    padded = _round_up(m, pipe.block) * _round_up(n, pipe.block) * _round_up(k, depth)
    return Cost(pipe.startup_cycles, ceil(padded / rate), ceil(m * n * k / rate))


def _vector_work(form: Form, pipe: Pipe, width: float) -> Cost:
    if form.op not in pipe.passes and form.op not in pipe.instructions:
        raise ValueError(f"the machine has no cost for {form.op} on {form.pipe}: give it `cycles`")
    operands = form.reads + form.writes or (_from_shape(form),)
    size = max(each.rows * each.size for each in operands)
    repeats = max(each.rows * ceil(each.size / width) for each in operands)
    if len(form.shape) == 2 and form.op.startswith(("TROW", "TCOL")):  # these go row by row
        repeats = form.shape[0] * ceil(size / form.shape[0] / width)
    passes = pipe.passes.get(f"{form.op}.{form.dtype}", pipe.passes.get(form.op, 1))
    return Cost(pipe.startup_cycles, ceil(passes * repeats), ceil(passes * size / width))


def alignment_share(addresses: Column, memory: Memory) -> Floats:
    """The share of its rate that a transfer keeps: all if aligned, least at one burst or less."""
    worst, best = np.log2(memory.burst_bytes), np.log2(memory.aligned_bytes)
    addresses = addresses | 1 << 32
    bits, shares = np.log2(addresses & -addresses), [memory.misaligned_share, 1]
    return np.asarray(np.interp(bits, [min(worst, best), best], shares))
