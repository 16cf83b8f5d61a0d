"""The timeline in a simulated launch's page."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from stepwatch.analysis.names import abridged, abridged_apart
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN
from stepwatch.report.page.model import Tone
from stepwatch.report.page.parts import COLOURS, whole_name
from stepwatch.report.page.timeline_data import timeline_data
from stepwatch.report.page.timeline_model import Band, Label, Origin, SourceLine
from stepwatch.sim.analysis.explanation import BARRIERS, CONTENTION, DISPATCH, LATENCY
from stepwatch.sim.analysis.gpu_explanation import ON_A_GPU
from stepwatch.sim.analysis.pipe_usage import by_track
from stepwatch.sim.output.trace import simulated_trace
from stepwatch.sim.simulation import Role, Simulation

DELAY_TONES: dict[str, Tone | int] = {DISPATCH: "gap", LATENCY: "host", BARRIERS: "sync"}
DELAY_TONES |= {CONTENTION: "rest"}
DELAY_TONES |= {new: DELAY_TONES[old] for old, new in ON_A_GPU.items()}
_ONE_BLOCK = (
    "Each wave shows one of the blocks that share the busiest SM, stretched by that sharing. Very "
    "long loops and runs of waves are drawn with fewer, longer ones."
)


def pipe_colours(simulation: Simulation) -> dict[str, int]:
    """By a pipe's name in the report. Those that work come first, so that they share none."""
    timeline, lanes = simulation.timeline, simulation.lanes
    works = by_track(simulation, timeline.end - timeline.start).any(axis=0)
    drawn = (lanes[at].label for at in np.flatnonzero(works).tolist())
    # A GPU's limit may be something that has no lane, such as shared memory.
    busy = (pipe for each in simulation.launches for pipe, share in each.busy.items() if share)
    pipes = dict.fromkeys([*drawn, *busy, *(lane.label for lane in lanes)])
    return {pipe: at % COLOURS for at, pipe in enumerate(pipes)}


def _path_band(simulation: Simulation, path: Column, shown: Column) -> Band:
    """Each instruction on the path, after the delay that came before it."""
    timeline, lanes, colours = simulation.timeline, simulation.lanes, pipe_colours(simulation)
    names = ON_A_GPU if simulation.launches else {}
    labels = [Label(names.get(n, n), DELAY_TONES[n]) for n in (DISPATCH, LATENCY, BARRIERS)]
    pipe = len(labels) + timeline.track[path] % len(lanes)
    labels += [Label(lane.label, colours[lane.label]) for lane in lanes]
    setter, held_by = np.full(len(timeline), UNKNOWN), timeline.extra["held_by"][path]
    setter[timeline.dependencies[:, 1]] = timeline.dependencies[:, 0]
    is_barrier = timeline.extra["role"][path] == Role.BARRIER
    delay = np.select([held_by < 0, is_barrier, setter[path] == held_by], [0, 2, 1], 0)
    edges = np.maximum.accumulate(np.r_[0, np.c_[timeline.start[path], timeline.end[path]].ravel()])
    row = np.where(np.isin(path, shown), shown.searchsorted(path), UNKNOWN)
    rows = np.c_[np.full(len(path), UNKNOWN), row].ravel()
    return Band(edges[:-1], edges[1:], np.c_[delay, pipe].ravel(), labels, rows)


def simulated_timeline(simulation: Simulation, core: int, path: Column) -> dict[str, Any] | None:
    """Of one core. What never ends has no critical path."""
    trace, lanes, colours = simulated_trace(simulation), simulation.lanes, pipe_colours(simulation)
    own = np.flatnonzero(trace.timeline.track // len(lanes) == core)
    timeline, has_ended = trace.timeline.select(own), simulation.total_cycles is not None
    short = abridged_apart(timeline.names)

    def label_of(row: int) -> Label:
        name, lane = timeline.names[timeline.name[row]], lanes[timeline.track[row] % len(lanes)]
        full_name = whole_name(name) if name != short[name] else ""
        return Label(short[name], colours[lane.label], full_name)

    @cache
    def origin_at(source: str) -> Origin:
        return Origin(lines=(SourceLine(abridged(source)),) if source else ())

    def origins_of(rows: Column) -> list[Origin]:
        sources = map(simulation.source_of, timeline.extra["instruction"][rows].tolist())
        return list(map(origin_at, sources))

    band = _path_band(simulation, path, own) if has_ended else None
    if not (data := timeline_data(replace(trace, timeline=timeline), label_of, origins_of, band)):
        return None
    if simulation.cores > 1:
        which = "ends last" if has_ended else "gets furthest"
        data["notes"].append(f"This is core {core}, which {which} of the {simulation.cores}.")
    if not has_ended:
        data["notes"].append("This is what ran before it stopped, so there is no critical path.")
    if simulation.launches:
        data["notes"].append(_ONE_BLOCK)
    return data
