"""The page for a simulated launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stepwatch.analysis.critical_path import critical_path
from stepwatch.recording.timeline import Column
from stepwatch.report.page import parts
from stepwatch.report.page.model import Breakdown, Cell, Chart, Figure, Page, Share, Table
from stepwatch.report.page.timeline_data import timeline_data
from stepwatch.sim.analysis.explanation import THE_END, Explanation, lane_name
from stepwatch.sim.analysis.pipe_usage import by_track, core_ends
from stepwatch.sim.output.text import launch_words, range_words
from stepwatch.sim.output.trace import simulated_trace
from stepwatch.sim.simulation import GpuLaunch, Simulation
from stepwatch.words import counted

_ONE_BLOCK = (
    "Each wave shows one of the blocks that share the busiest SM, stretched by that sharing. Very "
    "long loops and runs of waves are drawn with fewer, longer ones."
)


def _verdict(simulation: Simulation, found: Explanation | None) -> str:
    if problems := simulation.problems:
        kinds = ", ".join(dict.fromkeys(problem.kind for problem in problems))
        return f"This kernel is faulty: {counted(len(problems), 'problem')} ({kinds})."
    if not found:
        return "No verdict: nothing in this kernel takes any time."
    share = found.critical_path.get(found.limiting_pipe, 0) / (simulation.total_cycles or 1)
    on_path = f", and makes up {share:.0%} of the critical path" if not simulation.launches else ""
    return (
        f"Limited by {found.limiting_pipe}: it is busy {found.limiting_busy:.0%} of the "
        f"time{on_path}."
    )


def _figures(simulation: Simulation, found: Explanation | None) -> list[Figure]:
    total, time_us = simulation.total_cycles, simulation.time_us
    if total is None or time_us is None:
        return [
            Figure(
                "Total cycles", "none", "it cannot run" if simulation.launches else "it deadlocks"
            )
        ]
    figures = [
        Figure(
            "Time", f"{time_us:,.2f} µs", f"estimated, with {simulation.launch_us:g} µs to launch"
        ),
        Figure("Total cycles", f"{total:,}", f"{simulation.instructions:,} instructions"),
    ]
    if likely := range_words(simulation):
        figures.insert(1, Figure("Error", *likely.split(", so ")))
    if found and found.roofline_cycles:
        share = f"{found.roofline_cycles / total:.0%}"
        figures.append(Figure("Of the roofline", share, f"which {found.roofline_bound} sets"))
    if found and simulation.traffic.moved_bytes:
        moved = f"{simulation.traffic.hbm_bytes / 1e6:,.2f} MB"
        figures.append(Figure("HBM busy", f"{found.hbm_share:.0%}", moved))
    return figures


def _breakdowns(simulation: Simulation, found: Explanation) -> list[Breakdown]:
    def shares(cycles: dict[str, int]) -> list[Share]:
        return [
            Share(
                name, count, f"{count:,}", (i + 1) % parts.COLOURS if name != "busy" else "device"
            )
            for i, (name, count) in enumerate(cycles.items())
        ]

    path = Breakdown("Critical path", shares(found.critical_path), "In cycles.")
    lanes = {(each.label, each.unit): lane_name(each) for each in simulation.lanes}
    if (name := lanes.get((found.limiting_pipe, found.limiting_unit))) not in found.idle:
        return [path]
    idle = {
        "idle after its last work" if cause == THE_END else f"waiting for {cause}": cycles
        for cause, cycles in found.idle[name].items()
    }
    busy = {"busy": max(found.core_cycles) - sum(idle.values())}
    note = "In cycles, on the slowest core."
    return [path, Breakdown(f"The limiting pipe, {name}", shares(busy | idle), note)]


def _instructions(simulation: Simulation, path: Column) -> tuple[Table, parts.Colours]:
    timeline = simulation.timeline
    length = timeline.end - timeline.start
    rows = np.flatnonzero(length)
    key = timeline.extra["line"]
    if is_stream := len(np.unique(key[rows])) == len(rows):  # each instruction has its own line
        key = timeline.name.astype(np.int64) << 16 | timeline.track % len(simulation.lanes)
    lines, examples, line = np.unique(key[rows], True, True)
    cycles, counts, path = (
        np.bincount(line, length[rows]),
        np.bincount(line),
        path[length[path] > 0],
    )
    critical = np.bincount(lines.searchsorted(key[path]), length[path], len(lines))
    order = np.argsort(-cycles, kind="stable")[: parts.MOST_ROWS].tolist()
    names = {i: timeline.names[timeline.name[rows[examples[i]]]] for i in order}
    colours, cells = parts.Colours(list(names.values())), []
    for i, name in names.items():
        row = rows[examples[i]]
        source = simulation.source_of(int(timeline.extra["instruction"][row]))
        cells.append(
            [
                Cell(name, colour=colours(name)),
                Cell(source + (" and others" if is_stream and counts[i] > 1 else "")),
                Cell(simulation.lanes[timeline.track[row] % len(simulation.lanes)].label),
                Cell(f"{counts[i]:,}", int(counts[i])),
                Cell(f"{cycles[i]:,.0f}", float(cycles[i])),
                Cell(f"{cycles[i] / counts[i]:,.1f}", float(cycles[i] / counts[i])),
                parts.share_cell(float(critical[i]), simulation.total_cycles or 0),
            ]
        )
    headings = ("Instruction", "Source", "Pipe", "Count", "Cycles", "Each", "Of the critical path")
    return Table(
        "Instructions",
        headings,
        cells,
        4,
        "Of the blocks in the timeline." if simulation.launches else "Over all cores.",
    ), colours


def _gpu_pipes(launch: GpuLaunch) -> Table:
    rows = [
        [Cell(pipe), parts.share_cell(share, 1)] for pipe, share in launch.busy.items() if share
    ]
    return Table(
        f"Pipes in {launch.name}", ("Pipe", "Busy share"), rows, None, f"{launch_words(launch)}."
    )


def _pipes(simulation: Simulation, core: int) -> Table:
    timeline = simulation.timeline
    busy, end = (
        by_track(simulation, timeline.end - timeline.start)[core],
        core_ends(simulation)[core],
    )
    rows = [
        [
            Cell(f"{lane.unit} {lane.pipe}"),
            Cell(f"{cycles:,}", cycles),
            parts.share_cell(cycles, int(end)),
        ]
        for lane, cycles in zip(simulation.lanes, busy.tolist(), strict=True)
        if cycles
    ]
    return Table("Pipes", ("Pipe", "Busy cycles", "Busy share"), rows, None, f"On core {core}.")


def _timeline(
    simulation: Simulation, core: int, path: Column, colours: parts.Colours
) -> dict[str, Any] | None:
    trace = simulated_trace(simulation)
    own = np.flatnonzero(trace.timeline.track // len(simulation.lanes) == core)
    trace, nothing = replace(trace, timeline=trace.timeline.select(own)), own[:0]
    instruction = trace.timeline.extra["instruction"]
    data = timeline_data(
        trace,
        np.flatnonzero(np.isin(own, path)),
        (nothing, nothing),
        colours,
        describe=lambda row: simulation.source_of(int(instruction[row])),
    )
    if data and simulation.cores > 1:
        data["notes"].append(f"This is core {core}, which ends last of the {simulation.cores}.")
    if data and simulation.launches:
        data["notes"].append(_ONE_BLOCK)
    return data


def simulated_page(
    simulation: Simulation, found: Explanation | None, advice: Sequence[str]
) -> Page:
    ends, path, cores = core_ends(simulation), critical_path(simulation.timeline), simulation.cores
    core, (table, colours) = int(ends.argmax()), _instructions(simulation, path)
    pipes = [*map(_gpu_pipes, simulation.launches)] or [_pipes(simulation, core)]
    where = "" if simulation.launches else f"{counted(cores, 'core')} of "
    cache = "with the L2 model" if simulation.traffic.has_cache else "with no cache model"
    chart = Chart("When each core ends", "core", list(range(-1, cores)), ends.tolist(), "cycles")
    return Page(
        _verdict(simulation, found),
        f"{simulation.name}, simulated on {where}{simulation.machine} "
        f"at {simulation.clock_ghz:g} GHz, {cache}",
        _figures(simulation, found),
        _breakdowns(simulation, found) if found else [],
        chart if cores > 1 else None,
        _timeline(simulation, core, path, colours),
        [each for each in (*pipes, table) if each.rows],
        [
            *(f"{problem.kind}: {problem.message}" for problem in simulation.problems),
            *simulation.notes,
        ],
        advice,
        no_timeline="Nothing ran that takes any time.",
    )
