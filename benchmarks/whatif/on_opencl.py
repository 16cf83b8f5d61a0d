"""Sets `whatif --no-sync` on an OpenCL loop's recording beside that loop with no sync."""

import statistics
import tempfile
import time
from pathlib import Path

import pyopencl as cl

import stepwatch

SOURCE = """kernel void relax(global float *x) {
    for (int i = 0; i < 150000; i++) *x = 0.5f * *x + 1;
}"""


def main():
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    relax, cell = cl.Program(context, SOURCE).build().relax, cl.Buffer(context, 0, 4)

    def loop(steps, waits):
        for _ in steps:
            end = time.perf_counter() + 250e-6
            while time.perf_counter() < end:
                pass
            relax(queue, (1,), None, cell)
            if waits:
                queue.finish()
        queue.finish()

    errors, steps = [], range(2000)
    loop(range(50), waits=True)
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            loop(
                stepwatch.watch(steps, save=(path := Path(folder, "loop")), quiet=True), waits=True
            )
            found = stepwatch.whatif(path, no_sync=True)
        began = time.perf_counter()
        loop(steps, waits=False)
        real_us = 1e6 * (time.perf_counter() - began) / len(steps)
        errors.append(found.predicted_us_per_step / real_us - 1)
        print(f"{found!r}, really {real_us:.1f}: {errors[-1]:+.1%}")
    print(f"median {statistics.median(errors):+.1%}")


if __name__ == "__main__":
    main()
