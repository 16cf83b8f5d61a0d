"""What to tune next in a simulated kernel."""

from __future__ import annotations

from collections.abc import Iterator

from stepwatch.sim.analysis.explanation import BARRIERS, DISPATCH, LATENCY, Explanation, lane_name
from stepwatch.sim.simulation import Simulation

_WORTH_SAYING = 0.05
_MOST_ADVICE = 4
Advice = Iterator[tuple[float, str]]  # each with a rough share of the time that it could save


def advise(simulation: Simulation, found: Explanation) -> list[str]:
    """The most promising first."""
    total = simulation.total_cycles or 1
    candidates = [
        *_on_memory(simulation, found),
        *_on_the_pipe(simulation, found),
        *_on_balance(simulation, found),
    ]
    words = [text for gain, text in sorted(candidates, reverse=True) if gain >= _WORTH_SAYING]
    if found.roofline_cycles >= 0.85 * total:
        words.append(
            f"It is near the {found.roofline_bound} roofline, so only less work will help much."
        )
    return words[:_MOST_ADVICE] or [f"Give {found.limiting_pipe} less to do."]


def _on_memory(simulation: Simulation, found: Explanation) -> Advice:
    traffic = simulation.traffic
    if not traffic.hbm_bytes:
        return
    times = traffic.hbm_bytes / traffic.distinct_bytes
    gain = found.hbm_share * (1 - 1 / times)
    if not traffic.has_cache:
        yield (
            (gain > _WORTH_SAYING) + gain,
            f"Each byte is moved {times:.1f} times, all from HBM here. The chip's cache would "
            "serve some of that: turn on --l2.",
        )
    elif found.hbm_share > 0.7:
        yield (
            gain,
            f"Each byte crosses HBM {times:.1f} times: reorder the tiles so that L2 holds "
            "what is reused.",
        )
    if found.l2_share > 0.8:
        yield (
            found.l2_share / 4,
            "L2's bandwidth is nearly used up: reuse more on the core, with larger tiles.",
        )


def _on_the_pipe(simulation: Simulation, found: Explanation) -> Advice:
    total, pipe, busy = simulation.total_cycles or 1, found.limiting_pipe, found.limiting_busy
    lane = next(
        each for each in simulation.lanes if (each.unit, each.label) == (found.limiting_unit, pipe)
    )
    others = {each.label: each for each in simulation.lanes if each.label != pipe}
    in_turn = sum(found.detours.values())
    if in_turn and found.hbm_share < 0.9:
        other = others[next(iter(found.detours))]
        if BARRIERS in list(found.idle[lane_name(lane)])[:1]:
            cure = "use flags between the pipes that share data, in place of barrier(ALL)"
        elif other.dispatches:
            cure = "do less scalar work between its instructions"
        elif other.unit_kind != lane.unit_kind:
            cure = "let the other unit run further ahead, with more slots in global memory"
        else:
            cure = "add a buffer between them, so that they work at once"
        words = (
            f"The critical path leaves {pipe} for other pipes for {in_turn / total:.0%} of the time"
        )
        yield in_turn / total, f"{words}, most for {other.label}: {cure}."
    ends = (sum(found.critical_path.get(label, 0) for label in others) - in_turn) / total
    words = f"Other pipes take {ends:.0%} of the time before {pipe} starts and after it ends"
    yield ends / 2, f"{words}: use smaller tiles, or give each core more of them."
    dispatch = found.critical_path.get(DISPATCH, 0) / total
    yield (
        dispatch,
        f"Dispatch is {dispatch:.0%} of the critical path: issue fewer, larger instructions.",
    )
    latency = found.critical_path.get(LATENCY, 0) / total
    yield (
        latency / 4,
        f"Flags' latency is {latency:.0%} of the critical path: hand over larger pieces, "
        "less often.",
    )
    yield (
        found.startup_share * busy,
        f"{found.startup_share:.0%} of {pipe}'s time is start-up: use larger tiles.",
    )
    lost = 1 - found.useful_share - found.startup_share - found.contention_share
    if lane.computes:
        yield lost * busy, f"{lost:.0%} of {pipe}'s time is padding: use sizes that fill its width."
    elif misaligned := simulation.traffic.misaligned_share:
        yield (
            misaligned * busy * 0.3,
            f"{misaligned:.0%} of the bytes in global memory move at a lower rate: align rows "
            "and tiles.",
        )
    if not lane.dispatches and not lane.computes and busy > 0.8 and found.hbm_share < 0.7:
        yield (
            _WORTH_SAYING,
            f"{pipe} is busy {busy:.0%} of the time: move fewer bytes through it, or share them "
            "among more cores.",
        )


def _on_balance(simulation: Simulation, found: Explanation) -> Advice:
    yield (
        1 - found.core_balance,
        f"The mean core ends at {found.core_balance:.0%} of the total: cut the work into more or "
        "more even pieces.",
    )
    for kind, balance in found.unit_balance.items():
        if found.limiting_unit.startswith(kind):
            yield (
                (1 - balance) / 2,
                f"One {kind} does {balance:.0%} of the other's work: split it evenly.",
            )
    launch = simulation.launch_us / (simulation.time_us or 1)
    if launch > 0.3:
        yield (
            launch / 4,
            f"The launch is {launch:.0%} of the time: fuse this kernel with its neighbours.",
        )
