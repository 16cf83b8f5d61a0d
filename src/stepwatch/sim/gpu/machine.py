"""A GPU's machine file. docs/triton.md explains each field."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from stepwatch.sim.tables import Amount, Table

Count = Annotated[int, Meta(ge=1, le=10**9)]
Share = Annotated[float, Meta(ge=0, le=10)]


class Limits(Table, frozen=True):
    registers: Count
    registers_a_thread: Count
    shared_bytes: Count
    shared_bytes_reserved_a_block: Count
    warps: Count
    blocks: Count
    special_lanes: Count
    l1_bytes: Count = 262_144  # with the shared memory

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


class Details(Table, frozen=True):
    """How Hopper's SMs behave, which `calibrate` leaves alone. Fits start at the defaults."""

    sharing_growth: Amount = 0.1
    drift_power: Amount = 0.3
    tensor_overlap: Amount = 0.2
    pipe_power: Amount = 3
    async_power: Amount = 6
    memory_power: Amount = 1.4
    memory_growth: Amount = 0.13
    straggler_share: Amount = 1.2
    ramp_cycles: Amount = 1400
    ramp_mib: Amount = 3
    scatter_loss: Amount = 0.23
    hole_loss: Amount = 4
    store_line_cycles: Amount = 4
    plain_load_bytes: Amount = 60
    plain_row_cycles: Amount = 1.5
    plain_copy_cycles: Amount = 1.5
    plain_barrier_cycles: Amount = 25
    async_latency_cycles: Amount = 100
    serial_share: Amount = 0.22
    narrow_share: Amount = 0.05
    conflict_cycles: Amount = 1
    l1_line_cycles: Amount = 0.7
    step_cycles: Amount = 5
    shuffle_slots: Amount = 0.25
    dot_hold_share: Amount = 0.8
    turned_bytes: Amount = 6
    spill_passes: Amount = 1
    local_bytes: Amount = 50
    atomic_cycles: Amount = 1.6
    atomic_sm_cycles: Amount = 2.1
    atomic_chain_cycles: Amount = 3.4
    atomic_slice_bytes: Amount = 650
    fence_cycles: Amount = 2000


class Errors(Table, frozen=True):
    """What each doubt adds to the logarithm of a time's error. The defaults are wide."""

    always: Share = 0.2
    on_the_sm: Share = 0.2
    waiting: Share = 0.3
    scattered: Share = 0.2
    spills: Share = 0.4
    unsure_spills: Share = 0.5


class Gpu(Table, frozen=True):
    format: int
    kind: Literal["gpu"]
    name: str
    cores: Annotated[int, Meta(ge=1, le=4096)]
    clock_ghz: Amount
    limits: Limits
    registers: Registers
    timing: Timing
    details: Details | None = None
    error: Errors | None = None
