"""Other benchmark tools' files, their units, and which way is better.

python tests/test_gate_formats.py TRIALS fuzzes the readers for longer.
"""

import gzip
import json
import random
import sys

import fuzzing
import gate_samples as samples
import pytest
from helpers import status_of

import stepwatch
from stepwatch.gate.direction import names_a_rate
from stepwatch.gate.units import in_unit

each_format = pytest.mark.parametrize("sample", samples.SERIES, ids=lambda each: each.__name__)


@pytest.fixture
def gate(tmp_path):
    def gate(content, runs=1, history="history.jsonl", **options):
        (path := tmp_path / "result").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        for _ in range(runs):
            found = stepwatch.gate(path, tmp_path / history, commit="abc", **options)
        return found

    return gate


def rows(report, *keys):
    return {each["name"]: tuple(each[key] for key in keys) for each in report.to_dict()["series"]}


@each_format
def test_a_tools_file_is_read_with_its_units_and_gated(gate, sample):
    expected, text = samples.SERIES[sample], sample()
    for data in (
        text.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(text.encode("utf-8-sig")),
    ):
        assert rows(gate(data), "value", "unit") == expected
    gate(text, runs=8, record=True)
    assert gate(text).verdict == "pass"
    assert gate(sample(slow=1.5)).regressions == list(expected)[:1]


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        (samples.google, "BM_gpu is left out: it failed (no GPU)"),
        (samples.asv, "b.time_sort(30, 'up') is left out: it failed"),
        (lambda: samples.action_list().replace("40.5", '"n/a"'), "load is left out: its value is"),
        (samples.hyperfine, "timed though they failed: false"),
    ],
)
def test_a_benchmark_that_failed_is_named(gate, sample, words):
    assert words in gate(sample()).to_dict()["warnings"][0]


def test_nvbench_names_the_gpu_that_it_used(gate):
    gate(samples.nvbench(), record=True)
    with pytest.raises(stepwatch.StepwatchError, match="device is 'NVIDIA H100' in the history"):
        gate(samples.nvbench(device="NVIDIA A100"))


def test_only_the_new_estimates_of_criterions_folder_count(tmp_path):
    for name, slow in (("new", 1), ("base", 2), ("change", 3), ("main", 4)):
        (folder := tmp_path / "criterion" / "a_b" / name).mkdir(parents=True)
        (folder / "estimates.json").write_text(samples.criterion_estimates(slow))
        (folder / "benchmark.json").write_text('{"full_id": "a/b"}')
    assert rows(stepwatch.gate(tmp_path, tmp_path / "none"), "value") == {"a/b": (2500,)}
    with pytest.raises(stepwatch.StepwatchError, match="a folder with no new/estimates"):
        stepwatch.gate(folder, tmp_path / "none")


def test_asvs_index_gives_the_unit_of_a_tracked_value(tmp_path):
    (tmp_path / "machine").mkdir()
    (result := tmp_path / "machine" / "abc.json").write_text(samples.asv())
    (tmp_path / "benchmarks.json").write_text('{"b.track_speed": {"unit": "GB/s"}, "version": 2}')
    found = rows(stepwatch.gate(result, tmp_path / "none"), "unit", "higher_is_better")
    assert (found["b.track_speed"], found["b.peakmem_throughput"]) == (
        ("GB/s", True),
        ("bytes", False),
    )


def test_a_data_js_is_a_history_that_is_never_written(gate, tmp_path):
    (data := tmp_path / "data.js").write_text(samples.action_data(slow=2))
    found = stepwatch.gate(data, data).to_dict()
    assert (found["regressions"], found["runs"], found["warnings"]) == (["decode"], 9, [])
    assert gate(samples.action_list(2), history=data).regressions == ["decode"]
    with pytest.raises(stepwatch.StepwatchError, match="is github-action-benchmark's"):
        gate(samples.action_list(), history=data, record=True)
    data.write_text(samples.action_data(tool="customBiggerIsBetter", suites=("CPU", "GPU")))
    with pytest.raises(stepwatch.StepwatchError, match="one of 'CPU', 'GPU' with --suite"):
        gate(samples.action_list(), history=data)
    found = gate(samples.action_list(), history=data, suite="GPU")
    assert rows(found, "higher_is_better", "direction_from")["heap"] == (True, "file")


def test_a_history_follows_a_change_of_unit(gate):
    gate(samples.google(), runs=8, record=True)
    assert gate(samples.google(unit="us"), record=True).verdict == "pass"
    assert gate(samples.google(1.5, "us")).regressions == ["BM_copy/8"]
    found = gate('[{"name": "BM_copy/8", "value": 9e9, "unit": "cycles"}]')
    assert found.verdict == "inconclusive"
    assert "BM_copy/8 (us, now cycles)" in found.to_dict()["warnings"][-1]


@pytest.mark.parametrize(
    ("unit", "wanted", "value"),
    [
        ("ms", "ns/iter", 2e6),
        ("Seconds", "\u03bcs/op", 2e6),
        ("iter/sec", "ms", 500),
        ("GiB/s", "MiB per second", 2048),
        ("Gbps", "Mb/s", 2000),
        ("TFLOPS", "GFLOP/s", 2000),
        ("Megabytes", "kB", 2000),
        ("ms/token", "tokens/s", 500),
        ("ms", "MB/s", None),
        ("Gb/s", "GB/s", None),
    ],
)
def test_two_of_one_unit_in_another(unit, wanted, value):
    assert in_unit(2, unit, wanted) == pytest.approx(value)


def test_which_names_tell_of_a_rate():
    rates = "tokens_per_second;gemm_4096_tflops;copy [GB/s];imagesPerSec;tok_s;time_series_fps"
    rates += ";decode throughput;train/mfu;bytes_per_second_mean"
    others = "tflops_kernel_ms;seconds_per_step;test_bandwidth;encode[fps=30];encode_30fps"
    others += ";latency_at_100_qps;error_rate;us_per_token;throughput_time;solver/steps;bench/s/64"
    others += ";solve time/s;latency/ms;solve/min"
    assert [name for name in rates.split(";") if not names_a_rate(name)] == []
    assert [name for name in others.split(";") if names_a_rate(name)] == []


def test_a_rate_fails_by_falling_and_can_be_accepted(gate):
    gate('{"tokens_per_second": 4000.5}', runs=8, record=True)
    assert rows(gate('{"tokens_per_second": 8001}'), "status") == {"tokens_per_second": ("faster",)}
    found = gate(halved := '{"tokens_per_second": 2000.25}', record=True)
    assert "is 50.0% lower. Higher is better, by the name" in found.to_dict()["summary"]
    assert "-50.0%, limit -2.0%" in found.to_html()
    gate(halved, accept=True)
    assert gate(halved).verdict == "pass"


def test_flags_say_which_way_is_better(gate, tmp_path, capsys):
    before = {"score[a]": 80.5, "score[a]_ms": 80.5, "top1": 80.5, "dropped_fps": 80.5}
    gate(json.dumps(before), runs=8, record=True)
    gate(json.dumps(dict.fromkeys(before, 40.5)))
    flags = [word for each in ("score[a]", "top?", "none") for word in ("--higher-is-better", each)]
    files = tmp_path / "result", "--history", tmp_path / "history.jsonl"
    assert status_of("gate", *files, *flags, "--lower-is-better", "dropped", "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert sorted(found["regressions"]) == ["score[a]", "top1"]
    assert "Lower is better, as asked: dropped_fps." in found["summary"]
    assert found["warnings"] == ["--higher-is-better 'none' matches no series"]


def test_sizes_do_not_make_a_slow_runner_look_like_a_regression(gate):
    def result(slow):
        values = [(10.5 * slow, "ms")] * 6 + [(64.5, "MB")] * 6
        return json.dumps([{"name": "b", "value": value, "unit": unit} for value, unit in values])

    gate(result(1), runs=8, record=True)
    assert gate(result(1.3)).verdict == "inconclusive"


def test_a_record_with_no_format_and_a_result_with_a_nan_are_read(gate):
    record = '{"backend": "metal", "edges": 1000, "wall_seconds": 0.05, "total_us_per_edge": 50}'
    assert rows(gate(record), "value", "unit") == {"total_us_per_edge": (50, "us")}
    found = gate('{"a": 1, "b": NaN}')
    assert list(rows(found)) == ["a"] and "'b' should be" in found.to_dict()["warnings"][0]


def faults(sample, seeds):
    commands = [f"gate @ --history ~/new.jsonl --record --commit c {fuzzing.GATE}"]
    if sample is samples.action_data:
        commands.append(f"gate @ --history @ {fuzzing.GATE}")
    for seed in seeds:
        dice = random.Random(seed)
        if fault := fuzzing.fault_of(dice.choice(commands), fuzzing.damaged(sample(), dice)):
            yield seed, fault


@each_format
def test_damaged_files_never_give_a_traceback_or_bad_json(sample):
    assert list(faults(sample, range(4))) == []


if __name__ == "__main__":
    for each in samples.SERIES:
        print(each.__name__, *faults(each, range(int(sys.argv[1]))), sep="\n", flush=True)
