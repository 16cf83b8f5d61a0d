"""Busy share and kernel times against the truth, under `watch` and under `stepwatch run`.

The truth is the device time in a full torch.profiler trace, over the unobserved wall time.
"""

import argparse
from collections import defaultdict

import torch
from common import HERE, print_table, spread, under_run
from loops import LOOPS, seconds_a_step

import stepwatch


def trace(step, steps):
    """Busy microseconds per step, and each kernel's."""
    seconds_a_step(step, range(steps))  # the clocks settle
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds_a_step(step, range(steps))
    events = profile.profiler.kineto_results.events()
    spans = [e for e in events if e.device_type() == torch.autograd.DeviceType.CUDA]
    kernels, busy, reached = defaultdict(float), 0, 0
    for span in sorted(spans, key=lambda e: e.start_ns()):
        kernels[span.name()] += span.duration_ns() / 1e3 / steps
        busy += max(0, span.end_ns() - max(span.start_ns(), reached))
        reached = max(reached, span.end_ns())
    return busy / 1e3 / steps, kernels


def worst_kernel_error(record, steps, truth):
    ours = {row["full_name"]: row["total_ns"] / 1e3 / steps for row in record["kernels"]}
    large = {name: us for name, us in truth.items() if us > 0.05 * sum(truth.values())}
    return max((100 * (ours.get(name, 0) / us - 1) for name, us in large.items()), key=abs)


def measure(name, seconds, rounds):
    step = LOOPS[name]()
    seconds_a_step(step, range(100))
    steps = round(seconds / seconds_a_step(step, range(500)))
    plain, records = [], {"`watch`": [], "`run`": []}
    for _ in range(rounds):
        plain.append(1e6 * seconds_a_step(step, range(steps)))
        for _ in (w := stepwatch.watch(range(steps), quiet=True)):
            step()
        records["`watch`"].append(w.report().to_dict())
        plain.append(1e6 * seconds_a_step(step, range(steps)))
        records["`run`"].append(under_run(HERE / "loops.py", name, steps)[0])
    return step, steps, plain, records


def compare(name, step, steps, plain, records):
    busy_us, kernels = trace(step, min(steps, 200 if "graph" in name else 2000))
    truth = spread([min(100, 100 * busy_us / us) for us in plain], 1)
    for way, runs in records.items():
        # `run` finds the steps inside a graph, so GPU time is compared over the whole loop.
        gpu = [100 * (r["gpu_exec_us_per_step"] * r["steps"] / steps / busy_us - 1) for r in runs]
        errors = [worst_kernel_error(record, steps, kernels) for record in runs]
        busy = spread([record["gpu_util_pct"] for record in runs], 1)
        worst = [f"{max(values, key=abs):+.1f}%" for values in (gpu, errors)]
        yield [name, way, truth, busy, *worst, ", ".join(sorted({r["bound"] for r in runs}))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("loops", nargs="*", default=list(LOOPS))
    options = parser.parse_args()
    measured = {name: measure(name, options.seconds, options.rounds) for name in options.loops}
    # The profiler never leaves the process, so the truth is taken last.
    rows = [row for name, results in measured.items() for row in compare(name, *results)]
    print(torch.cuda.get_device_name())
    head = ["loop", "under", "true busy %", "busy %", "GPU time", "worst kernel", "verdicts"]
    print_table(head, *rows)


if __name__ == "__main__":
    main()
