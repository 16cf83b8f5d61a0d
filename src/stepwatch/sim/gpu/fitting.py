"""Fits a GPU's timing constants to measured launches."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.optimize import least_squares

from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.machine import Gpu, Timing
from stepwatch.sim.gpu.timing import Batch
from stepwatch.sim.gpu.workload import Workload

_PULL = 0.15  # towards the starting values, so that what the data does not show stays put
_REACH, _LARGE_ERROR = 8, 0.08


def weights_of(measured_us: Floats, problems: Sequence[object]) -> Floats:
    """A configuration counts by how near it is to the best for its problem."""
    best: dict[object, float] = {}
    for us, problem in zip(measured_us.tolist(), problems, strict=True):
        best[problem] = min(us, best.get(problem, us))
    return np.asarray(np.array([best[problem] for problem in problems]) / measured_us)


def fit(gpu: Gpu, workloads: Sequence[Workload], measured_us: Floats, weights: Floats) -> Gpu:
    """Least squares on the logarithms, in which an outlier counts for less."""
    batch, start = Batch(workloads, gpu), np.log(msgspec.structs.astuple(gpu.timing))
    low, high = start - np.log(_REACH), start + np.log(_REACH)
    power = Timing.__struct_fields__.index("sharing_power")
    low[power], high[power] = 0, np.log(30)
    for k, v in dict(hbm_tb_per_s=3.3, l2_mib=40, dirty_mib=32).items():
        high[Timing.__struct_fields__.index(k)] = np.log(v) + 1e-3

    def errors(logs: Floats) -> Floats:
        found = np.log(batch.times_us(Timing(*np.exp(logs).tolist())) / measured_us)
        found *= weights
        softened = found * np.sqrt(2 / (1 + np.hypot(1, found / _LARGE_ERROR)))
        return np.asarray(np.r_[softened, _PULL * (logs - start)])

    def slopes(logs: Floats) -> Floats:
        """Over a step long enough to see past the corners that `max` makes."""
        here, steps = errors(logs), 0.02 * np.eye(len(logs))
        return np.array([(errors(logs + step) - here) / 0.02 for step in steps]).T

    best = least_squares(errors, start, slopes, (low, high), ftol=3e-4, max_nfev=25)
    rounded = (max(1e-3, float(f"{value:.4g}")) for value in np.exp(best.x))
    return msgspec.structs.replace(gpu, timing=Timing(*rounded))
