"""Why a Triton launch takes as long as it does, and what to tune."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stepwatch.sim.analysis.explanation import DISPATCH, LATENCY, Explanation, explain
from stepwatch.sim.simulation import GpuLaunch, Simulation

ON_A_GPU = {DISPATCH: "block start", LATENCY: "latency"}
_BUSY, _SATURATED, _WORTH_SAYING = 0.6, 0.85, 0.08
_CURES = {
    "ALU": "do less element-wise work for each element",
    "SFU": "use fewer exponentials, logarithms and divisions",
    "TENSOR": "only less work or a narrower type will help much",
    "LSU": "use larger tiles, which load fewer bytes for each result",
    "shared memory": "use a wider tile, so that each operand is read less often",
    "block dispatch": "give each program more work",
    "HBM": "move fewer bytes, by fusing kernels or with a narrower type",
    "L1": "give neighbouring threads neighbouring addresses, and reduce along the last axis",
    "L2": "write whole rows of 128 bytes or more",
    "atomics": "add up within each program first, and spread the rest over more addresses",
}
_CURED_BY_LARGER_TILES = ("LSU", "shared memory", "block dispatch")


def busy_cycles(simulation: Simulation) -> Counter[str]:
    """On the busiest SM, over all launches."""
    found: Counter[str] = Counter()
    launch_us = simulation.launch_us / len(simulation.launches)
    for launch in simulation.launches:
        cycles = 1e3 * simulation.clock_ghz * ((launch.time_us or launch_us) - launch_us)
        found.update({pipe: round(share * cycles) for pipe, share in launch.busy.items()})
    return found


def explain_gpu(simulation: Simulation) -> Explanation | None:
    """The path is one block's. The pipes are the SM's, with all the blocks that share it."""
    if not (found := explain(simulation)) or not (total := simulation.total_cycles):
        return None
    busy, slowest = busy_cycles(simulation), max(simulation.launches, key=lambda e: e.time_us or 0)
    (pipe, cycles), balance = (
        busy.most_common(1)[0],
        slowest.blocks / slowest.sms / -(-slowest.blocks // slowest.sms),
    )
    floors = {name: busy[name] * balance for name in ("TENSOR", "ALU", "SFU")}
    floors["HBM"] = simulation.traffic.least_hbm_cycles
    bound = max(floors, key=floors.__getitem__)
    return replace(
        found,
        limiting_pipe=pipe,
        limiting_busy=cycles / total,
        useful_share=1.0,
        critical_path={ON_A_GPU.get(cause, cause): n for cause, n in found.critical_path.items()},
        detours={},
        idle={},
        core_balance=balance,
        roofline_cycles=round(floors[bound]),
        roofline_bound=bound,
    )


class _Advice(NamedTuple):
    gain: float
    words: str
    tile: int = 0  # -1 for a smaller one, and 1 for a larger


def _on(launch: GpuLaunch, sms: int, latency: float) -> Iterator[_Advice]:
    if launch.spills:
        count = launch.spills if launch.compiled else f"About {launch.spills}"
        yield _Advice(1, f"{count} registers a thread spill: use more warps or a smaller tile.", -1)
    if launch.busy["HBM"] >= _SATURATED:
        pass  # more SMs at work would only wait for it
    elif launch.blocks < sms:
        cure = "use smaller tiles, or split the work further"
        words = f"Only {launch.blocks} of the {sms} SMs get a block: {cure}."
        yield _Advice(1 - launch.blocks / sms, words, -1)
    elif launch.waves > 1:
        words = f"The last wave is not full, and takes {launch.tail_share:.0%} of the time"
        yield _Advice(launch.tail_share / 2, f"{words}: try a tile that fills whole waves.")
    pipe = max(launch.busy, key=launch.busy.__getitem__)
    if launch.busy[pipe] >= _BUSY:
        words = f"{pipe} is busy {launch.busy[pipe]:.0%} of the time: {_CURES[pipe]}."
        yield _Advice(_WORTH_SAYING, words, pipe in _CURED_BY_LARGER_TILES)
        return
    cure = "raise num_stages" if launch.shared_bytes else "load more at once"
    if launch.blocks > sms * launch.blocks_an_sm:  # otherwise they all run at once already
        limit = f"now {launch.blocks_an_sm}, limited by {launch.limited_by}"
        sharing = f"let more blocks share an SM ({limit})"
        # More stages would take more shared memory.
        cure = sharing if launch.limited_by == "shared memory" else f"{cure}, or {sharing}"
    words = f"No pipe is busy for over {launch.busy[pipe]:.0%} of the time"
    yield _Advice(
        latency,
        f"{words}, since blocks wait for their data: {cure}.",
        cure.startswith("load more"),
    )


def advise_gpu(simulation: Simulation, found: Explanation, sms: int) -> list[str]:
    """About the slowest launch, the most promising first. None goes against an earlier one."""
    slowest = max(simulation.launches, key=lambda each: each.time_us or 0)
    latency = found.critical_path.get("latency", 0) / (simulation.total_cycles or 1)
    whose = f"In {slowest.name}: " if len(simulation.launches) > 1 else ""
    candidates = [
        each._replace(words=whose + each.words)
        for each in _on(slowest, sms, max(latency, _WORTH_SAYING))
    ]
    if (share := simulation.launch_us / (simulation.time_us or 1)) > 0.3:
        words = f"Launching is {share:.0%} of the time: fuse this kernel with its neighbours."
        candidates.append(_Advice(share / 2, words))
    worthy = [each for each in sorted(candidates, reverse=True) if each.gain >= _WORTH_SAYING]
    direction = next((each.tile for each in worthy if each.tile), 0)
    return [each.words for each in worthy if each.tile * direction >= 0]
