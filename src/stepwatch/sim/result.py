"""What a simulated launch returns."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stepwatch.errors import BadArgumentError
from stepwatch.files.defaults import TRACE_EVENTS
from stepwatch.files.formats import FORMAT
from stepwatch.files.writing import write_whole, writing
from stepwatch.recording.trace import Trace
from stepwatch.report.base import RunReport
from stepwatch.report.page.model import Page
from stepwatch.sim.analysis.advice import advise
from stepwatch.sim.analysis.explanation import Explanation, explain
from stepwatch.sim.analysis.pipe_usage import UnitUsage, core_usage, unit_usage
from stepwatch.sim.output import files as sim_files
from stepwatch.sim.output.text import problem_dicts, report_text
from stepwatch.sim.simulation import Problem, Simulation
from stepwatch.sim.tile.program import Program
from stepwatch.sim.tile.streams import stream_lines


class Result(RunReport):
    """One simulated launch. `str(result)` is the report."""

    def __init__(self, program: Program | None, simulation: Simulation) -> None:
        self._program, self._simulation = program, simulation
        self.name, self.cores = simulation.name, simulation.cores
        self.total_cycles, self.time_us = simulation.total_cycles, simulation.time_us
        self.error = simulation.error
        self.instructions, self.sync_events = simulation.instructions, simulation.sync_events
        self.problems: list[Problem] = list(simulation.problems)
        self.notes: list[str] = list(simulation.notes)
        self.trace_note: str | None = None  # if the trace that was written holds only a part

    @cached_property
    def _units(self) -> list[UnitUsage]:
        return unit_usage(self._simulation)

    @property
    def pipes(self) -> list[dict[str, int]]:
        """For each core, busy cycles by the report's row."""
        return [dict(core) for core in core_usage(self._units)]

    @cached_property
    def explanation(self) -> Explanation | None:
        """None after a deadlock, or if nothing took any time."""
        return explain(self._simulation)

    @property
    def advice(self) -> list[str]:
        return advise(self._simulation, self.explanation) if self.explanation else []

    def to_dict(self) -> dict[str, Any]:
        found = self.explanation
        return {
            "format": FORMAT,
            "op_name": self.name,
            "machine": self._simulation.machine,
            "cores": self.cores,
            "l2": self._simulation.traffic.has_cache,
            "instructions": self.instructions,
            "sync_events": self.sync_events,
            "total_cycles": self.total_cycles,
            "time_us": self.time_us,
            "launch_us": self._simulation.launch_us,
            "problems": problem_dicts(self.problems),
            "pipes": self.pipes,
            "explanation": found
            and asdict(found)
            | {"critical_lines": [line._asdict() for line in found.critical_lines]},
            "advice": self.advice,
            "notes": self.notes,
        }

    def write(self, folder: str | os.PathLike[str], trace_events: int = TRACE_EVENTS) -> list[Path]:
        """Writes the trace and the summary CSV, and returns their paths."""
        trace_path, csv_path = sim_files.paths_in(Path(folder), self.name)
        stream = self._program and self._program.file
        if stream and trace_path.exists() and trace_path.samefile(stream):
            raise BadArgumentError(f"the trace would replace {stream}: choose another folder")
        pieces, note = sim_files.trace(self._simulation, trace_events)
        self.trace_note, self.notes = note, [*self._simulation.notes, *filter(None, [note])]
        with writing(folder):
            Path(folder).mkdir(parents=True, exist_ok=True)
            write_whole(csv_path, sim_files.summary_csv(self._simulation, self._units))
            write_whole(trace_path, pieces)
        return [trace_path, csv_path]

    def save_stream(self, path: str | os.PathLike[str]) -> None:
        """Writes what the kernel issued as an instruction stream."""
        if not self._program:
            raise BadArgumentError("a Triton kernel has no instruction stream to save")
        with writing(path):
            write_whole(Path(path), stream_lines(self._program))

    def _page(self) -> Page:
        from stepwatch.sim.output.page import simulated_page

        return simulated_page(self._simulation, self.explanation, self.advice)

    def _trace(self) -> Trace:
        from stepwatch.sim.output.trace import simulated_trace

        trace = simulated_trace(self._simulation)
        return replace(trace, timeline=trace.timeline.in_nanoseconds(self._simulation.clock_ghz))

    def _trace_pieces(self) -> Iterator[bytes]:
        return sim_files.trace(self._simulation, TRACE_EVENTS)[0]

    def text(self, width: int | None = None) -> str:
        return report_text(self._simulation, self._units, self.explanation, self.advice, width)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        kinds = ", ".join(dict.fromkeys(problem.kind for problem in self.problems)) or "none"
        return f"<Result: {self.name}, {self.total_cycles} cycles, problems: {kinds}>"
