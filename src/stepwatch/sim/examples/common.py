"""Small helpers that the examples share."""

from __future__ import annotations

from stepwatch import sim


def check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {size!r}")


def check_buffers(most: int, **counts: int) -> None:
    check_sizes(**counts)
    for name, count in counts.items():
        if count > most:
            raise ValueError(f"{name} can be {most} at most, since each buffer needs a flag")


def vector_share(size: int, tile: int) -> range:
    """Where this vector unit's tiles start, when all such units take turns."""
    units = sim.get_subblockdim()
    mine = sim.get_block_idx() * units + sim.get_subblockid()
    return range(mine * tile, size, sim.get_block_num() * units * tile)


def mark_free(reader: str, writer: str, buffers: int, first_id: int = 0) -> None:
    """Before a loop: its first waits for a free buffer must find their flags set."""
    for id in range(first_id, first_id + buffers):
        sim.set_flag(reader, writer, id)


def clear_free(reader: str, writer: str, buffers: int, first_id: int = 0) -> None:
    """After it: a flag left set would release the next launch early."""
    for id in range(first_id, first_id + buffers):
        sim.wait_flag(reader, writer, id)
