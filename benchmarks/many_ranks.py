"""The time and memory of a report on a large job, here and on a local Dask cluster.

The ranks' recordings are copies of those of a real job on gloo, in which one rank of two is late.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_table

from stepwatch.recording.file import RecordingWriter, read_recording

STEPWATCH = (sys.executable, "-m", "stepwatch")
JOB = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(300):
    if dist.get_rank() == 1: time.sleep(0.025)
    model(torch.ones(64, 64)).sum().backward(), optimizer.step()
dist.destroy_process_group()
time.sleep(0.5)  # PyTorch aborts if Python exits while a gloo thread frees its tensors
"""


def make_job(folder, count, late):
    (program := folder / "job.py").write_text(JOB)
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", program)
    command = (*STEPWATCH, "run", "--save", folder / "r.stepwatch", "--", *torchrun)
    subprocess.run(command, check=True, capture_output=True)
    usual, slow = (read_recording(folder / f"r.rank{n}.stepwatch").evidence for n in range(2))
    (ranks := folder / "ranks").mkdir()
    for rank in range(count):
        writer = RecordingWriter(ranks / f"{rank}.stepwatch", rank, str(rank))
        writer.save(slow if rank == late else usual, "step")
    return ranks


def timed_report(*arguments):
    began = time.perf_counter()
    printed = subprocess.check_output([*STEPWATCH, "report", "--json", *arguments])
    return json.loads(printed), f"{time.perf_counter() - began:.0f}"


def main(folder):
    import distributed

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    count = parser.parse_args().ranks
    ranks = make_job(folder, count, late=count * 2 // 3)
    here, seconds = timed_report(ranks)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None
    ) as cluster:
        there, on_dask = timed_report(ranks, "--scheduler", cluster.scheduler_address)
    headings = ["late rank", "found", "seconds", "largest process, MiB", "on Dask, s", "the same"]
    print_table(
        headings, [count * 2 // 3, here["slowest_rank"], seconds, peak, on_dask, here == there]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
