"""Says where a launch lies outside what the model has been checked on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepwatch.sim.triton.records import Launch, Loop, items_in, ops_in
from stepwatch.words import first_few


def _is_like_a_gemm(launch: Launch) -> bool:
    """Attention is too: 16-bit dots in a loop, on tiles at addresses that are worked out."""
    loops = (each for each in items_in(launch.body) if isinstance(each, Loop))
    dots = [op for loop in loops for op in ops_in(loop.body) if op.kind == "dot"]
    accesses = [op for op in ops_in(launch.body) if op.access]
    return (
        bool(dots)
        and all(op.operand_type in ("fp16", "bf16") for op in dots)
        and not any(op.access and op.access.is_descriptor for op in accesses)
        and not any(op.inputs for op in accesses if op.kind == "load")
    )


def cautions(launches: Sequence[Launch]) -> Iterator[str]:
    if others := dict.fromkeys(each.name for each in launches if not _is_like_a_gemm(each)):
        yield (
            f"The time of {first_few(list(others))} is rough. The model was fitted to plain GEMM "
            "and attention, and other kinds have been off by a factor of two and more."
        )
    atomics = (op for each in launches for op in ops_in(each.body) if op.name.startswith("atomic"))
    if lines := dict.fromkeys(op.source for op in atomics):
        yield (
            f"{first_few(list(lines))}: atomics are timed as if none collided. Where many meet at "
            "one address, the kernel is slower."
        )
