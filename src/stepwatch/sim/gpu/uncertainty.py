"""How far a predicted time can be trusted: the truth is that near it, nine times in ten."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.machine import Errors, Gpu
from stepwatch.sim.gpu.timing import PIPES, Timed
from stepwatch.sim.gpu.workload import Workload
from stepwatch.words import first_few

_MANY_SPILLS = 64
# No corpus can calibrate these two, so they are set wide. They are logarithms of a factor.
_ASSUMED, _UNMEASURED = 0.3, 1.2


def _doubts_of(work: Workload) -> tuple[float, ...]:
    launch, found = work.launch, work.resources
    return (
        np.log1p(found.spills / _MANY_SPILLS),
        found.spills > 0 and not launch.compiled,
        launch.is_guessed,
        bool(launch.unmeasured),
    )


def doubts(works: Sequence[Workload], timed: Timed, gpu: Gpu) -> tuple[Floats, Floats]:
    """A row for each launch, of what each of `Errors` weighs. Then what no fit has a part in."""
    running = timed.total / (timed.total + 1e3 * gpu.clock_ghz * gpu.timing.launch_us)
    busy = dict(zip(PIPES, np.clip(timed.busy.T / timed.total, 0, 1), strict=True))
    # A launch that runs at the rate of memory or of dispatch hides what else is wrong.
    rest = running * (1 - np.maximum(busy["HBM"], busy["block dispatch"]))
    waiting = running * (1 - np.max([*busy.values()], axis=0))
    spills, unsure, guessed, unmeasured = np.array([_doubts_of(each) for each in works], float).T
    scattered = [
        min(1, (b.scattered + b.holed + b.atomic) / (b.distinct + b.written + 1))
        for b in (each.bytes for each in works)
    ]
    columns = (
        np.ones(len(works)),
        rest * (1 - busy["TENSOR"]),
        waiting,
        running * scattered,
        running * spills,
        running * unsure,
    )
    return np.array(columns).T, running * (_ASSUMED * guessed + _UNMEASURED * unmeasured)


def errors(works: Sequence[Workload], timed: Timed, gpu: Gpu) -> Floats:
    """Shares: the truth is from `time / (1 + error)` to `time * (1 + error)`."""
    weighed, beyond = doubts(works, timed, gpu)
    return np.asarray(np.expm1(weighed @ structs.astuple(gpu.error or Errors()) + beyond))


def cautions(works: Sequence[Workload]) -> Iterator[str]:
    for launch in {each.launch.name: each.launch for each in works}.values():
        if launch.unmeasured:
            yield (
                f"The time of {launch.name} is rough: no kernel with "
                f"{first_few(launch.unmeasured)} has been measured."
            )
    by_spills = sorted(works, key=lambda each: each.resources.spills)
    for name, work in {each.launch.name: each for each in by_spills}.items():
        if work.resources.spills and not work.launch.compiled:
            yield (
                f"The time of {name} is rough: its spills are our estimate, and the compiler may "
                "make none or far more."
            )
        elif work.resources.spills >= _MANY_SPILLS:
            yield f"The time of {name} is rough: what so many spills cost is hard to predict."
