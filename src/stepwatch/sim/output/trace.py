"""A simulated launch as a trace, so that the page and `report` serve it too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.recording.trace import Kind, Trace, Track
from stepwatch.sim.simulation import Simulation


def simulated_trace(simulation: Simulation) -> Trace:
    """It is still in cycles. Flags and barriers, which take none, are remarks."""
    timeline = simulation.timeline
    kind = np.where(timeline.end > timeline.start, Kind.KERNEL, Kind.REMARK).astype(np.int8)
    tracks = [
        Track(f"{lane.unit} {lane.pipe}", str(core), f"core {core}")
        for core in range(simulation.cores)
        for lane in simulation.lanes
    ]
    timeline = replace(timeline, extra={**timeline.extra, "kind": kind})
    return Trace(simulation.name, timeline, tracks, origin="simulated")
