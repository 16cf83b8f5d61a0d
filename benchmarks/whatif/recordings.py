"""Saves a recording of each loop, and times `--graph` and `--no-sync` really made. Needs a GPU.

python benchmarks/whatif/recordings.py new_loops FOLDER
"""

import importlib
import json
import sys
import time
from pathlib import Path

import torch
from record import step_of, truth_of

import stepwatch

SECONDS = 2


def main(module, folder):
    folder.mkdir(parents=True, exist_ok=True)
    torch.cuda.set_stream(torch.cuda.Stream())
    for make, changes in importlib.import_module(module).LOOPS.items():
        if not (changes := [flags for flags in changes if "--scale" not in flags]):
            continue
        steps = {flags: step_of(make, flags)[0] for flags in ("", *changes)}
        times = truth_of(steps)
        end = time.perf_counter() + SECONDS
        with stepwatch.watch(save=folder / f"{make.__name__}.stepwatch", quiet=True) as w:
            while time.perf_counter() < end:
                steps[""]()
                w.step()
        truth = {"us_per_step": times.pop(""), "changes": times}
        (folder / f"{make.__name__}.truth.json").write_text(json.dumps(truth, indent=1) + "\n")
        print(make.__name__, truth, w.report().to_dict()["total_us_per_step"], flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
