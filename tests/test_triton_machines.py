"""Triton kernels on the H100 and H200: accuracy, reports, sweeps and calibration's fit."""

import csv
import json
import os
import re
import runpy
import signal
import sys
import threading
from pathlib import Path

import pytest
from helpers import execute, script, status_of
from msgspec import structs

from stepwatch import StepwatchError, sim
from stepwatch.sim.calibration import kernels, machine_file
from stepwatch.sim.gpu.timing import Batch
from stepwatch.sim.machine import load_machine

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("kernel", ["gemm", "attention"])
def test_shapes_that_no_fit_has_seen(monkeypatch, kernel):
    monkeypatch.syspath_prepend(BENCHMARKS)
    tiles, h100 = runpy.run_path(str(BENCHMARKS / "triton_tiles.py")), load_machine("h100")
    times = {case: us for case, us in tiles["measured"]("new_").items() if kernel in case.kernel}
    works = {case: machine_file.workload_of(case, h100) for case in times}
    assert all(bool(us) == bool(works[case].resources.resident) for case, us in times.items())
    guesses = tiles["predicted"]([case for case, us in times.items() if us], works, h100)
    error, first, of_five, *_ = tiles["scores"](times, guesses, kernel)
    assert (error <= 0.1, first >= 0.95, of_five >= 0.98) == (True, True, True)


def test_shared_memory_is_the_compilers():
    with (BENCHMARKS / "h100" / "attention.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["shared_bytes"]][::5]
    for row in rows:
        result = sim.launch("triton_attention", *map(int, list(row.values())[:7]), out=None)
        assert result.launches[0].shared_bytes == int(row["shared_bytes"])


@pytest.mark.parametrize("name", ["h100", "h200"])
def test_a_machine_has_at_most_thirty_constants_of_its_own(name):
    machine = load_machine(name)
    assert len(structs.astuple(machine.timing) + structs.astuple(machine.registers)) <= 30
    assert machine.details == load_machine("h100").details


def test_the_report_files_and_page_agree(tmp_path, capsys):
    page = tmp_path / "page.html"
    assert status_of("sim", "triton_gemm", "--out", tmp_path, "--html", page, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["machine"], found["cores"], found["problems"]) == ("h100", 132, [])
    assert sum(found["explanation"]["critical_path"].values()) == found["total_cycles"]
    assert found["launches"][0]["time_us"] == pytest.approx(found["time_us"])
    with (tmp_path / "triton_gemm_pipeline_summary.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert int(row["tensor_cycles"]) == found["pipes"][0]["TENSOR"] > found["total_cycles"] / 3
    events = json.loads((tmp_path / "triton_gemm.json").read_text())["traceEvents"]
    assert max(e["ts"] + e["dur"] for e in events if e["ph"] == "X") == found["total_cycles"]
    assert "blocks of 4 warps" in page.read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"block_n": 256}, "spill"),
        ({"m": 256, "n": 256}, "Only 4 of the 132 SMs"),
        ({"stages": 2, "block_k": 32, "m": 1536, "n": 1408}, "raise num_stages"),
    ],
)
def test_the_advice_names_what_is_wrong(change, words):
    assert words in " ".join(sim.launch("triton_gemm", out=None, **change).advice)


def test_what_cannot_run_is_flagged_and_fails_no_sweep(tmp_path, capsys):
    large = ("--set", "block_k=128", "--set")
    assert (
        status_of(
            "sim", "triton_gemm", *large, "stages=4", "--out", tmp_path, "--html", tmp_path / "p"
        )
        == 1
    )
    assert "needs 262,144 bytes of shared memory" in capsys.readouterr().out
    assert status_of("sweep", "triton_gemm", *large, "stages=4,3", "--json") == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [(each["params"]["stages"], bool(each["time_us"])) for each in results] == [
        (3, True),
        (4, False),
    ]


@pytest.mark.parametrize(("kernel", "machine"), [("triton_gemm", "ascend910b"), ("gemm", "h100")])
def test_a_kernel_needs_its_own_kind_of_machine(kernel, machine):
    with pytest.raises(StepwatchError, match=r"GPU|launch"):
        sim.launch(kernel, machine=machine, out=None)


FILE = """
    import triton
    import triton.language as tl
    from stepwatch import sim

    @triton.heuristics({"B": lambda given: triton.next_power_of_2(given["n"])})
    @triton.jit
    def scale(x, n, B: tl.constexpr):
        at = tl.program_id(0) * n + tl.arange(0, B)
        tl.store(x + at, tl.load(x + at).to(tl.float32) * 2)

    def twice(rows=4096):
        for _ in range(2):
            scale[(rows,)](sim.empty(rows, 2048, dtype="float16"), 2048)
"""


def test_a_file_gives_the_same_with_and_without_triton_installed(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("STEPWATCH_COMPILE", "0")
    arguments = ["sim", f"{script(tmp_path, FILE)}:twice", "--out", str(tmp_path), "--json"]
    run = f"from stepwatch.cli.app import main; main({arguments})"
    hide = (
        "import importlib.util as u; real = u.find_spec; u.find_spec = lambda n: None if n == "
        "'triton' else real(n); "
    )
    real, stood_in = (execute(sys.executable, "-c", code).stdout for code in (run, hide + run))
    assert real == stood_in
    assert len(json.loads(real)["launches"]) == 2


def test_calibration_finds_another_gpus_constants(tmp_path):
    h100, cases = load_machine("h100"), kernels.cases()[::4]
    other = structs.replace(h100.timing, hbm_tb_per_s=1.6, macs=1200)
    times = Batch([machine_file.workload_of(case, h100) for case in cases], h100).times_us(other)
    found, error = machine_file.calibrated(h100, list(zip(cases, times.tolist(), strict=True)))
    (path := tmp_path / "mine.toml").write_text(machine_file.as_toml(found, "a test"))
    assert (load_machine(path), error < 0.03) == (found, True)
    assert (found.timing.hbm_tb_per_s, found.timing.macs) == pytest.approx((1.6, 1200), rel=0.2)


def test_a_source_line_is_named_from_the_present_folder(monkeypatch):
    for folder in (Path(sim.__file__).parent, Path(sim.__file__).parent / "examples"):
        monkeypatch.chdir(folder)
        (trial,) = sim.sweep("triton_gemm", {"stages": [9]}, jobs=1)
        file = Path(trial.problems[0].sources[0].rpartition(":")[0])
        assert (file.is_absolute(), file.exists()) == (False, True)


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_gives_the_same_results_though_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    grid = {
        "block_m": [64, 128],
        "block_n": [64, 128, 256],
        "stages": [2, 3, 4, 5],
        "k": [512, 100],
    }
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        victim, killed = next(iter(client.run(os.getpid).values())), threading.Event()

        def kill_one(done, _):
            if done == 3:
                os.kill(victim, signal.SIGKILL)
                killed.set()

        found = sim.sweep(
            "triton_gemm", grid, scheduler=cluster.scheduler_address, on_progress=kill_one
        )
    assert killed.is_set()
    assert found == sim.sweep("triton_gemm", grid, jobs=1)


@pytest.mark.parametrize("size", [256, 4096])
@pytest.mark.parametrize("tile", [32, 64, 256])
def test_advice_never_asks_for_both_smaller_and_larger_tiles(size, tile):
    sizes = {"m": size, "n": size, "block_m": tile, "block_n": tile, "stages": 2, "warps": 4}
    advice = " ".join(sim.launch("triton_gemm", out=None, **sizes).advice)
    assert advice and not ("smaller" in advice and re.search("larger|wider|more work", advice))
