"""The gate's false alarms and catches, on real histories and on simulated noise.

    python benchmarks/false_alarms.py [HISTORY.csv]...

With no file, it runs the simulations.
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import print_table

from stepwatch.gate.decision import decide
from stepwatch.gate.history import read_history
from stepwatch.gate.series import Entry, Results

FIRST, LOOK, SLOWED, FACTOR = 15, 5, 5, 1.5


def by_the_gate(times, history):
    return set(decide(Results(times), history, 0.02, False, []).named("regression"))


def by_ten_percent(times, history):
    return {name for name, time in times.items() if time > 1.1 * history[-1].results.times[name]}


def replay(path, rule):
    """Runs, false failures and the share of slowdowns caught.

    An alarm is false if the next five runs' median is not over 5% above that of the five before.
    """
    entries, dice = read_history(path)[0], np.random.default_rng(0)
    runs, false, caught = range(FIRST, len(entries) - LOOK), 0, []
    for at in runs:
        near = [entry.results.times for entry in entries[at - LOOK : at + LOOK + 1]]
        times = {name: time for name, time in near[LOOK].items() if all(name in n for n in near)}
        values = ([each[name] for each in near] for name in rule(times, entries[:at]))
        false += any(np.median(v[LOOK + 1 :]) <= 1.05 * np.median(v[:LOOK]) for v in values)
        slowed = dice.choice(sorted(times), min(SLOWED, math.ceil(len(times) / 4)), replace=False)
        found = rule(times | {name: FACTOR * times[name] for name in slowed}, entries[:at])
        caught += [name in found for name in slowed]
    return len(runs), false, np.mean(caught)


def noise(kind, dice, series, runs):
    """Logarithms. Each series has its own spread, from 1% to 10%."""
    spread = np.exp(dice.uniform(np.log(0.01), np.log(0.1), (series, 1)))
    own = (
        dice.standard_t(3, (series, runs)) if kind == "heavy" else dice.normal(size=(series, runs))
    )
    if kind == "correlated":  # a run resembles the last, and its series share a runner
        for run in range(1, runs):
            own[:, run] = 0.6 * own[:, run - 1] + 0.8 * own[:, run]
        return spread * own + dice.normal(0, 0.05, runs) * dice.uniform(0.5, 1.5, (series, 1))
    return spread * own


def fails(logs):
    *past, new = ({f"s{i}": time for i, time in enumerate(run)} for run in np.exp(logs).T.tolist())
    return bool(by_the_gate(new, [Entry(Results(times), "") for times in past]))


def simulated(kind, series, runs, trials):
    dice = np.random.default_rng([series, runs, len(kind)])
    return np.mean([fails(noise(kind, dice, series, runs + 1)) for _ in range(trials)])


def main():
    if paths := [*map(Path, sys.argv[1:])]:
        rules = {"the gate": by_the_gate, "10% over the last run": by_ten_percent}
        found = ((p.stem, name, *replay(p, rule)) for p in paths for name, rule in rules.items())
        rows = [
            (stem, name, f"{false} of {runs}", f"{caught:.0%}")
            for stem, name, runs, false, caught in found
        ]
        return print_table(("history", "rule", "runs that fail falsely", "caught"), *rows)
    sizes, kinds = {1: 2_000, 50: 1_000, 500: 300}, ("normal", "heavy", "correlated")
    with ProcessPoolExecutor() as pool:
        jobs = {
            (kind, runs): [pool.submit(simulated, kind, size, runs, n) for size, n in sizes.items()]
            for kind in kinds
            for runs in (10, 30)
        }
        rows = [(*key, *(f"{job.result():.1%}" for job in own)) for key, own in jobs.items()]
    return print_table(("noise", "runs of history", *(f"{size} series" for size in sizes)), *rows)


if __name__ == "__main__":
    main()
