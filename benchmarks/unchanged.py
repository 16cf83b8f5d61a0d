"""`stepwatch run` on programs that know nothing of it: are the step count and verdict right?"""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, print_table, under_run

# name, program, steps, other arguments, what bounds it
PROGRAMS = [
    ("ResNet-18, batch 1", "resnet.py", 1500, [1], "host"),
    ("ResNet-18, batch 128", "resnet.py", 400, [128], "gpu"),
    ("CuPy stencil, 256²", "stencil.py", 25_000, [256], "host"),
    ("CuPy stencil, 8192²", "stencil.py", 1200, [8192], "gpu"),
    ("JAX, width 64", "jax_loop.py", 25_000, [64], "host"),
    ("JAX, width 4096", "jax_loop.py", 1000, [4096], "gpu"),
    ("CUDA C++, 256 cells", "decay.cu", 200_000, [256, 0], "host"),
    ("CUDA C++, read back", "decay.cu", 80_000, [256, 1], "sync"),
    ("CUDA C++, 64M cells", "decay.cu", 4000, [1 << 26, 0], "gpu"),
    ("wgpu, light shader", "wgpu_loop.py", 8000, [1], "host"),
    ("wgpu, heavy shader", "wgpu_loop.py", 800, [100_000], "gpu"),
]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, program, steps, arguments, bound in PROGRAMS:
            if not any(word in name for word in sys.argv[1:] or [""]):
                continue
            path = HERE / "programs" / program
            if path.suffix == ".cu":
                source, path = path, Path(folder) / path.stem
                if not path.exists():
                    subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", path], check=True)
            record, _ = under_run(path, steps, *arguments)
            figures = [f"{record[key]:.1f}" for key in ("gpu_util_pct", "overhead_pct")]
            rows.append([name, steps, record["steps"], bound, record["bound"], *figures])
    print_table(["program", "steps", "found", "bound by", "verdict", "busy %", "overhead %"], *rows)


if __name__ == "__main__":
    main()
