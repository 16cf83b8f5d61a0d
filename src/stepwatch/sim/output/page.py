"""The page for a simulated launch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.critical_path import critical_path
from stepwatch.analysis.names import abridged, abridged_apart
from stepwatch.recording.timeline import Column
from stepwatch.report.page import parts
from stepwatch.report.page.model import Breakdown, Cell, Chart, Figure, Page, Query, Share, Table
from stepwatch.sim.analysis.explanation import THE_END, Explanation, lane_name
from stepwatch.sim.analysis.pipe_usage import by_track, core_ends
from stepwatch.sim.output.page_timeline import DELAY_TONES, pipe_colours, simulated_timeline
from stepwatch.sim.output.text import launch_words, range_words
from stepwatch.sim.simulation import GpuLaunch, Simulation
from stepwatch.words import counted

_WAITING = "waiting for "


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
    colours = pipe_colours(simulation)
    tones = DELAY_TONES | colours | {"busy": colours.get(found.limiting_pipe, 0)}
    tones |= {lane_name(lane): colours[lane.label] for lane in simulation.lanes}

    def shares(cycles: dict[str, int]) -> list[Share]:
        return [
            Share(name, count, f"{count:,}", tones.get(name.removeprefix(_WAITING), "rest"))
            for name, count in cycles.items()
        ]

    path = Breakdown("Critical path", shares(found.critical_path), "In cycles.")
    lanes = {(each.label, each.unit): lane_name(each) for each in simulation.lanes}
    if (name := lanes.get((found.limiting_pipe, found.limiting_unit))) not in found.idle:
        return [path]
    idle = {
        "idle after its last work" if cause == THE_END else _WAITING + cause: cycles
        for cause, cycles in found.idle[name].items()
    }
    busy = {"busy": max(found.core_cycles) - sum(idle.values())}
    note = "In cycles, on the slowest core."
    return [path, Breakdown(f"The limiting pipe, {name}", shares(busy | idle), note)]


def _instructions(simulation: Simulation, path: Column) -> Table:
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
    colours, short, cells = pipe_colours(simulation), abridged_apart(timeline.names), []
    for i in np.argsort(-cycles, kind="stable")[: parts.MOST_ROWS].tolist():
        row = rows[examples[i]]
        name = timeline.names[timeline.name[row]]
        pipe = simulation.lanes[timeline.track[row] % len(simulation.lanes)].label
        source = simulation.source_of(int(timeline.extra["instruction"][row]))
        has_others = is_stream and counts[i] > 1
        finds = Query(short[name], line="" if is_stream else abridged(source))
        cells.append(
            [
                Cell(short[name], hint=name, colour=colours[pipe], finds=finds),
                Cell(source, suffix="and others" if has_others else ""),
                Cell(pipe),
                Cell(f"{counts[i]:,}", int(counts[i])),
                Cell(f"{cycles[i]:,.0f}", float(cycles[i])),
                Cell(f"{cycles[i] / counts[i]:,.1f}", float(cycles[i] / counts[i])),
            ]
        )
        if total := simulation.total_cycles:
            cells[-1].append(parts.share_cell(float(critical[i]), total))
    headings = ["Instruction", "Source", "Pipe", "Count", "Cycles", "Each"]
    headings += ["Of the critical path"] if simulation.total_cycles else []
    note = "Of the blocks in the timeline." if simulation.launches else "Over all cores."
    if rest := len(lines) - len(cells):
        note += f" {rest:,} more, with fewer cycles, are left out."
    return Table("Instructions", headings, cells, 4, note)


def _gpu_pipes(launch: GpuLaunch, colours: dict[str, int]) -> Table:
    rows = [
        [Cell(pipe, colour=colours.get(pipe)), parts.share_cell(share, 1)]
        for pipe, share in launch.busy.items()
        if share
    ]
    return Table(
        f"Pipes in {launch.name}", ("Pipe", "Busy share"), rows, None, f"{launch_words(launch)}."
    )


def _pipes(simulation: Simulation, core: int) -> Table:
    timeline, colours = simulation.timeline, pipe_colours(simulation)
    busy, end = (
        by_track(simulation, timeline.end - timeline.start)[core],
        core_ends(simulation)[core],
    )
    rows = [
        [
            Cell(lane_name(lane), colour=colours[lane.label]),
            Cell(f"{cycles:,}", cycles),
            parts.share_cell(cycles, int(end)),
        ]
        for lane, cycles in zip(simulation.lanes, busy.tolist(), strict=True)
        if cycles
    ]
    return Table("Pipes", ("Pipe", "Busy cycles", "Busy share"), rows, None, f"On core {core}.")


def _core_chart(simulation: Simulation, ends: Column) -> Chart | None:
    if simulation.cores < 2 or not simulation.total_cycles:
        return None
    edges, median = list(range(-1, simulation.cores)), float(np.median(ends))
    words = f"{median:,.0f} cycles"
    return Chart("When each core ends", "core", edges, ends.tolist(), "cycles", (median, words))


def simulated_page(
    simulation: Simulation, found: Explanation | None, advice: Sequence[str]
) -> Page:
    ends, path, cores = core_ends(simulation), critical_path(simulation.timeline), simulation.cores
    core, colours = int(ends.argmax()), pipe_colours(simulation)
    pipes = [_gpu_pipes(each, colours) for each in simulation.launches] or [
        _pipes(simulation, core)
    ]
    where = "" if simulation.launches else f"{counted(cores, 'core')} of "
    cache = "with the L2 model" if simulation.traffic.has_cache else "with no cache model"
    return Page(
        _verdict(simulation, found),
        f"{simulation.name}, simulated on {where}{simulation.machine} "
        f"at {simulation.clock_ghz:g} GHz, {cache}",
        _figures(simulation, found),
        _breakdowns(simulation, found) if found else [],
        _core_chart(simulation, ends),
        simulated_timeline(simulation, core, path),
        [each for each in (*pipes, _instructions(simulation, path)) if each.rows],
        [
            *(f"{problem.kind}: {problem.message}" for problem in simulation.problems),
            *simulation.notes,
        ],
        advice,
        no_timeline="Nothing ran that takes any time."
        if simulation.total_cycles is not None
        else f"It {'cannot run' if simulation.launches else 'deadlocks before any work'}.",
    )
