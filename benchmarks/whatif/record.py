"""Traces loops with torch.profiler, and times each change really made. Needs an NVIDIA GPU.

    python benchmarks/whatif/record.py tuning_loops FOLDER

A loop is a function that takes the factors for its kernels, and returns a `Loop`.
"""

import gzip
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cupy
import torch

ROUNDS, ROUND_SECONDS = 15, 0.08
_SPIN = """extern "C" __global__ void NAME(long long cycles) {
    for (long long begun = clock64(); clock64() - begun < cycles;) {}
}"""


class Loop(NamedTuple):
    launch: Callable  # what a graph would hold
    read: Callable | None = None  # takes its result, and waits for the GPU
    prepare: Callable | None = None  # host work that no graph removes
    steps: int = 8


def spinner(name, us, factors):
    """A kernel whose time can be set, on the current stream."""
    kernel = cupy.RawKernel(_SPIN.replace("NAME", name), name)
    cycles = cupy.int64(us * 1980 * factors.get(name, 1))

    def launch():
        with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
            kernel((8,), (64,), (cycles,))

    return launch


def step_of(make, flags):
    words = flags.split()
    pairs = (word.split("=") for word in words if "=" in word)
    loop = make({name: float(factor) for name, factor in pairs})
    launch, read, prepare = loop.launch, None if "--no-sync" in words else loop.read, loop.prepare
    for _ in range(3):
        launch()
    if "--graph" in words:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = loop.launch()

        def launch():
            graph.replay()
            return result

    def step(loop=loop):  # a graph does not keep its tensors alive
        if prepare:
            prepare()
        result = launch()
        if read:
            read(result)

    return step, loop.steps


def us_per_step(step, steps):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - began) / steps


def truth_of(steps):
    """Variants take turns, since the host's speed drifts."""
    counts = {
        flags: 10 + int(1e6 * ROUND_SECONDS / us_per_step(s, 10)) for flags, s in steps.items()
    }
    rounds = [{f: us_per_step(s, counts[f]) for f, s in steps.items()} for _ in range(ROUNDS)]
    return {flags: round(statistics.median(each[flags] for each in rounds), 2) for flags in steps}


def trace(step, steps, path):
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=1, warmup=3, active=steps, repeat=1),
        on_trace_ready=lambda profile: profile.export_chrome_trace(str(path)),
        experimental_config=torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True),
    ) as profile:
        for number in range(steps + 4):
            step()
            if number == 3:
                torch.cuda.synchronize()
            profile.step()
    events = json.loads(gzip.decompress(path.read_bytes()))[
        "traceEvents"
    ]  # the rest names the host
    path.write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))


def main(module, folder):
    folder.mkdir(parents=True, exist_ok=True)
    torch.cuda.set_stream(torch.cuda.Stream())
    plain = {}
    # The profiler slows launches for the rest of the process, so all timing comes first.
    for make, changes in importlib.import_module(module).LOOPS.items():
        variants = {flags: step_of(make, flags) for flags in ("", *changes)}
        plain[make.__name__] = variants[""]
        times = truth_of({flags: step for flags, (step, _) in variants.items()})
        truth = {"steps": variants[""][1], "us_per_step": times.pop(""), "changes": times}
        (folder / f"{make.__name__}.truth.json").write_text(json.dumps(truth, indent=1) + "\n")
        print(make.__name__, truth, flush=True)
    for name, (step, steps) in plain.items():
        trace(step, steps, folder / f"{name}.json.gz")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
