"""Fits a GPU's constants to measured launches."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import structs
from scipy.optimize import least_squares

from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.machine import Details, Gpu, Timing
from stepwatch.sim.gpu.timing import Batch
from stepwatch.sim.gpu.workload import Workload

_PULL = 0.2  # towards the starting values, so that what the data does not show stays put
_REACH, _LARGE_ERROR = 8, 0.08
_RANKING = 2  # the weight of the order among a problem's quickest configurations


def speeds_of(measured_us: Floats, problems: Sequence[Hashable]) -> Floats:
    """As shares of the best for the same problem."""
    best: dict[Hashable, float] = {}
    for us, problem in zip(measured_us.tolist(), problems, strict=True):
        best[problem] = min(us, best.get(problem, us))
    return np.asarray(np.array([best[problem] for problem in problems]) / measured_us)


def fit(
    gpu: Gpu,
    workloads: Sequence[Workload],
    measured_us: Floats,
    problems: Sequence[Hashable],
    weights: Floats,
    *,
    with_details: bool = False,
    at_most: dict[str, float] | None = None,
) -> Gpu:
    """Least squares on the logarithms, in which an outlier counts for less."""
    batch, details = Batch(workloads, gpu), gpu.details or Details()
    given = structs.asdict(gpu.timing) | (structs.asdict(details) if with_details else {})
    start, count = np.log([*given.values()]), len(Timing.__struct_fields__)
    low, high = start - np.log(_REACH), start + np.log(_REACH)
    for place, name in enumerate(given):
        low[place] = -1e-9 if name == "sharing_power" else low[place]
        high[place] = np.log(
            ({"sharing_power": 30} | (at_most or {})).get(name, np.exp(high[place]))
        )
    numbers = {problem: at for at, problem in enumerate(dict.fromkeys(problems))}
    group, near = np.array([*map(numbers.get, problems)]), speeds_of(measured_us, problems) ** 8

    def tables(values: list[float]) -> tuple[Timing, Details]:
        return Timing(*values[:count]), Details(*values[count:]) if with_details else details

    def errors(logs: Floats) -> Floats:
        timing, details = tables(np.exp(logs).tolist())
        found = np.log(batch.times_us(timing, details=details) / measured_us)
        shift = (np.bincount(group, near * found) / np.bincount(group, near))[group]
        found = np.r_[weights * found, _RANKING * weights * near * (found - shift)]
        softened = found * np.sqrt(2 / (1 + np.hypot(1, found / _LARGE_ERROR)))
        return np.asarray(np.r_[softened, _PULL * (logs - start)])

    def slopes(logs: Floats) -> Floats:
        """Over a step long enough to see past the corners that `max` makes."""
        here, steps = errors(logs), 0.02 * np.eye(len(logs))
        return np.array([(errors(logs + step) - here) / 0.02 for step in steps]).T

    best = least_squares(errors, start, slopes, (low, high), ftol=5e-4, max_nfev=25)
    timing, details = tables([max(1e-3, float(f"{value:.4g}")) for value in np.exp(best.x)])
    return structs.replace(gpu, timing=timing, details=details)
