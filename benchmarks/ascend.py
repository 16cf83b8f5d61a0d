"""The simulator against published Ascend 910B timings. `--fit` fits the machine's constants."""

import argparse
import csv
import statistics
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from ascend_kernels import cube_to_vector, two_stages, vector_to_cube
from common import HERE, print_table

from stepwatch.sim.examples.attention import attention
from stepwatch.sim.examples.gemm import gemm
from stepwatch.sim.machine import Machine, load_machine, merged
from stepwatch.sim.tile.footprints import footprints
from stepwatch.sim.tile.language.recording import record
from stepwatch.sim.tile.simulate import run_tasks, simulate


class Case(NamedTuple):
    kernel: partial
    repeats: int = 1  # the whole problem is this many rounds like the one simulated
    is_warm: bool = True  # the harness repeats the launch
    has_launch: bool = True


def flash_attention(length):
    """Twelve heads share one K and V, so every block of queries is the same work."""
    kernel = partial(attention, s_q=24 * 128, s_kv=length, preload=13)
    return Case(kernel, repeats=12 * length // (24 * 128))


CASES = {
    **{f"c2v_{n}": Case(partial(cube_to_vector, n)) for n in (32, 64, 1024)},
    **{f"v2c_{n}": Case(partial(vector_to_cube, n)) for n in (32, 64, 1024)},
    **{f"mmadd_{n}": Case(partial(two_stages, n, True)) for n in (32, 64)},
    **{f"addmm_{n}": Case(partial(two_stages, n, False)) for n in (32, 64)},
    **{f"tl_gemm_8192_{k}": Case(partial(gemm, 8192, 8192, k)) for k in (1024, 4096, 8192)},
    "tl_gemm_1024_1024": Case(partial(gemm, 1024, 1024, 1024)),
    "tl_gemm_grid_8192_1024": Case(partial(gemm, 8192, 8192, 1024, persistent=False)),
    # A profiler's time for one launch, from the core's own start.
    "vendor_gemm_norm": Case(
        partial(gemm, 128, 30720, 1024, l1_k=64, l1_buffers=8), is_warm=False, has_launch=False
    ),
    **{f"tl_fa_{n}": flash_attention(n) for n in (32768, 131072)},
}
MEASURED = {row["id"]: row for row in csv.DictReader((HERE / "ascend_measured.csv").open())}
# Grade A alone cannot tell a load's rate from its latency, so the three smallest GEMMs join it.
FITTED_ON = [name for name, row in MEASURED.items() if row["grade"] == "A"]
FITTED_ON += ["tl_gemm_8192_1024", "tl_gemm_1024_1024", "vendor_gemm_norm"]
# Each constant, with the fields that it sets, and a starting value that the fit is lightly held to.
CONSTANTS = {
    "launch_us": 5,
    "sync.cross_flag_cycles": 500,
    "memory.hbm_tb_per_s": 1.07,
    "memory.hbm_bytes_per_cycle_a_pipe": 40,
    "memory.row_overhead_bytes": 128,
    "pipes.MTE2.latency_cycles pipes.FIXP.latency_cycles pipes.MTE3.latency_cycles": 300,
    "pipes.MTE2.bytes_per_cycle": 108,
}
HOLD = 0.03


def as_measured_us(name, cycles, machine):
    case = CASES[name]
    return case.repeats * cycles / machine.clock_ghz / 1e3 + case.has_launch * machine.launch_us


def predict_us(name, machine):
    result = simulate(program_of(name, machine), machine, l2=True, warm=CASES[name].is_warm)
    assert not result.problems, result.problems
    return as_measured_us(name, result.total_cycles, machine)


def program_of(name, machine):
    return record(CASES[name].kernel, name, machine, int(MEASURED[name]["cores"]))


def with_constants(machine, values):
    settings = msgspec.to_builtins(machine)
    for paths, value in zip(CONSTANTS, values, strict=True):
        for path in paths.split():
            change = round(value) if path.endswith(("cycles", "overhead_bytes")) else float(value)
            for key in reversed(path.split(".")):
                change = {key: change}
            settings = merged(settings, change)
    return msgspec.convert(settings, Machine)


def fit(machine):
    from scipy.optimize import least_squares

    programs = {name: program_of(name, machine) for name in FITTED_ON}
    start = np.array(list(CONSTANTS.values()), float)

    accesses = {name: footprints(program, "GM") for name, program in programs.items()}

    def ratio(name, trial):
        timed = run_tasks(programs[name], trial, accesses[name], True, CASES[name].is_warm)[2]
        return as_measured_us(name, timed.end.max(), trial) / float(MEASURED[name]["time_us"])

    def errors(ratios):
        trial = with_constants(machine, start * ratios)
        return np.r_[np.log([ratio(name, trial) for name in programs]), HOLD * np.log(ratios)]

    found = least_squares(errors, np.ones(len(start)), bounds=(0.1, 20), diff_step=0.04, max_nfev=7)
    print_table(("constant", "fitted"), *zip(CONSTANTS, (start * found.x).round(2), strict=True))
    return with_constants(machine, start * found.x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--machine", default="ascend910b")
    parser.add_argument("rows", nargs="*", default=list(MEASURED))
    options = parser.parse_args()
    machine = load_machine(options.machine)
    machine = fit(machine) if options.fit else machine
    rows, errors = [], {}
    for name in options.rows:
        measured = float(MEASURED[name]["time_us"])
        predicted = predict_us(name, machine)
        errors[name] = predicted / measured - 1
        times = f"{measured:,.1f}", f"{predicted:,.1f}", f"{errors[name]:+.1%}"
        rows.append((name, MEASURED[name]["grade"], "yes" if name in FITTED_ON else "no", *times))
    print_table(("row", "grade", "fitted on", "measured µs", "simulated µs", "error"), *rows)
    for label, names in (("all", errors), ("not fitted on", errors.keys() - FITTED_ON)):
        if sizes := [abs(errors[name]) for name in names]:
            print(f"{label}: median {statistics.median(sizes):.1%}, worst {max(sizes):.1%}")


if __name__ == "__main__":
    main()
