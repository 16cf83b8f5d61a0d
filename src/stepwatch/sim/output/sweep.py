"""A sweep's trials, as JSON and as a table."""

from __future__ import annotations

from typing import Any

from stepwatch.files.formats import FORMAT
from stepwatch.report import terminal
from stepwatch.sim.output.text import problem_dicts
from stepwatch.sim.simulation import Trial


def sweep_record(trials: list[Trial]) -> dict[str, Any]:
    results = [
        each._asdict()
        | {"problems": problem_dicts(each.problems)}
        | ({"error": each.error} if each.error else {})
        for each in trials
    ]
    return {"format": FORMAT, "results": results}


def sweep_text(trials: list[Trial]) -> str:
    """Parameters with only one value are left out."""
    first = trials[0].params
    best = next((trial.time_us for trial in trials if not trial.problems), None)
    varied = [name for name in first if any(t.params[name] != first[name] for t in trials)] or list(
        first
    )
    has_errors = any(trial.error for trial in trials)
    rows = [[*varied, "time (us)", "vs best sound", *["error"] * has_errors, "limit", "problems"]]
    messages: dict[str, str] = {}
    for trial in trials:
        params, time_us, _, pipe, problems = trial
        times = (
            ["-", "-"]
            if time_us is None
            else [f"{time_us:.2f}", f"{time_us / best:.2f}" if best else "-"]
        )
        times += [f"{trial.error:.0%}" if trial.error else "-"] * has_errors
        kinds = ", ".join(dict.fromkeys(problem.kind for problem in problems))
        rows.append([*(str(params[name]) for name in varied), *times, pipe or "-", kinds])
        messages |= {each.kind: each.message for each in problems if each.kind not in messages}
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows]
    lines += ([""] if messages else []) + [
        f"The first {kind}: {words}" for kind, words in messages.items()
    ]
    return "".join(f"{terminal.printable(line)}\n" for line in lines)
