"""A simulated launch as text. Its first two parts keep PTO Perf-Sim's layout, for scripts."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from stepwatch.report.terminal import printable
from stepwatch.sim.analysis.explanation import Explanation
from stepwatch.sim.analysis.pipe_usage import UnitUsage, core_usage
from stepwatch.sim.simulation import GpuLaunch, Problem, Simulation

_PROSE_WIDTH, _LABEL_WIDTH, _CELL_WIDTH = 100, 12, 6
_MOST_CAUSES = 3


def report_text(
    simulation: Simulation,
    units: Sequence[UnitUsage],
    found: Explanation | None,
    advice: Sequence[str],
    width: int | None = None,
) -> str:
    """The table of cores is folded to fit `width`, or else the prose."""
    parts = [list(_heading(simulation)), *_tables(simulation, units, width)]
    if found:
        parts.append(list(_explanation(simulation, found)))
        parts += [list(_idle(simulation, found))] if found.idle else []
        parts.append(["Tune next:", *(line for each in advice for line in _wrapped(each, "  - "))])
    if simulation.notes:
        notes = (
            line for each in simulation.notes for line in _wrapped(each.replace("µs", "us"), "  - ")
        )
        parts.append(["Assumed:", *notes])
    parts.append(list(problem_lines(simulation.problems)) or ["Problems: none"])
    return "\n\n".join("\n".join(map(printable, part)) for part in parts) + "\n"


def _heading(simulation: Simulation) -> Iterator[str]:
    total, time_us = simulation.total_cycles, simulation.time_us
    yield f"===== Perf-Sim Report: {simulation.name} ====="
    sms = max((each.sms for each in simulation.launches), default=0)
    yield f"Cores        : {sms or simulation.cores}"
    yield f"Instructions : {simulation.instructions}"
    yield f"Sync events  : {simulation.sync_events}"
    yield f"Total cycles : {('none' if sms else 'none (deadlock)') if total is None else total}"
    if time_us is not None:
        launch = (
            f", with {simulation.launch_us:g} us for the launch" if simulation.launch_us else ""
        )
        yield f"Time         : {time_us:.2f} us, estimated{launch}"
    if likely := range_words(simulation):
        yield f"Error        : {likely.replace('µs', 'us')}"
    cache = "with the L2 model" if simulation.traffic.has_cache else "no cache model"
    yield f"Machine      : {simulation.machine} at {simulation.clock_ghz:g} GHz, {cache}"
    alike: dict[str, list[GpuLaunch]] = {}
    for each in simulation.launches:
        alike.setdefault(launch_words(each), []).append(each)
    for words, launches in alike.items():
        own = _their_time(launches) if len(simulation.launches) > 1 else ""
        yield from _wrapped(words + own, "Launch       : ")


def _their_time(launches: Sequence[GpuLaunch]) -> str:
    if not (us := sum(each.time_us or 0 for each in launches)):
        return ""
    error = sum((each.time_us or 0) * (each.error or 0) for each in launches) / us
    count = f"{len(launches)} of these take " if len(launches) > 1 else ""
    return f". {count}{us:,.1f} us, with an error of {error:.0%}"


def range_words(simulation: Simulation) -> str:
    if not ((error := simulation.error) and (us := simulation.time_us)):
        return ""
    return (
        f"{error:.0%}, so {us / (1 + error):,.1f} to {us * (1 + error):,.1f} µs, nine times in ten"
    )


def launch_words(launch: GpuLaunch) -> str:
    about = "" if launch.compiled else "about "
    spills = f", {about}{launch.spills} spilled" if launch.spills else ""
    size = launch.shared_bytes
    shared = f"{size / 1024:.4g} KiB of" if size >= 1024 else f"{size} bytes of" if size else "no"
    words = (
        f"{launch.name}, {launch.blocks:,} blocks of {launch.warps} warps, each with {about}"
        f"{launch.registers} registers a thread{spills} and {shared} "
        "shared memory"
    )
    if not launch.blocks_an_sm:
        return words
    return (
        f"{words}. An SM holds {launch.blocks_an_sm}, limited by {launch.limited_by}: "
        f"{launch.waves:.2f} waves"
    )


def _tables(
    simulation: Simulation, units: Sequence[UnitUsage], width: int | None
) -> Iterator[list[str]]:
    labels = list(dict.fromkeys(lane.label for lane in simulation.lanes))
    columns = [
        [f"{simulation.lanes[0].unit_kind}-{core}", *(str(busy[label]) for label in labels)]
        for core, busy in enumerate(core_usage(list(units)))
    ]
    left = max(_LABEL_WIDTH, *map(len, labels))
    each = max(_CELL_WIDTH, *(len(cell) for column in columns for cell in column))
    fit = max(1, ((width or _PROSE_WIDTH) - left - 2) // (each + 3))
    for at in range(0, len(columns), fit):
        names, *rows = zip(*columns[at : at + fit], strict=True)
        yield [
            f"{'Pipeline':<{left}} |" + "".join(f" {name:<{each}} |" for name in names),
            "-" * (left + 1) + "+" + ("-" * (each + 2) + "+") * len(names),
            *(
                f"{label:>{left}} |" + "".join(f" {cell:>{each}} |" for cell in cells)
                for label, cells in zip(labels, rows, strict=True)
            ),
        ]


def _wrapped(words: str, lead: str) -> list[str]:
    return textwrap.wrap(
        words,
        _PROSE_WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _shares(cycles: dict[str, int], total: int, most: int | None = None) -> str:
    shown = [
        f"{name} {count / total:.0%}" for name, count in cycles.items() if count >= total / 200
    ]
    return ", ".join(shown[:most])


def _explanation(simulation: Simulation, found: Explanation) -> Iterator[str]:
    total, traffic = simulation.total_cycles or 1, simulation.traffic
    kinds = list(dict.fromkeys(lane.unit_kind for lane in simulation.lanes))
    yield f"Limiting pipe : {found.limiting_pipe}, busy {found.limiting_busy:.0%} of the time"
    yield from _wrapped(_shares(found.critical_path, total), "Critical path : ")
    for op, source, cycles in found.critical_lines:
        if cycles >= total / 100:
            yield f"{cycles / total:>19.0%} {op}{source and ' at '}{source}"
    if found.overlap is not None:
        both = " and ".join(kinds)
        yield f"Overlap       : {both} overlap for {found.overlap:.0%} of the shorter one's time"
    balance = [f"cores {found.core_balance:.0%} (mean over slowest)"]
    balance += [
        f"{kind}s {share:.0%} (least over most)" for kind, share in found.unit_balance.items()
    ]
    yield f"Balance       : {', '.join(balance)}"
    if found.roofline_cycles:
        yield (
            f"Roofline      : {found.roofline_cycles} cycles, set by {found.roofline_bound}, "
            f"which is {found.roofline_cycles / total:.0%} of the total"
        )
    if traffic.moved_bytes:
        moved, distinct, hbm = (f"{count / 1e6:,.2f} MB" for count in traffic[:3])
        hbm += f" over HBM ({found.hbm_share:.0%} busy)"
        yield f"Memory        : {moved} moved, {distinct} distinct, {hbm}"


def _idle(simulation: Simulation, found: Explanation) -> Iterator[str]:
    total, width = simulation.total_cycles or 1, max(map(len, found.idle))
    yield "Idle time on the slowest core, and what was waited for:"
    for lane, causes in found.idle.items():
        share = sum(causes.values()) / total
        largest = _shares(causes, total, _MOST_CAUSES)
        yield f"  {lane.ljust(width)} {share:>4.0%}  {largest}".rstrip()


def problem_lines(problems: Sequence[Problem]) -> Iterator[str]:
    if problems:
        yield f"Problems: {len(problems)}"
    for problem in problems:
        yield from _wrapped(f"{problem.kind}: {problem.message}", "  - ")


def problem_dicts(problems: Sequence[Problem]) -> list[dict[str, Any]]:
    return [problem._asdict() | {"sources": list(problem.sources)} for problem in problems]
