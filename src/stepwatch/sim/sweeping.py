"""`stepwatch.sim.sweep`: a grid of parameters, ranked, on all local cores."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from math import inf, prod
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.errors import BadArgumentError, StepwatchError
from stepwatch.outputs import terminal
from stepwatch.sim.kernel_files import Function, Kernel, check_parameters, find
from stepwatch.sim.launching import DEFAULT_MACHINE, Settings, problem_dicts, run
from stepwatch.simulator.machine import load_machine
from stepwatch.timeline.formats import FORMAT
from stepwatch.timeline.simulation import Problem

_MOST_TRIALS = 1_000_000
_CANNOT_RUN = ("deadlock", "overflow", "invalid")
_job: tuple[Function | Path, Settings]  # a worker's


class Trial(NamedTuple):
    """`time_us` is None for a configuration that cannot run."""

    params: dict[str, Any]
    time_us: float | None
    total_cycles: int | None
    limiting_pipe: str | None
    problems: list[Problem]


def _trial(kernel: Function | Path, settings: Settings, params: dict[str, Any]) -> Trial:
    try:
        with redirect_stdout(sys.stderr):
            result = run(kernel, settings, (), params)
    except StepwatchError as error:
        return Trial(params, None, None, None, [Problem("invalid", str(error))])
    if any(problem.kind in _CANNOT_RUN for problem in result.problems):
        return Trial(params, None, None, None, result.problems)
    pipe = result.explanation.limiting_pipe if result.explanation else None
    return Trial(params, result.time_us, result.total_cycles, pipe, result.problems)


def _start_worker(kernel: Kernel, settings: Settings) -> None:
    global _job
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    with redirect_stdout(sys.stderr):
        _job = (find(kernel), settings)


def _work(params: dict[str, Any]) -> Trial:
    return _trial(*_job, params)


def _local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _trials(
    kernel: Kernel, settings: Settings, grid: list[dict[str, Any]], jobs: int
) -> Iterator[tuple[int, Trial]]:
    if jobs == 1:
        found = find(kernel)
        yield from ((i, _trial(found, settings, params)) for i, params in enumerate(grid))
        return
    # A forked worker has the function already, so it need not be one that pickles.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (kernel, settings))
    try:
        pending = {pool.submit(_work, params): i for i, params in enumerate(grid)}
        yield from ((pending[future], future.result()) for future in as_completed(pending))
    except BrokenProcessPool as error:
        raise StepwatchError(
            "a sweep's worker died, perhaps for want of memory: use fewer jobs"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def sweep(
    kernel: Kernel,
    grid: Mapping[str, Any],
    *,
    machine: str | os.PathLike[str] = DEFAULT_MACHINE,
    cores: int | None = None,
    l2: bool = False,
    warm: bool = False,
    auto_sync: bool = False,
    jobs: int | None = None,
    on_progress: Callable[[int, int], object] | None = None,
) -> list[Trial]:
    """Every combination of the grid's values, fastest first. It writes no files.

    `jobs` is the number of processes. `on_progress` gets how many are done, and of how many.
    """
    settings = Settings(load_machine(machine), cores, l2, warm, auto_sync)
    axes = {
        name: list(values)
        if isinstance(values, Iterable) and not isinstance(values, str)
        else [values]
        for name, values in grid.items()
    }
    if not 0 < (count := prod(map(len, axes.values()))) <= _MOST_TRIALS:
        raise BadArgumentError(
            f"a sweep needs from 1 to {_MOST_TRIALS:,} configurations, not {count:,}"
        )
    if jobs is not None and jobs < 1:
        raise BadArgumentError(f"jobs must be 1 or more, not {jobs}")
    check_parameters(find(kernel), (), axes)
    combinations = [
        dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())
    ]
    done: dict[int, Trial] = {}
    for number, trial in _trials(
        kernel, settings, combinations, min(count, jobs or _local_cores())
    ):
        done[number] = trial
        if on_progress:
            on_progress(len(done), count)
    trials = [done[number] for number in range(count)]
    return sorted(trials, key=lambda trial: inf if trial.time_us is None else trial.time_us)


def sweep_record(trials: list[Trial]) -> dict[str, Any]:
    results = [each._asdict() | {"problems": problem_dicts(each.problems)} for each in trials]
    return {"format": FORMAT, "results": results}


def sweep_text(trials: list[Trial]) -> str:
    """Parameters with only one value are left out."""
    first = trials[0].params
    best = next((trial.time_us for trial in trials if not trial.problems), None)
    varied = [name for name in first if any(t.params[name] != first[name] for t in trials)] or list(
        first
    )
    rows = [[*varied, "time (us)", "vs best sound", "limit", "problems"]]
    messages: dict[str, str] = {}
    for params, time_us, _, pipe, problems in trials:
        times = (
            ["-", "-"]
            if time_us is None
            else [f"{time_us:.2f}", f"{time_us / best:.2f}" if best else "-"]
        )
        kinds = ", ".join(dict.fromkeys(problem.kind for problem in problems))
        rows.append([*(str(params[name]) for name in varied), *times, pipe or "-", kinds])
        messages |= {each.kind: each.message for each in problems if each.kind not in messages}
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows]
    lines += [""] * bool(messages) + [
        f"The first {kind}: {words}" for kind, words in messages.items()
    ]
    return "".join(f"{terminal.printable(line)}\n" for line in lines)
