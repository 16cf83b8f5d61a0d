"""A simulated launch's files: the summary CSV and the trace."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stepwatch.analysis.critical_path import critical_path
from stepwatch.report.chrome_trace import Part, Place, file_pieces
from stepwatch.sim.analysis.pipe_usage import UnitUsage
from stepwatch.sim.simulation import Simulation

_WINDOW = ("total_cycles", "active_start_cycle", "active_end_cycle", "active_cycles", "busy_cycles")
_LONGEST_NAME_BYTES = 200


def paths_in(folder: Path, name: str) -> tuple[Path, Path]:
    """The trace's and the CSV's. A name never leads out of the folder."""
    stem = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.', "_", name)
    encoding = sys.getfilesystemencoding()
    stem = stem.encode(encoding, "ignore")[:_LONGEST_NAME_BYTES].decode(encoding, "ignore") or "_"
    return folder / f"{stem}.json", folder / f"{stem}_pipeline_summary.csv"


def summary_csv(simulation: Simulation, units: Sequence[UnitUsage]) -> bytes:
    pipes = list(dict.fromkeys(lane.pipe for lane in simulation.lanes))
    by_pipe = sorted(simulation.lanes, key=lambda lane: pipes.index(lane.pipe))
    labels = list(dict.fromkeys(lane.label for lane in by_pipe))
    headings = ["_".join([*re.findall(r"\w+", label.lower()), "cycles"]) for label in labels]
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["op_name", "core_id", "unit", *_WINDOW, *headings])
    for core, unit, total, start, end, busy in units:
        window = (total, start, end, end - start, sum(busy.values()))
        cells = (_as_text(simulation.name), core, _as_text(unit), *window)
        writer.writerow([*cells, *(busy.get(label, 0) for label in labels)])
    return file.getvalue().encode(errors="replace")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    cell = re.sub(r"[\x00-\x1f]", " ", cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def trace(simulation: Simulation, most_events: int) -> tuple[Iterator[bytes], str | None]:
    """The file's pieces, and a note if it holds only a part of the launch."""
    timeline, lanes, note = simulation.timeline, simulation.lanes, None
    is_critical = np.zeros(len(timeline), bool)
    is_critical[critical_path(timeline)] = True
    if len(timeline) > most_events:
        core = timeline.track // len(lanes)
        cores = int(np.bincount(core).cumsum().searchsorted(most_events, "right"))
        kept, part = core < cores, f"{cores} of the {simulation.cores} cores"
        if not kept.any():
            kept = core == core.min()
            until = np.partition(timeline.start[kept], most_events)[most_events]
            kept, part = kept & (timeline.start < until), f"one core's first {until:,} cycles"
        note = f"the trace holds only {part}, to keep it to {most_events:,} events"
        timeline, is_critical = timeline.select(kept), is_critical[kept]
    places = [
        Place(f"core {core} (1 µs is 1 cycle)", f"{lane.unit} {lane.pipe}")
        for core in range(simulation.cores)
        for lane in lanes
    ]
    rows, critical = timeline.extra["instruction"].tolist(), is_critical.tolist()

    def details(span: int, _: int) -> dict[str, object]:
        found: dict[str, object] = {"source": simulation.source_of(rows[span])}
        return {"args": found | {"critical": True} if critical[span] else found}

    remarks = {
        "op_name": simulation.name,
        "machine": simulation.machine,
        "time_unit": "cycles",
        "clock_ghz": simulation.clock_ghz,
        **({"note": note} if note else {}),
    }
    whole = Part(timeline, places, details, {"name": "flag", "cat": "sync"})
    return file_pieces([whole], remarks), note
