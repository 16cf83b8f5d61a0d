"""What is read beside a loop. The agent imports this, so it needs only the standard library."""

from __future__ import annotations

from enum import IntEnum

HOST = -1  # in place of a GPU's number


class Gauge(IntEnum):
    """Recordings hold these numbers. Memory is in bytes, and shares are in percent."""

    OWN_MEMORY = 0  # this process's
    FREE_MEMORY = 1
    CAPACITY = 2
    ALLOCATED = 3  # these four are PyTorch's
    PEAK_ALLOCATED = 4
    RESERVED = 5
    RETRIES = 6
    CLOCK_MHZ = 7
    TOP_CLOCK_MHZ = 8
    POWER_MW = 9
    POWER_LIMIT_MW = 10
    THROTTLE_REASONS = 11  # NVML's bits
    THROTTLED = 12  # 100 if for a reason that a healthy GPU under load does not have
    OWN_SHARE = 13  # of the time, that the GPU gave to this program
    OTHERS_SHARE = 14
    OTHER_PROCESSES = 15
    BUSIEST_OTHER = 16  # its process id, where that is known
    SM_ACTIVE = 17
    TENSOR_ACTIVE = 18
    DRAM_ACTIVE = 19


MILD_THROTTLES = {0x2: "clock setting", 0x4: "power cap"}
SEVERE_THROTTLES = {0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
COMPETING_PCT = 10
