"""A GPU's machine file. docs/triton.md explains each field."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from stepwatch.sim.tables import Amount, Table

Count = Annotated[int, Meta(ge=1, le=10**9)]


class Limits(Table, frozen=True):
    registers: Count
    registers_a_thread: Count
    shared_bytes: Count
    shared_bytes_reserved_a_block: Count
    warps: Count
    blocks: Count
    special_lanes: Count

    @property
    def shared_bytes_a_block(self) -> int:
        return self.shared_bytes - self.shared_bytes_reserved_a_block


class Registers(Table, frozen=True):
    base: Amount
    a_copy: Amount


class Timing(Table, frozen=True):
    """Rates are for one SM and one cycle, unless their names say otherwise."""

    launch_us: Amount
    code_fetch_cycles: Amount
    block_start_cycles: Amount
    block_interval_cycles: Amount
    sharing_power: Annotated[float, Meta(ge=1, le=30)]
    l2_latency_cycles: Amount
    hbm_latency_cycles: Amount
    hbm_tb_per_s: Amount
    l2_mib: Amount
    dirty_mib: Amount
    load_bytes: Amount
    store_bytes: Amount
    row_cycles: Amount
    copy_cycles: Amount
    shared_bytes: Amount
    macs: Amount
    small_dot_share: Amount
    dot_latency_cycles: Amount
    barrier_cycles: Amount
    lanes: Amount
    lone_warp_cycles: Amount
    overlap_loss: Amount
    throttle_share: Amount
    throttle_us: Amount
    latency_exposure: Amount
    shuffle_cycles: Amount
    spill_cycles: Amount
    accumulator_spill_cycles: Amount


class Gpu(Table, frozen=True):
    format: int
    kind: Literal["gpu"]
    name: str
    cores: Annotated[int, Meta(ge=1, le=4096)]
    clock_ghz: Amount
    limits: Limits
    registers: Registers
    timing: Timing
