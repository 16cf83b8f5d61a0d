"""`stepwatch report` on a large trace, beside `json.load` and HolisticTraceAnalysis.

    python benchmarks/reading.py TRACE [--events N] [--hta PYTHON] [--rounds N]

TRACE is a Kineto trace, which is repeated up to the size. PYTHON is an interpreter that has HTA.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_table, spread

# The nearest thing that HTA has to our report. It leaves out the critical path.
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
found = TraceAnalysis(trace_dir=sys.argv[1])
found.get_temporal_breakdown(visualize=False)
found.get_gpu_kernel_breakdown(visualize=False)
found.get_idle_time_breakdown(visualize=False)
"""
LOAD = "import json, sys; json.load(open(sys.argv[1]))"
IDS = ("correlation", "External id", "wait_on_cuda_event_record_corr_id")


def write_repeated(source, path, wanted):
    events = json.loads(gzip.decompress(source.read_bytes()))["traceEvents"]
    timed = [each for each in events if each["ph"] in "Xsf" and each.get("cat") != "Trace"]
    length = max(e["ts"] + e.get("dur", 0) for e in timed) - min(e["ts"] for e in timed) + 10
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": [\n')
        file.write(",\n".join(json.dumps(each) for each in events if each["ph"] == "M"))
        for number in range(wanted):
            copy, event = divmod(number, len(timed))
            event, shift = dict(timed[event]), copy * 10_000_000
            event["ts"] = round(event["ts"] + copy * length, 3)
            if step := re.fullmatch(r"ProfilerStep#(\d+)", event["name"]):
                event["name"] = f"ProfilerStep#{int(step[1]) + 1000 * copy}"
            if "id" in event:
                event["id"] += shift
            if args := event.get("args"):
                event["args"] = args | {k: args[k] + shift for k in IDS if args.get(k, 0) > 0}
            file.write(",\n" + json.dumps(event))
        file.write("\n]}\n")


def seconds_and_mib(*command):
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command[:3]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--hta")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="for sizes that json.load cannot hold")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write_repeated(options.trace, options.write, options.events)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        # In a child, since a process's peak memory starts at its parent's.
        subprocess.run([sys.executable, *sys.argv, "--write", path], check=True)
        commands = {"stepwatch report": (sys.executable, "-m", "stepwatch", "report", path)}
        if not options.alone:
            commands["json.load"] = (sys.executable, "-c", LOAD, path)
        if options.hta:
            commands["HTA"] = (options.hta, "-c", HTA, folder)
        rounds = [[seconds_and_mib(*c) for c in commands.values()] for _ in range(options.rounds)]
        print(f"{options.events:,} events, {path.stat().st_size / 2**20:,.0f} MiB")
    rows = [
        (
            name,
            spread([each[i][0] for each in rounds], 1),
            spread([each[i][0] / each[0][0] for each in rounds], 1),
            f"{max(each[i][1] for each in rounds):,.0f}",
        )
        for i, name in enumerate(commands)
    ]
    return print_table(("", "seconds", "over ours", "peak MiB"), *rows)


if __name__ == "__main__":
    main()
