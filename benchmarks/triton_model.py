"""The model against measured kernels of many kinds. It needs PyTorch and Triton, and no GPU.

python benchmarks/triton_model.py          # on kinds that no fit has seen, timed on an H200
python benchmarks/triton_model.py --cross  # each fitted kind, from a fit without it
python benchmarks/triton_model.py --fit    # that too, and prints the tables of h100.toml
"""

import csv
import multiprocessing
import statistics
import sys
from ast import literal_eval
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import triton_tiles
from common import HERE, print_table
from msgspec import structs
from scipy.optimize import linprog
from triton_kinds import FITTED, UNSEEN, cases_of

from stepwatch.host import usable_cores
from stepwatch.sim.gpu import uncertainty
from stepwatch.sim.gpu.fitting import fit, speeds_of
from stepwatch.sim.gpu.machine import Details, Errors, Timing
from stepwatch.sim.gpu.timing import Batch
from stepwatch.sim.gpu.workload import workload
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launcher.capturing import capture
from stepwatch.sim.triton.records import Compiled

H100, H200, FOLDS = load_gpu("h100"), load_gpu("h200"), 5
COVERED = 0.95  # over nine in ten, since the model's form was chosen on these kinds
TILED = {"triton_gemm": 1.6, "triton_attention": 7}  # their weights
# Round figures to start from, so that no fit starts at the answer.
START = Timing(
    4, 1, 600, 150, 1.5, 200, 600, 3, 30, 20, 50, 64, 1, 2, 128, 2048, 0.8, 100, 40, 128, 2, 0.1,
    0.1, 200, 0.5, 30, 20, 3,
)  # fmt: skip
PHYSICAL = {"hbm_tb_per_s": 3.35, "l2_mib": 50, "dirty_mib": 32}


class Row(NamedTuple):
    case: tuple
    us: float
    estimated: object  # its workload
    compiled: object


def row_of(case, us, compiled=None):
    (launch,) = capture(case.launch, H100).launches
    work = workload(launch, H100)
    return Row(
        case, us, work, workload(replace(launch, compiled=compiled), H100) if compiled else work
    )


def measured(families, name="kinds"):
    """Each case, its time or None, and what the compiler gave."""
    cases = {case: case for family in families for case in cases_of(family)}
    with (HERE / "h100" / f"{name}.csv").open() as file:
        for kind, problem, tiles, us, *used in list(csv.reader(file))[1:]:
            if case := cases.get((kind, literal_eval(problem), literal_eval(tiles))):
                yield case, float(us) if us else None, Compiled(*(int(n or 0) for n in used))


def fitted(rows):
    us, problems = np.array([row.us for row in rows]), [row.case[:2] for row in rows]
    speeds, tiled = speeds_of(us, problems), np.array([TILED.get(r.case[0], 0) for r in rows])
    # Most of the two tiled kernels' configurations are ones that nobody would keep.
    weights = np.where(tiled, tiled * speeds, speeds**0.3)
    start, works = (
        structs.replace(H100, timing=START, details=Details()),
        [r.compiled for r in rows],
    )
    return fit(start, works, us, problems, weights, with_details=True, at_most=PHYSICAL)


def predicted(rows, gpu):
    """With the compiler's resources and then ours: for each row, its time and its doubts."""
    found = []
    for works in ([row.compiled for row in rows], [row.estimated for row in rows]):
        batch = Batch(works, gpu)
        doubts = uncertainty.doubts(works, batch.time(gpu.timing), gpu)
        found.append(np.c_[(batch.times_us(gpu.timing), *doubts)])
    return np.array(found)


def errors_for(rows, guesses):
    """Quantile regression, with no weight below zero."""
    others = [row.case[0] not in TILED for row in rows]
    table = np.concatenate(guesses[:, others])
    missed = abs(np.log(table[:, 0] / np.tile(np.array([row.us for row in rows])[others], 2)))
    doubts, bounds = table[:, 1:-1], (COVERED - 1, COVERED)
    dual = linprog(table[:, -1] - missed, doubts.T, np.zeros(doubts.shape[1]), bounds=bounds)
    return Errors(*(abs(round(each, 3)) for each in dual.ineqlin.marginals.tolist()))


def scores(rows, guesses, errors):
    us, times = np.array([row.us for row in rows]), guesses[:, 0]
    off, widths = abs(times / us - 1), guesses[:, 1:] @ (*structs.astuple(errors), 1)
    problems = defaultdict(list)
    for row, time in zip(rows, times, strict=True):
        problems[row.case[:2]].append((time, row.us))
    picks = (min(us for _, us in each) / min(each)[1] for each in problems.values())
    inside, stated = np.mean(abs(np.log(times / us)) <= widths), np.median(np.expm1(widths))
    shares = (f"{each:.1%}" for each in (np.median(off), off.mean(), inside, stated))
    return len(rows), *shares, f"{statistics.geometric_mean(picks):.3f}"


def report(rows, guesses, errors):
    kinds, lines = np.array([row.case[0] for row in rows]), []
    groups = [(kind, kinds == kind, 0) for kind in dict.fromkeys(kinds)]
    others = ~np.isin(kinds, [*TILED])
    for name, chosen, mode in (
        *groups,
        ("all, compiled", others, 0),
        ("all, estimated", others, 1),
    ):
        own = [rows[at] for at in np.flatnonzero(chosen)]
        lines.append((name, *scores(own, guesses[mode, chosen], errors)))
    headings = ("median error", "mean", "inside the stated error", "median stated", "first pick")
    print_table(("kind", "launches", *headings), *lines)


def _fold(number):
    return fitted([row for row, own in zip(ROWS, FOLD_OF, strict=True) if own != number])


ROWS, FOLD_OF = [], []  # for forked workers, since a workload does not pickle


def cross(is_fitting):
    """A fold leaves out whole kinds, and whole shapes of the two tiled kernels."""
    ROWS.extend(row_of(*each) for each in measured(FITTED) if each[1])
    tiled = [*triton_tiles.measured().items()]
    tiled = [each for at, each in enumerate(tiled) if at % 5 < 3 or "gemm" not in each[0].kernel]
    ROWS.extend(row_of(case, us) for case, us in tiled if us)
    keys = [row.case[: 2 if row.case[0] in TILED else 1] for row in ROWS]
    numbers = {key: at % FOLDS for at, key in enumerate(dict.fromkeys(keys))}
    FOLD_OF.extend(map(numbers.get, keys))
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        machines = pool.map(_fold, range(FOLDS + is_fitting), chunksize=1)
    every = np.array([predicted(ROWS, each) for each in machines[:FOLDS]])
    guesses = every[FOLD_OF, :, np.arange(len(ROWS))].swapaxes(0, 1)
    report(ROWS, guesses, errors := errors_for(ROWS, guesses))
    tables = {"timing": machines[-1].timing, "details": machines[-1].details, "error": errors}
    for name, table in tables.items() if is_fitting else ():
        print(f"\n[{name}]", *(f"{k} = {v}" for k, v in structs.asdict(table).items()), sep="\n")


def main(flags):
    if flags:
        return cross("--fit" in flags)
    rows = [row_of(*each) for each in measured(UNSEEN, "h200_kinds") if each[1]]
    return report(rows, predicted(rows, H200), H200.error)


if __name__ == "__main__":
    main(sys.argv[1:])
