"""Does the first finding give each planted fault's cause, line and gain? Beside TraceML's.

Measurements are kept in the folder, and only missing ones are made, so it can be scored again.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import stepwatch

sys.path.append(str(Path(__file__).parents[1]))
from common import last_json_line, print_table

HERE = Path(__file__).parent
DRIVE = HERE / "drive.py"
TRACEML_CAUSES = {"INPUT_BOUND": "input", "H2D_BOUND": "copy", "COMPUTE_BOUND": "kernel"}


def planted(program):
    """Its cause and its lines. None in a healthy program."""
    lines = enumerate(program.read_text().splitlines(), 1)
    marks = {n: found[1] for n, text in lines if (found := re.search(r"# planted: (\w+)", text))}
    return (next(iter(marks.values())), set(marks)) if marks else None


def kept(path, measure):
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def by_stepwatch(name, folder):
    if not (path := folder / f"{name}.stepwatch").exists():
        command = [sys.executable, "-m", "stepwatch", "run", "--save", path, DRIVE, "once", name]
        subprocess.run(command, check=True, capture_output=True)
    return stepwatch.report(path).to_dict()


def by_traceml(program):
    if not (shutil.which("traceml") and "optimizer.step" in program.read_text()):
        return None
    with tempfile.TemporaryDirectory() as folder:
        command = ["traceml", "run", DRIVE, "--args", "traceml", program.stem]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (summary,) = Path(folder).glob("logs/*/final_summary.json")
        return json.loads(summary.read_text())["primary_diagnosis"]["kind"]


def score(program, folder):
    """A row of the table, whether the cause and the line are right, and the gain's error."""
    name, truth = program.stem, planted(program)
    record = by_stepwatch(name, folder)
    step_us, first = record["total_us_per_step"], next(iter(record["findings"]), None)
    theirs = kept(folder / f"{name}.traceml.json", lambda: by_traceml(program))
    cost = kept(
        folder / f"{name}.overhead.json",
        lambda: last_json_line(sys.executable, HERE / "slowdown.py", name),
    )
    promised = first["gain_us"] / step_us if first else 0
    if truth:
        times = kept(
            folder / f"{name}.gains.json",
            lambda: last_json_line(sys.executable, DRIVE, "gains", name),
        )
        real = 1 - times["fixed_us"] / times["us"]
        said = first and (first["cause"], Path(first["file"] or "").name, first["line"])
        is_right = said in [(truth[0], program.name, line) for line in truth[1]]
    else:
        real, is_right = 0, promised <= 0.05
    row = [
        name,
        truth[0] if truth else "healthy",
        f"{first['cause']}, line {first['line']}" if promised else "healthy",
        "yes" if is_right else "NO",
        f"{promised:.1%}",
        f"{real:.1%}",
        f"{cost['steady']:.3f}" if cost else "",
        theirs or "",
    ]
    return row, is_right, abs(promised - real), theirs and TRACEML_CAUSES.get(theirs, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    programs = sorted(HERE.glob("programs/*.py"))
    programs = [each for each in programs if each.stem in options.names or not options.names]
    scores = {each: score(each, options.folder.resolve()) for each in programs}
    headings = ["program", "planted", "first finding", "right", "promised", "real gain"]
    print_table([*headings, "slowdown", "TraceML"], *(each[0] for each in scores.values()))
    faults = [each for program, each in scores.items() if planted(program)]
    errors, tried = [each[2] for each in faults], [each for each in faults if each[3] is not None]
    print(
        f"\nCause and line: {sum(each[1] for each in faults)} of {len(faults)}. The gain is off by "
        f"{statistics.mean(errors):.1%} of the step on average, and {max(errors):.1%} at worst.\n"
        f"TraceML's cause: {sum(each[3] == each[0][1] for each in tried)} of {len(tried)}."
    )


if __name__ == "__main__":
    main()
