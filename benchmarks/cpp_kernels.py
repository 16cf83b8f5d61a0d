"""A C++ kernel's first run and its repeat, and its recording beside that of its Python twin."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import print_table

from stepwatch.sim import examples
from stepwatch.sim.cpp.entries import CppKernel
from stepwatch.sim.cpp.running import run_file
from stepwatch.sim.examples.gemm import gemm
from stepwatch.sim.machine import load_machine
from stepwatch.sim.tile.language.recording import record

EXAMPLES, MACHINE = Path(examples.__file__).parent, load_machine("ascend910b")
SIZES = dict.fromkeys("mnk", 8192)


class Recorded(Exception):
    pass


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def record_in_cpp():
    def stop(program, l2):
        raise Recorded

    try:
        run_file(CppKernel(EXAMPLES / "gemm.cpp", ""), SIZES, MACHINE, 24, stop)
    except Recorded:
        return


def main(folder):
    os.environ["XDG_CACHE_HOME"] = folder  # so the first run also builds the runtime
    command = [sys.executable, "-m", "stepwatch", "sim", EXAMPLES / "attention.cpp", "--cores", "8"]
    run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    first, again = seconds(run), min(seconds(run) for _ in range(3))
    in_cpp = min(seconds(record_in_cpp) for _ in range(3))
    in_python = min(
        seconds(partial(record, partial(gemm, **SIZES), "", MACHINE, 24)) for _ in range(3)
    )
    print_table(
        ("", "seconds"),
        ("attention.cpp, first run", f"{first:.1f}"),
        ("again", f"{again:.2f}"),
        ("Recording an 8192³ GEMM from C++", f"{in_cpp:.2f}"),
        ("from Python", f"{in_python:.2f}, so C++ takes {in_cpp / in_python:.2f} of it"),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
