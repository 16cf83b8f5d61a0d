"""What the benchmarks share."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def spread(values, digits=3):
    """The median, and the range."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def last_json_line(*command):
    result = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(result.stdout.splitlines()[-1])


def under_run(*command):
    """The perf record of `stepwatch run`, and what the program printed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "perf.json"
        words = [sys.executable, "-m", "stepwatch", "run", "--perf-json", path, *command]
        result = subprocess.run([*map(str, words)], stdout=subprocess.PIPE, text=True, check=True)
        return json.loads(path.read_text()), result.stdout


def print_table(*rows):
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
