"""Runs a sweep's configurations: here, in local processes, or on a Dask cluster."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from functools import lru_cache
from typing import Any

from stepwatch.cluster import dask_client
from stepwatch.errors import StepwatchError
from stepwatch.host import usable_cores
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.kernel_files import BUILT_IN, Found, Function, Kernel, find
from stepwatch.sim.launching import Settings, run
from stepwatch.sim.simulation import Problem, Trial

Grid = list[dict[str, Any]]
_CANNOT_RUN = ("deadlock", "overflow", "invalid")
_TASKS_PER_THREAD = 16
_job: tuple[Found, Settings]  # a local worker's


def _trial(kernel: Found, settings: Settings, params: dict[str, Any]) -> Trial:
    try:
        result = run(kernel, settings, (), params)
    except StepwatchError as error:
        return Trial(params, None, None, None, [Problem("invalid", str(error))])
    if any(problem.kind in _CANNOT_RUN for problem in result.problems):
        return Trial(params, None, None, None, result.problems)
    pipe = result.explanation.limiting_pipe if result.explanation else None
    trial = Trial(params, result.time_us, result.total_cycles, pipe, result.problems)
    trial.error = result.error
    return trial


def _start_worker(kernel: Kernel, settings: Settings) -> None:
    global _job
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    sys.stdout = sys.stderr
    _job = (find(kernel, settings.machine, settings.cores), settings)


def _work(params: dict[str, Any]) -> Trial:
    return _trial(*_job, params)


def locally(
    kernel: Kernel, settings: Settings, grid: Grid, jobs: int | None
) -> Iterator[tuple[int, Trial]]:
    if (jobs := min(len(grid), jobs or usable_cores())) == 1:
        found = find(kernel, settings.machine, settings.cores)
        for number, params in enumerate(grid):
            with redirect_stdout(sys.stderr):
                trial = _trial(found, settings, params)
            yield number, trial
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


@lru_cache(maxsize=4)
def _found_in(sweep: str, kernel: str, gpu: Gpu | None, cores: int | None) -> Found:
    """Once a sweep, since the file may have changed before the next."""
    return find(kernel, gpu, cores)


def _on_a_worker(sweep: str, kernel: Function | str, settings: Settings, part: Grid) -> list[Trial]:
    gpu = settings.machine if isinstance(settings.machine, Gpu) else None
    found = _found_in(sweep, kernel, gpu, settings.cores) if isinstance(kernel, str) else kernel
    return [_trial(found, settings, params) for params in part]


def on_a_cluster(
    kernel: Kernel, settings: Settings, grid: Grid, address: str
) -> Iterator[tuple[int, Trial]]:
    """Each worker needs stepwatch, and a kernel's file."""
    sent = kernel if callable(kernel) or kernel in BUILT_IN else os.path.abspath(kernel)
    with dask_client(address, "the sweep") as client:
        from distributed import as_completed

        size = -(-len(grid) // (_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))))
        sweep = uuid.uuid4().hex
        pending = {
            client.submit(_on_a_worker, sweep, sent, settings, grid[at : at + size], pure=False): at
            for at in range(0, len(grid), size)
        }
        for future in as_completed(pending, loop=client.loop):
            yield from enumerate(future.result(), pending[future])
