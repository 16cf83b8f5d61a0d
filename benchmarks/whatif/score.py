"""Sets `stepwatch whatif` beside the changes that were really made.

python benchmarks/whatif/score.py tests/traces/given tests/traces/new
"""

import json
import statistics
import sys
from pathlib import Path

import stepwatch


def errors(folder):
    """Each change's loop, flags, true time, prediction and relative error."""
    for path in sorted(Path(folder).glob("*.truth.json")):
        name, truth = path.name.removesuffix(".truth.json"), json.loads(path.read_text())
        for flags, real_us in truth["changes"].items():
            pairs = (word.split("=") for word in flags.split() if "=" in word)
            recording = path.with_name(f"{name}.stepwatch")
            found = stepwatch.whatif(
                recording if recording.exists() else path.with_name(f"{name}.json.gz"),
                graph="--graph" in flags,
                no_sync="--no-sync" in flags,
                scale={kernel: float(factor) for kernel, factor in pairs},
                step_us=None if recording.exists() else truth["us_per_step"],
            )
            yield name, flags, real_us, found, found.predicted_us_per_step / real_us - 1


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        rows = list(errors(folder))
        for name, flags, real_us, found, error in rows:
            print(
                f"{name:20}{flags:40}{found.baseline_us_per_step:9.1f}{real_us:9.1f}"
                f"{found.predicted_us_per_step:9.1f}{error:+8.1%} ±{found.expected_error_pct:.1f}%"
            )
        sizes = [abs(row[-1]) for row in rows]
        inside = sum(100 * abs(error) <= found.expected_error_pct for *_, found, error in rows)
        print(
            f"{folder}: mean {statistics.mean(sizes):.1%}, worst {max(sizes):.1%}, "
            f"{inside} of {len(rows)} within their stated error\n"
        )
