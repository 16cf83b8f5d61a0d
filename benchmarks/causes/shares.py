"""Is time put on the right line and operator? Against a clock, and against torch.profiler."""

import importlib
import sys
import time
from pathlib import Path

import torch

import stepwatch

sys.path.append(str(Path(__file__).parents[1]))
from common import print_table
from drive import first


def in_python():
    return sum(number * number for number in range(6_000))


def in_pytorch(x):
    for _ in range(40):
        x.add_(1).mul_(0.5)


def host_shares(steps=5_000):
    x, spent = torch.ones(256, device="cuda"), {"in_python": 0, "in_pytorch": 0}
    for _ in (w := stepwatch.watch(range(steps), quiet=True)):
        began = time.perf_counter()
        in_python()
        middle = time.perf_counter()
        in_pytorch(x)
        spent["in_python"] += middle - began
        spent["in_pytorch"] += time.perf_counter() - middle
    lines = w.report().to_dict()["lines"]
    whole = sum(line["host_us"] for line in lines)
    rows = []
    for name in spent:
        ours = sum(line["host_us"] for line in lines if line["function"] == name) / whole
        rows.append([name, f"{spent[name] / sum(spent.values()):.1%}", f"{ours:.1%}"])
    print_table(["part", "by the clock", "by stepwatch"], *rows)


def by_stepwatch(program):
    program.loop(first(5), False)
    with stepwatch.watch(quiet=True) as w:
        program.loop(first(program.STEPS // 2), False)
    return w.report().to_dict()


def by_torch_profiler(program, steps=20):
    """A step at a time: in a full queue it puts kernels under "Command Buffer Full"."""
    with torch.profiler.profile() as profile:
        for _ in range(steps):
            program.loop(first(1), False)
    on_the_host = (row for row in profile.key_averages() if row.device_type.name == "CPU")
    return {row.key: row.self_device_time_total / steps for row in on_the_host}


def operators(names):
    """torch.profiler keeps CUPTI for good, so it goes last."""
    programs = {name: importlib.import_module(name) for name in names}
    records, rows = {name: by_stepwatch(program) for name, program in programs.items()}, []
    for name, program in programs.items():
        theirs, lines = by_torch_profiler(program), records[name]["lines"]
        ours = {row["name"]: row["gpu_us"] for row in records[name]["operators"]}
        large = [key for key, us in theirs.items() if us > 0.05 * sum(theirs.values())]
        worst = max(large, key=lambda key: abs(ours.get(key, 0) / theirs[key] - 1))
        placed = sum(line["gpu_us"] for line in lines if line["line"])
        error, whole = ours.get(worst, 0) / theirs[worst] - 1, sum(e["gpu_us"] for e in lines)
        rows.append([name, len(large), worst, f"{error:+.1%}", f"{placed / whole:.1%}"])
    print_table(["program", "operators above 5%", "the furthest", "off by", "has a line"], *rows)


if __name__ == "__main__":
    host_shares()
    operators(sys.argv[1:] or ["torch_healthy", "torch_item", "torch_fp32", "torch_python"])
