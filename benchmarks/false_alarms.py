"""The gate's false alarms and catches, on real histories and on simulated noise.

    python benchmarks/false_alarms.py [HISTORY.csv | data.js:SUITE]...
    python benchmarks/false_alarms.py spikes

With no file, it runs the simulations.
"""

import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from common import print_table

from stepwatch.gate.decision import decide
from stepwatch.gate.direction import with_directions
from stepwatch.gate.history import read_history
from stepwatch.gate.series import Entry, Results

FIRST, LOOK, SLOWED, FACTOR = 15, 5, 5, 1.5


def by_the_gate(times, history):
    return set(decide(Results(times), history, 0.02, False, []).named("regression"))


def by_ten_percent(times, history):
    return {name for name, time in times.items() if time > 1.1 * history[-1].results.times[name]}


def as_times(entry):
    found = with_directions(entry.results, (), ())
    times = {name: value ** found.directions[name].sign for name, value in found.times.items()}
    return Entry(Results(times), entry.label)


def replay(path, rule, suite=None):
    """Runs, false failures and the share of slowdowns caught.

    An alarm is false if the next five runs' median is not over 5% above that of the five before.
    """
    entries, dice = [*map(as_times, read_history(path, suite=suite)[0])], np.random.default_rng(0)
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


def as_runs(logs):
    return [{f"s{i}": time for i, time in enumerate(run)} for run in np.exp(logs).T.tolist()]


def fails(logs):
    *past, new = as_runs(logs)
    return bool(by_the_gate(new, [Entry(Results(times), "") for times in past]))


def simulated(kind, series, runs, trials):
    dice = np.random.default_rng([series, runs, len(kind)])
    return np.mean([fails(noise(kind, dice, series, runs + 1)) for _ in range(trials)])


def spiky_runs(dice, series, runs):
    """Spreads are 0.5% to 5%. The last tenth are 1 to 4 times slower in one run of twelve."""
    spread = np.exp(dice.uniform(np.log(0.005), np.log(0.05), (series, 1)))
    logs, spiky = spread * dice.normal(size=(series, runs)), (series // 10, runs)
    logs[-spiky[0] :] += np.log(dice.uniform(1, 4, spiky)) * (dice.random(spiky) < 1 / 12)
    return as_runs(logs)


def with_spikes(series, runs, trials):
    """The shares of unchanged runs that fail, and of a quiet series' slowdowns that are caught."""
    dice, found = np.random.default_rng([series, runs]), []
    for _ in range(trials):
        *past, new = spiky_runs(dice, series, runs + 1)
        history = [Entry(Results(times), "") for times in past]
        slowed = by_the_gate(new | {"s0": FACTOR * new["s0"]}, history)
        found.append((bool(by_the_gate(new, history)), "s0" in slowed))
    return np.mean(found, axis=0)


def recorded_with_spikes(series, runs, trials):
    """The same shares over the second half of histories in which each run has its verdict."""
    dice, found = np.random.default_rng([series, runs, 1]), []
    for _ in range(trials):
        history = []
        for at, new in enumerate(spiky_runs(dice, series, runs)):
            failed = frozenset(by_the_gate(new, history))
            if 2 * at >= runs:
                slowed = by_the_gate(new | {"s0": FACTOR * new["s0"]}, history)
                found.append((bool(failed), "s0" in slowed))
            history.append(Entry(Results(new), "", failed))
    return np.mean(found, axis=0)


def spikes():
    sizes = {20: 600, 50: 400, 100: 300}
    with ProcessPoolExecutor() as pool:
        jobs = {
            runs: [pool.submit(with_spikes, size, runs, n) for size, n in sizes.items()]
            for runs in (20, 30, 40, 60)
        }
        jobs["30 to 60, recorded"] = [
            pool.submit(recorded_with_spikes, size, 60, n // 30) for size, n in sizes.items()
        ]
        rows = [
            (runs, *("{:.1%} fail, {:.0%} caught".format(*job.result()) for job in own))
            for runs, own in jobs.items()
        ]
    print_table(("runs of history", *(f"{size} series" for size in sizes)), *rows)


def main():
    if sys.argv[1:] == ["spikes"]:
        return spikes()
    if files := [(Path(each.partition(":")[0]), each.partition(":")[2]) for each in sys.argv[1:]]:
        rules = {"the gate": by_the_gate, "10% over the last run": by_ten_percent}
        found = (
            (suite or path.stem, name, *replay(path, rule, suite or None))
            for path, suite in files
            for name, rule in rules.items()
        )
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
