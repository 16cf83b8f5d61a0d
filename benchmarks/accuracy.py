"""Busy share and kernel times against the truth, under `watch` and under `stepwatch run`.

The truth is the device time in a full torch.profiler trace, over the unobserved wall time.
"""

import argparse
import statistics
from collections import defaultdict

import torch
from common import HERE, print_table, spread, under_run
from loops import LOOPS, seconds_a_step

import stepwatch


def trace(step, steps):
    """Busy microseconds a step, and each kernel's."""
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("loops", nargs="*", default=list(LOOPS))
    options = parser.parse_args()
    measured = {}
    for name in options.loops:
        step = LOOPS[name]()
        seconds_a_step(step, range(100))
        steps = round(options.seconds / seconds_a_step(step, range(500)))
        plain, watched = [], []
        for _ in range(options.rounds):
            plain.append(1e6 * seconds_a_step(step, range(steps)))
            for _ in (w := stepwatch.watch(range(steps), quiet=True)):
                step()
            watched.append(w.report().to_dict())
        measured[name] = (step, steps, plain, watched, under_run(HERE / "loops.py", name, steps)[0])
    rows = []
    for name, (
        step,
        steps,
        plain,
        watched,
        unmarked,
    ) in measured.items():  # the profiler stays, so it is last
        busy_us, kernels = trace(step, min(steps, 200 if "graph" in name else 2000))
        errors = [worst_kernel_error(record, steps, kernels) for record in watched]
        rows.append(
            [
                name,
                f"{statistics.median(plain):.1f}",
                spread([min(100, 100 * busy_us / us) for us in plain], 1),
                spread([record["gpu_util_pct"] for record in watched], 1),
                f"{max(errors, key=abs):+.1f}%",
                f"{unmarked['gpu_util_pct']:.1f}",
                f"{worst_kernel_error(unmarked, steps, kernels):+.1f}%",
                f"{watched[0]['bound']}, {unmarked['bound']}",
            ]
        )
    print(torch.cuda.get_device_name())
    head = [
        "loop",
        "µs a step",
        "true busy %",
        "`watch`",
        "worst kernel",
        "`run`",
        "worst kernel",
        "verdicts",
    ]
    print_table(head, *rows)


if __name__ == "__main__":
    main()
