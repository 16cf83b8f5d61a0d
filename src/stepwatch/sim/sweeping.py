"""`stepwatch.sim.sweep`: a grid of parameters, ranked, on all local cores."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from math import inf, prod
from typing import Any

from stepwatch.errors import BadArgumentError
from stepwatch.sim.kernel_files import Kernel, check_parameters, find
from stepwatch.sim.launching import settings_for
from stepwatch.sim.simulation import Trial
from stepwatch.sim.trials import locally, on_a_cluster

_MOST_TRIALS = 1_000_000


def sweep(
    kernel: Kernel,
    grid: Mapping[str, Any],
    *,
    machine: str | os.PathLike[str] | None = None,
    cores: int | None = None,
    l2: bool = False,
    warm: bool = False,
    auto_sync: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[int, int], object] | None = None,
) -> list[Trial]:
    """Every combination of the grid's values, fastest first. It writes no files.

    `jobs` is the number of local processes, or `scheduler` a Dask cluster's address.
    `on_progress` gets how many are done, and of how many.
    """
    found = find(kernel, machine, cores)
    settings = settings_for(found, machine, cores, l2, warm, auto_sync, is_sweep=True)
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
    check_parameters(found, (), axes)
    combinations = [
        dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())
    ]
    done: dict[int, Trial] = {}
    if scheduler is None:
        results = locally(kernel, settings, combinations, jobs)
    else:
        results = on_a_cluster(kernel, settings, combinations, scheduler)
    for number, trial in results:
        done[number] = trial
        if on_progress:
            on_progress(len(done), count)
    trials = [done[number] for number in range(count)]
    return sorted(trials, key=lambda trial: inf if trial.time_us is None else trial.time_us)
