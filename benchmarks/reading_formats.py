"""`stepwatch report` on one made-up run in each profiler's format, beside Kineto's JSON.

python benchmarks/reading_formats.py [KERNELS] [ROUNDS]
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

from common import HERE, print_table, spread
from reading import seconds_and_mib

sys.path.append(str(HERE.parent / "tests"))
from profiler_files import WRITERS
from traced_programs import Program

KERNELS_A_STEP = 500


def write(folder, kernels):
    def step(p):
        for number in range(KERNELS_A_STEP):
            p.launch(f"void kernel_{number % 97}<float, 128>(float const*, float*, int)", 9)
        p.sync()

    program = Program().run(step, kernels // KERNELS_A_STEP)
    program.save(folder / "kineto.json")
    for name, writer in WRITERS.items():
        writer(folder / name, program.events)


def main(kernels=1_000_000, rounds=3):
    with tempfile.TemporaryDirectory() as folder:
        # In a child, since a process's peak memory starts at its parent's.
        child = multiprocessing.Process(target=write, args=(Path(folder), kernels))
        child.start()
        child.join()
        paths = [Path(folder) / name for name in ("kineto.json", *WRITERS)]
        report = sys.executable, "-m", "stepwatch", "report"
        found = [[seconds_and_mib(*report, path) for path in paths] for _ in range(rounds)]
        rows = [
            (
                path.name,
                f"{path.stat().st_size / 2**20:,.0f}",
                spread([each[at][0] for each in found], 1),
                spread([each[at][0] / each[0][0] for each in found], 2),
                f"{max(each[at][1] for each in found):,.0f}",
            )
            for at, path in enumerate(paths)
        ]
    print_table(("file", "MiB", "seconds", "over the JSON trace's", "peak MiB"), *rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
