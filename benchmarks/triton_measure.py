"""Times the kinds of `triton_kinds` on the GPU, and writes a row for each launch.

python benchmarks/triton_measure.py OUT.csv [FAMILY ...]
"""

import argparse
import csv
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from unittest.mock import patch

import triton
from triton_kinds import FAMILIES, cases_of, generated

from stepwatch.host import usable_cores

COLUMNS = ["kind", "problem", "tiles", "us", "registers", "spills", "shared_bytes"]


def workers(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def bound(case):
    """The case's one launch, with its tensors made."""
    found, run = [], triton.JITFunction.run

    def keep(*given, **options):
        found.append(partial(run, *given, **options))

    with patch.object(triton.JITFunction, "run", keep):
        case.launch()
    (launch,) = found
    return launch


def compile_ahead(family, place):
    try:
        bound(cases_of(family)[place])(warmup=True)
    except Exception as error:
        print(cases_of(family)[place], error)


def row_of(case):
    launch = bound(case)
    try:
        kernel = launch()
    except triton.OutOfResources as error:
        return [*case, "", "", "", error.required if error.name == "shared memory" else ""]
    # About one timing in a hundred is held up by the host, and none is ever too quick.
    us = 1e3 * min(triton.testing.do_bench(launch, 1, 4, return_mode="median") for _ in range(3))
    return [*case, round(us, 2), kernel.n_regs, kernel.n_spills, kernel.metadata.shared]


def measure(family, path):
    with open(path, "a", newline="", buffering=1) as file:
        for case in cases_of(family):
            try:
                csv.writer(file, lineterminator="\n").writerow(row_of(case))
            except (triton.CompilationError, RuntimeError) as error:
                print(case, error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("families", nargs="*", default=FAMILIES)
    options = parser.parse_args()
    with workers(usable_cores() - 1) as pool:
        if "generated" in options.families and not generated.KEPT.exists():
            wanted = zip(*product(generated.FUNCTIONS, generated.SHAPES), strict=True)
            kernels = [each for found in pool.map(generated.generate, *wanted) for each in found]
            generated.KEPT.write_text("".join(json.dumps(each) + "\n" for each in kernels))
        places = [(f, place) for f in options.families for place in range(len(cases_of(f)))]
        list(pool.map(compile_ahead, *zip(*places, strict=True), chunksize=2))
    with open(options.out, "w") as file:
        print(*COLUMNS, sep=",", file=file)
    for family in options.families:
        with workers(1) as pool:  # a kernel that faults takes its process's GPU with it
            pool.submit(measure, family, options.out).result()


if __name__ == "__main__":
    main()
