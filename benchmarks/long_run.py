"""Three days of 400 kernels a step, on the tests' virtual clock: memory, and what a save costs."""

import resource
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from common import HERE, print_table

import stepwatch
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.host_log import HostLog

sys.path.insert(0, str(HERE.parent / "tests"))
from simulated_device import SimulatedDevice, Traits

NAMES = [f"kernel_{number}" for number in range(400)]
HOURS = (1, 3, 8, 24, 72)
SAVES = 40


def step(queue):
    """Between windows, launches are only counted, so they are counted in one go."""
    if queue.recorder.recording:
        for name in NAMES:
            queue.launch(name, 5_000)
        return
    for site in queue.recorder._sites.values():
        site.launches += 1
    queue.host_work(len(NAMES) * queue.traits.launch_ns)


def sample(log, since, until):
    """A virtual clock has no sampler, so this gives a log what one would: a minute at a time."""
    for minute in range(since, until, 60 * 10**9):
        times = np.arange(minute, minute + 60 * 10**9, 2_000_000)
        log.add_samples(np.c_[times, 0 * times + 2_000_000, times % 97, 0 * times, 0 * times])
        log.add_marks(0, np.c_[0 * times, times, 0 * times][::400])
        for now in times[::1000].tolist():
            log.vitals.add(now, 0, dict.fromkeys(Gauge, now % 101))


def main(folder):
    device = SimulatedDevice(Traits(launch_ns=2_000_000, recording_ns=40_000))
    queue, began, rows, path = device.queue, device.queue.time, [], folder / "run.stepwatch"
    with stepwatch.watch(device=device, quiet=True, save=path, perf_json=folder / "perf.json") as w:
        measured, largest = w._measured, 0
        log = HostLog()
        for earlier, hours in pairwise((0, *HOURS)):
            sample(log, earlier * 3600 * 10**9, hours * 3600 * 10**9)
            while queue.time - began < hours * 3600e9:
                step(queue), w.step()
            costs = []
            for _ in range(SAVES):
                step(queue), w.step()
                before = time.thread_time()
                with stepwatch.collect.feed.lock:
                    measured._save_record(measured._summaries())
                    measured._save_recording(is_last=False)
                costs.append(1e3 * (time.thread_time() - before))
                largest = max(largest, path.stat().st_size)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            windows = measured._summaries()[0].windows
            rows.append(
                [hours, windows, peak, f"{statistics.median(costs):.0f}", f"{largest / 2**20:.1f}"]
            )
    print_table(["hours", "windows", "peak memory, MiB", "a save, ms", "largest file, MiB"], *rows)
    found = stepwatch.report(path).to_dict()
    print(
        f"{found['steps']:,} steps, with {found['gpu_exec_us_per_step']:.1f} of 2000 µs of GPU time"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
