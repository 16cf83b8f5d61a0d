"""The gate on a real loop: a history, unchanged runs, and runs with one kernel made slower.

    python benchmarks/gated_loop.py cuda 5
    python benchmarks/gated_loop.py opencl 30

Each run is a process of its own. The percentage is how much longer a step's work becomes.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import spread, under_run

import stepwatch

HISTORY, UNCHANGED, SLOWED = 15, 20, 5
BODY = "float v = x[I]; for (int k = 0; k < n; k++) v = v * 0.999f + sin(v); x[I] = v;"
NAMES = ("advect", "project")


def cuda_kernels():
    import cupy

    body, x = BODY.replace("I", "blockIdx.x * 256 + threadIdx.x"), cupy.ones(1 << 21, "float32")
    source = 'extern "C" __global__ void {}(float *x, int n) {{ {} }}'
    compiled = [cupy.RawKernel(source.format(name, body), name) for name in NAMES]
    launches = [lambda n, k=k: k((len(x) // 256,), (256,), (x, np.int32(n))) for k in compiled]
    return launches, cupy.cuda.Device().synchronize, 800


def opencl_kernels():
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(
        cl.create_some_context(False), None, cl.command_queue_properties.PROFILING_ENABLE
    )
    body, x = (
        BODY.replace("I", "get_global_id(0)"),
        cl.array.to_device(queue, np.ones(1 << 11, "f4")),
    )
    source = "".join(f"kernel void {name}(global float *x, int n) {{ {body} }}" for name in NAMES)
    program = cl.Program(queue.context, source).build()
    compiled = [cl.Kernel(program, name) for name in NAMES]
    launches = [lambda n, k=k: k(queue, x.shape, None, x.data, np.int32(n)) for k in compiled]
    return launches, queue.finish, 300


def loop(backend, percent):
    (advect, project), wait, steps = cuda_kernels() if backend == "cuda" else opencl_kernels()
    for _ in range(steps):
        advect(100)
        project(100 + 2 * percent)
        wait()


def main(backend, percent):
    def run(slower, **options):
        record = under_run(__file__, backend, slower, "loop")[0]
        return stepwatch.gate(record, history, **options).to_dict()

    with tempfile.TemporaryDirectory() as folder:
        history = Path(folder) / "history.jsonl"
        for _ in range(HISTORY):
            run(0, record=True)
        same = [run(0, record=True) for _ in range(UNCHANGED)]
        slowed = [run(percent) for _ in range(SLOWED)]
    for name, found in (("unchanged", same), (f"{percent}% more work", slowed)):
        series = [each["series"][0] for each in found]
        named = sum([c["name"] for c in each["causes"][:1]] == ["project"] for each in series)
        print(
            f"{name}: {sum(each['verdict'] == 'regression' for each in found)} of {len(found)} "
            "fail, "
            f"{named} name the kernel; change {spread([s['change_pct'] for s in series], 1)}%, "
            f"limit {spread([s['limit_pct'] for s in series], 1)}%"
        )
    print(json.dumps(slowed[0]["summary"], ensure_ascii=False))


if __name__ == "__main__":
    (loop if sys.argv[3:] else main)(sys.argv[1], int(sys.argv[2]))
