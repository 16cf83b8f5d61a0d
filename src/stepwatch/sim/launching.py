"""`stepwatch.sim.launch`, and its result."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

from stepwatch.analysis.advice import advise
from stepwatch.analysis.explanation import Explanation, explain
from stepwatch.analysis.pipe_usage import UnitUsage, core_usage, unit_usage
from stepwatch.errors import BadArgumentError
from stepwatch.outputs import sim_files
from stepwatch.outputs.files import write_whole, writing
from stepwatch.outputs.page.model import Page
from stepwatch.outputs.shown import Shown
from stepwatch.outputs.sim_report import report_text
from stepwatch.sim.kernel_files import (
    Function,
    Kernel,
    check_no_clash,
    check_parameters,
    find,
    name_of,
)
from stepwatch.simulator.autosync import with_sync
from stepwatch.simulator.language.recording import record
from stepwatch.simulator.machine import Machine, load_machine
from stepwatch.simulator.program import Program
from stepwatch.simulator.simulate import simulate
from stepwatch.simulator.streams import read_stream, stream_lines
from stepwatch.timeline.formats import FORMAT
from stepwatch.timeline.simulation import Problem, Simulation
from stepwatch.timeline.trace import Trace

DEFAULT_MACHINE, DEFAULT_FOLDER, TRACE_EVENTS = "ascend910b", "perf_sim_output", 300_000


@dataclass(frozen=True)
class Settings:
    machine: Machine
    cores: int | None = None
    l2: bool = False
    warm: bool = False
    auto_sync: bool = False

    def __post_init__(self) -> None:
        cores, most = self.cores, self.machine.cores
        if cores is not None and not (isinstance(cores, Integral) and 1 <= cores <= most):
            raise BadArgumentError(
                f"cores must be from 1 to {self.machine.name}'s {most}, not {cores!r}"
            )


class Result(Shown):
    """One simulated launch. `str(result)` is the report."""

    def __init__(self, program: Program, simulation: Simulation) -> None:
        self._program, self._simulation = program, simulation
        self.name, self.cores = simulation.name, simulation.cores
        self.total_cycles, self.time_us = simulation.total_cycles, simulation.time_us
        self.instructions, self.sync_events = simulation.instructions, simulation.sync_events
        self.problems: list[Problem] = list(simulation.problems)
        self.notes: list[str] = []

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
        stream = self._program.file
        if stream and trace_path.exists() and trace_path.samefile(stream):
            raise BadArgumentError(f"the trace would replace {stream}: choose another folder")
        pieces, note = sim_files.trace(self._simulation, trace_events)
        self.notes = [note] if note else []
        with writing(folder):
            Path(folder).mkdir(parents=True, exist_ok=True)
            write_whole(csv_path, sim_files.summary_csv(self._simulation, self._units))
            write_whole(trace_path, pieces)
        return [trace_path, csv_path]

    def save_stream(self, path: str | os.PathLike[str]) -> None:
        """Writes what the kernel issued as an instruction stream."""
        with writing(path):
            write_whole(Path(path), stream_lines(self._program))

    def _page(self) -> Page:
        from stepwatch.outputs.page.simulated import simulated_page

        return simulated_page(self._simulation, self.explanation, self.advice)

    def _trace(self) -> Trace:
        from stepwatch.analysis.traces.views import simulated_trace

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


def problem_dicts(problems: Sequence[Problem]) -> list[dict[str, Any]]:
    return [problem._asdict() | {"sources": list(problem.sources)} for problem in problems]


def run(
    kernel: Function | Path, settings: Settings, arguments: Sequence[Any], values: Mapping[str, Any]
) -> Result:
    machine, cores = settings.machine, settings.cores
    check_parameters(kernel, arguments, values)
    if isinstance(kernel, Path):
        program = read_stream(kernel, machine)
        if program.cores > (cores or machine.cores):
            raise BadArgumentError(
                f"{kernel} uses {program.cores} cores, and only {cores or machine.cores} are given"
            )
        program = replace(program, cores=cores or program.cores)
    else:
        program = record(
            partial(kernel, *arguments, **values), name_of(kernel), machine, cores or 1
        )
    if settings.auto_sync:
        program = with_sync(program, machine)
    return Result(program, simulate(program, machine, settings.l2, settings.warm))


def launch(
    kernel: Kernel,
    /,
    *arguments: Any,
    machine: str | os.PathLike[str] = DEFAULT_MACHINE,
    cores: int | None = None,
    l2: bool = False,
    warm: bool = False,
    auto_sync: bool = False,
    out: str | os.PathLike[str] | None = DEFAULT_FOLDER,
    **parameters: Any,
) -> Result:
    """Simulates one launch. A faulty kernel gives `problems`, and a malformed one an error.

    Args:
        kernel: A function, a built-in name, a stream's path or "file.py:function". A function is
            called once for each unit of each core, with `arguments` and `parameters`.
        machine: A built-in name or a TOML file.
        cores: By default 1, or as many as a stream uses.
        l2: Model the cache, starting empty. Otherwise every byte crosses HBM.
        warm: Model the cache, starting as an earlier launch of the same kernel left it.
        auto_sync: Insert the flags and barriers that each unit's data dependencies need.
        out: The folder for the trace and the summary CSV. None writes nothing.
    """
    settings = Settings(load_machine(machine), cores, l2, warm, auto_sync)
    found = find(kernel)
    given = {"machine": machine != DEFAULT_MACHINE, "cores": cores, "l2": l2, "warm": warm}
    given |= {"auto_sync": auto_sync, "out": out not in (None, DEFAULT_FOLDER)}
    check_no_clash(found, len(arguments), [name for name, is_given in given.items() if is_given])
    result = run(found, settings, arguments, parameters)
    if out is not None:
        result.write(out)
    return result
