"""Is each planted stall, drift, leak, hang and competitor named, and does anything else raise one?

The programs of score.py have none. Give its folder, and their recordings are checked too.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import stepwatch

sys.path.append(str(Path(__file__).parents[1]))
from common import print_table

HERE = Path(__file__).parent


def measured(name, folder):
    """Its record, and what was printed."""
    recording, printed = (folder / f"{name}.{suffix}" for suffix in ("stepwatch", "txt"))
    if not recording.exists():
        command = [sys.executable, "-m", "stepwatch", "run", "--save", recording]
        command += ["--hang-after", "3", HERE / "drive.py", "once", name]
        printed.write_bytes(subprocess.run(command, check=True, capture_output=True).stderr)
    return stepwatch.report(recording).to_dict(), printed.read_text() if printed.exists() else ""


def raised(record, printed):
    """Each incident with its file and line. A compilation in the first steps is none."""

    def at(row):
        return Path(row["file"] or "").name, row["line"]

    slow = [row for row in record["slow_steps"] if row["lost_us"] > 1e4 * record["wall_seconds"]]
    found = {(f"slow {row['cause']}", *at(row)) for row in slow if row["cause"] != "compile"}
    found |= {("drift", *at(record["drift"]))} if record["drift"] else set()
    resources = [row for row in record["findings"] if row["cause"] in ("memory", "device")]
    found |= {(f"finding {row['cause']}", *at(row)) for row in resources}
    pattern = r"no step has ended.*?GPU\s+is\s+(still\s+working|idle).*?incidents/(\S+):(\d+)"
    return found | {(f"hang {gpu}", f, int(n)) for gpu, f, n in re.findall(pattern, printed, re.S)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, rows = parser.parse_args().folder.resolve(), []
    folder.mkdir(exist_ok=True)
    for program in sorted(HERE.glob("incidents/*.py")):
        for number, text in enumerate(program.read_text().splitlines(), 1):
            if mark := re.search(r"# planted: ([\w ]+)(, anywhere)?", text):
                found = raised(*measured(program.stem, folder))
                wanted = (mark[1], "", None) if mark[2] else (mark[1], program.name, number)
                rows.append(
                    [
                        program.stem,
                        mark[1],
                        wanted in found,
                        sorted(found - {wanted}, key=str) or "",
                    ]
                )
    for program in sorted(HERE.glob("programs/*.py")):
        if (folder / f"{program.stem}.stepwatch").exists():
            found = raised(*measured(program.stem, folder))
            rows.append([program.stem, "none", not found, sorted(found, key=str) or ""])
    print_table(["program", "planted", "right", "also raised"], *rows)


if __name__ == "__main__":
    main()
