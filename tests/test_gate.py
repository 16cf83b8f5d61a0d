"""`stepwatch gate`: its decisions."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import simulate, status_of

import stepwatch

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
TENSORDICT = Path(os.environ.get("STEPWATCH_CORPUS", "none")) / "history/tensordict_cpu_runner.csv"


@pytest.fixture
def alarms(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "false_alarms.py"))


class Bench:
    def __init__(self, path):
        self.path, self.dice = path, np.random.default_rng(6)

    def run(self, series=1, noise=0.01, **factors):
        times = {f"s{i}": 100 * np.exp(self.dice.normal(0, noise)) for i in range(series)}
        return {name: t * factors.get(name, factors.get("all", 1)) for name, t in times.items()}

    def past(self, runs, *arguments, **options):
        with self.path.open("a") as file:
            file.writelines(json.dumps(self.run(*arguments, **options)) + "\n" for _ in range(runs))

    def gate(self, result, **options):
        return stepwatch.gate(result, self.path, commit="abc", **options)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "history.jsonl")


def test_noise_between_runs_passes_and_forty_percent_fails(bench):
    """The 0.3% within a run is part of each run's 5%, and the gate never sees it."""
    failed = caught = 0
    for _ in range(40):
        bench.path.unlink(missing_ok=True)
        bench.past(20, 50, 0.05)
        failed += bench.gate(bench.run(50, 0.05)).verdict != "pass"
        caught += bench.gate(bench.run(50, 0.05, s7=1.4)).regressions == ["s7"]
    assert failed <= 2
    assert caught >= 38


def record(kernel_ns=400_000, load_ns=50_000):
    def step(queue, w, _):
        with w.phase("load"):
            queue.host_work(load_ns)
        queue.launch("steady", 300_000)
        queue.launch("solve", kernel_ns)
        w.wait()

    return simulate(step, 30, quiet=True)


def test_another_gpus_history_is_refused_and_left_alone(bench, tmp_path, capsys):
    bench.gate(record() | {"device": "NVIDIA A100"}, record=True)
    before, other = bench.path.read_bytes(), record() | {"device": "NVIDIA H100"}
    (result := tmp_path / "perf.json").write_text(json.dumps(other))
    assert status_of("gate", result, "--history", bench.path, "--record") == 2
    assert "device is 'NVIDIA A100' in the history, and 'NVIDIA H100'" in capsys.readouterr().err
    assert bench.path.read_bytes() == before
    bench.gate(other, accept=True)
    assert bench.gate(other).to_dict()["runs"] == 1


@pytest.mark.parametrize(
    ("change", "cause"), [({"kernel_ns": 480_000}, "solve"), ({"load_ns": 150_000}, "load")]
)
def test_a_perf_record_names_what_grew(bench, tmp_path, capsys, change, cause):
    usual = record()
    for _ in range(8):
        bench.gate(usual, record=True)
    (result := tmp_path / "perf.json").write_text(json.dumps(record(**change)))
    assert status_of("gate", result, "--history", bench.path, "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["verdict"], found["regressions"]) == ("regression", ["total_us_per_step"])
    assert [each["name"] for each in found["series"][0]["causes"]] == [cause]
    assert status_of("gate", result, "--history", bench.path, "--report-only") == 0
    assert f" {cause}, from " in capsys.readouterr().out


@pytest.mark.parametrize("runs", [0, 2, 7])
def test_too_little_history_is_inconclusive(bench, runs):
    bench.past(runs)
    found = bench.gate(bench.run(all=3)).to_dict()
    assert (found["verdict"], found["regressions"]) == ("inconclusive", [])
    assert (found["smallest_detectable_pct"] is None) == (runs < 3)


def test_the_stated_limit_is_where_it_starts_to_fail(bench):
    bench.past(20, noise=0.03)
    (row,) = bench.gate({"s0": 100}).to_dict()["series"]
    edge = row["baseline"] * (1 + row["limit_pct"] / 100)
    assert [bench.gate({"s0": edge * x}).verdict for x in (0.999, 1.001)] == ["pass", "regression"]


@pytest.mark.parametrize("series", [1, 20])
def test_a_recorded_regression_keeps_failing_until_it_is_accepted(bench, series):
    bench.past(12, series)
    for _ in range(15):
        assert bench.gate(bench.run(series, s0=1.3), record=True).regressions == ["s0"]
    assert bench.gate(bench.run(series, s0=1.3), accept=True).to_dict()["accepted"] == ["s0"]
    assert bench.gate(bench.run(series, s0=1.3), record=True).verdict == "pass"
    assert bench.gate(bench.run(series, s0=1.6)).regressions == ["s0"]


@pytest.mark.parametrize("before", [0.5, 2])
def test_an_old_change_of_level_is_neither_an_alarm_nor_noise(bench, before):
    bench.past(25, all=before)
    bench.past(6)
    assert [bench.gate(bench.run(all=x)).verdict for x in (1, 1.1)] == ["pass", "regression"]
    assert ("a recent rise" in str(bench.gate(bench.run()))) == (before < 1)


@pytest.mark.parametrize("series", [1, 20])
def test_one_freak_run_does_not_blind_the_gate(bench, series):
    for runs, factor in ((10, 1), (1, 5), (10, 1)):
        bench.past(runs, series, s0=factor)
    assert bench.gate(bench.run(series, s0=1.15)).regressions == ["s0"]


def test_a_slow_runner_does_not_fail_or_hide_a_regression_until_it_stays_slow(bench):
    bench.past(20, 30)
    assert bench.gate(bench.run(30, all=1.3, s3=2)).regressions == ["s3"]
    verdicts = [bench.gate(bench.run(30, all=1.3), record=True).verdict for _ in range(4)]
    assert verdicts == ["inconclusive", "inconclusive", "regression", "regression"]
    assert bench.gate(bench.run(30)).verdict == "pass"
    bench.gate(bench.run(30, all=1.3), accept=True)
    assert bench.gate(bench.run(30, all=1.3)).verdict == "pass"
    assert bench.gate(bench.run(30, all=1.3, s3=1.6)).regressions == ["s3"]


def test_a_kind_of_runner_that_keeps_turning_up_becomes_ordinary(bench):
    bench.past(10, 30)
    factors = [1.3, 1, 1] * 6 + [1.3] * 3
    verdicts = [bench.gate(bench.run(30, all=x), record=True).verdict for x in factors]
    assert (verdicts[0], verdicts[-3:]) == ("inconclusive", ["pass"] * 3)


def test_what_most_series_do_is_not_blamed_on_the_runner(bench):
    bench.past(20, 20)
    most = [f"s{i}" for i in range(12)]
    assert set(bench.gate(bench.run(20, **dict.fromkeys(most, 1.3))).regressions) == set(most)
    assert bench.gate(bench.run(20, **dict.fromkeys(most, 0.6))).verdict == "pass"


def test_new_and_missing_series_are_reported(bench):
    bench.past(10, 2)
    found = bench.gate({"s0": 100, "new": 5, "none": None})
    assert found.verdict == "pass"
    assert len(found.to_dict()["warnings"]) == 3


def test_pytest_benchmarks_json_is_read(bench):
    def result(median, cpu="EPYC"):
        row = {"name": "test_a", "fullname": "t.py::test_a", "stats": {"median": median, "mean": 9}}
        return {"machine_info": {"cpu": {"brand_raw": cpu}}, "benchmarks": [row]}

    for _ in range(8):
        bench.gate(result(0.001), record=True)
    assert bench.gate(result(0.002)).regressions == ["t.py::test_a"]
    with pytest.raises(stepwatch.StepwatchError, match="cpu is 'EPYC'"):
        bench.gate(result(0.001, "Xeon"))


@pytest.mark.parametrize("kind", ["normal", "heavy", "correlated"])
@pytest.mark.parametrize(("series", "trials"), [(1, 200), (50, 60)])
def test_few_unchanged_runs_fail(alarms, kind, series, trials):
    """benchmarks/false_alarms.py has enough trials to show the 5%, and 500 series."""
    assert alarms["simulated"](kind, series, 20, trials) <= 0.07


@pytest.mark.skipif(not TENSORDICT.exists(), reason="needs STEPWATCH_CORPUS")
def test_a_real_history(alarms):
    runs, false, caught = alarms["replay"](TENSORDICT, alarms["by_the_gate"])
    assert (runs, false <= 2, caught >= 0.8) == (37, True, True)


def verdicts(bench, runs, *arguments, **factors):
    found = (bench.gate(bench.run(*arguments, **factors), record=True) for _ in range(runs))
    return "".join(each.verdict[0] for each in found)


@pytest.mark.parametrize("between", [{"series": 1, "all": 1.5}, {"series": 6}])
def test_a_slowdown_all_over_that_failed_never_becomes_the_baseline(bench, between):
    bench.past(30, 6)
    assert verdicts(bench, 4, 6, all=1.5) == "iirr"
    verdicts(bench, 1, **between)
    assert verdicts(bench, 5, 6, all=1.5).endswith("rrr")


def test_two_slow_runners_do_not_hide_a_slowdown_all_over(bench):
    bench.past(30, 6)
    assert verdicts(bench, 2, 6, all=1.5) + verdicts(bench, 4, 6) == "iipppp"
    assert verdicts(bench, 4, 6, all=1.5) == "iirr"


def test_half_the_series_can_be_accepted(bench):
    half = {f"s{i}": 2 for i in range(5)}
    bench.past(20, 10)
    bench.gate(bench.run(10, **half), accept=True)
    assert verdicts(bench, 6, 10, **half) == "pppppp"


def test_a_speed_up_in_one_series_blinds_no_other(bench):
    bench.past(30, 3)
    bench.past(2, 3, s0=0.5)
    assert bench.gate(bench.run(3, s0=0.5, s1=1.3)).regressions == ["s1"]


def test_accepting_covers_what_failed_last_though_this_run_is_under_the_limit(bench):
    bench.past(30)
    assert "nothing was accepted" in str(bench.gate({"s0": 100.001}, accept=True))
    assert verdicts(bench, 1, all=1.1) == "r"
    assert bench.gate({"s0": 101.501}, accept=True).to_dict()["accepted"] == ["s0"]


def test_one_tick_of_a_rounded_time_is_no_regression(bench):
    bench.path.write_text('{"a": 12}\n' * 20)
    assert [bench.gate({"a": time}).verdict for time in (13, 14)] == ["pass", "regression"]
    assert "is the unit the same?" in str(bench.gate({"a": 0.012}))


def spiky_past(bench):
    """s18 and s19 each tripled once."""
    for factors in ({"s18": 3}, {"s19": 3}):
        bench.past(5, 20)
        bench.past(1, 20, **factors)
        bench.past(4, 20)


def test_spiky_series_widen_only_their_own_limits(bench):
    spiky_past(bench)
    found = bench.gate(bench.run(20, s0=1.15, s19=3))
    assert found.regressions == ["s0"]
    assert "taken for a spike, as the history has those: s19" in found.to_dict()["warnings"][0]


def test_a_spike_that_stays_is_a_regression(bench):
    spiky_past(bench)
    assert verdicts(bench, 5, 20, s19=2) == "pprrr"


def test_spikes_that_failed_are_learnt_once_there_are_two(bench):
    bench.past(10, 20)
    found = [verdicts(bench, 1, 20, s19=x) + verdicts(bench, 5, 20) for x in (3, 2.5, 2.8)]
    assert found == ["rppppp", "rppppp", "pppppp"]


def test_slowdowns_that_lasted_and_were_mended_are_no_spikes(bench):
    bench.past(10, 2)
    found = [verdicts(bench, 3, 2, s0=2) + verdicts(bench, 2, 2) for _ in range(3)]
    assert found == ["rrrpp"] * 3


def test_quiet_series_are_gated_among_spiky_ones(alarms):
    """benchmarks/false_alarms.py has enough trials to show the 5%."""
    failed, caught = alarms["with_spikes"](20, 40, 20)
    assert failed <= 0.1 and caught >= 0.9


def test_limits_stay_above_zero_on_a_fast_runner(bench):
    for speed in [1, 0.9, 1.1, 0.95, 1.05] * 4:
        bench.past(1, 20, all=speed)
    found = bench.gate(bench.run(20, all=0.88, s0=0.99)).to_dict()
    assert found["regressions"] == ["s0"] and found["series"][0]["change_pct"] > 10
    assert found["smallest_detectable_pct"] >= 2
