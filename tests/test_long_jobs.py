"""Slow steps, drift and late ranks."""

import json
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import STEPWATCH, execute, script

import stepwatch
from stepwatch.recording.host_log import HostLog
from stepwatch.recording.step_ends import StepEnds

TRACES = Path(__file__).parent / "traces/programs"
# PyTorch aborts if a gloo thread, which frees its tensors under the GIL, finds Python exiting.
GLOO_ENDING = "dist.destroy_process_group(), time.sleep(0.5)"


def watched(folder, body, opening="", steps=200):
    """The report on a loop whose usual step is 4 ms, read back from its recording."""
    code = f"""
import gc, time, stepwatch
{opening}
for step in stepwatch.watch(range(1, {steps + 1}), save="r.stepwatch", perf_json="p.json"):
    time.sleep(0.004)
    {body}
"""
    execute(sys.executable, script(folder, code), cwd=folder)
    return stepwatch.report(folder / "r.stepwatch")


def on_gloo(folder, code, ranks, *options):
    code = textwrap.dedent(code) + GLOO_ENDING
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks)
    on_loopback = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    command = (*torchrun, *on_loopback, "--local-addr", "127.0.0.1", script(folder, code))
    saving = ("--save", folder / "job/r.stepwatch", *options)
    return execute(*STEPWATCH, "run", *saving, "--", *command, env={"GLOO_SOCKET_IFNAME": "lo"})


def planted(report):
    """A busy host may add slow steps at the loop's usual line."""
    return [each for each in report.to_dict()["slow_steps"] if each["line"] != 5]


@pytest.mark.alone
def test_repeated_collections_are_listed_and_grouped(tmp_path):
    heap = "heap = [[number] for number in range(1_500_000)]"
    report = watched(tmp_path, "if step % 50 == 0: gc.collect()", heap)
    rows = [(each["index"], each["cause"], each["line"]) for each in planted(report)]
    assert rows == [(step, "gc", 6) for step in (50, 100, 150, 200)]
    sentence = "garbage collection at program.py:6 <module> (every 50 steps, from step 50)"
    assert sentence in str(report) and sentence in str(stepwatch.report(tmp_path / "p.json"))
    assert "garbage collection at program.py:6 &lt;module&gt;" in report.to_html()


@pytest.mark.alone
def test_a_slow_step_has_its_own_time_and_is_known_by_its_function(tmp_path):
    saving = "def save_checkpoint(): time.sleep(0.3)"
    (row,) = planted(watched(tmp_path, "if step == 120: save_checkpoint()", saving))
    assert (row["index"], row["kind"], row["function"]) == (120, "checkpoint", "save_checkpoint")
    assert 300e3 < row["us"] < 450e3


@pytest.mark.alone
def test_a_loop_that_slows_down_is_told_which_line_grew(tmp_path):
    report = watched(tmp_path, "time.sleep(step / 20_000)", steps=160)
    drift = report.to_dict()["drift"]
    assert (drift["line"], drift["last_us"] - drift["first_us"]) == (
        6,
        pytest.approx(6000, rel=0.3),
    )
    assert "The loop slows down" in str(report)


@pytest.mark.alone
def test_a_steady_loop_has_neither(tmp_path):
    report = watched(tmp_path, "pass")
    assert (planted(report), report.to_dict()["drift"]) == ([], None)


@pytest.mark.alone
def test_of_four_ranks_on_gloo_the_late_one_and_the_one_that_hangs_are_named(tmp_path):
    pytest.importorskip("torch")
    code = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(30):
            if dist.get_rank() == 2: time.sleep(0.06)
            model(torch.ones(4, 8)).sum().backward(), optimizer.step()
        if dist.get_rank() == 1: time.sleep(4)
        model(torch.ones(4, 8)).sum().backward()
    """
    printed = on_gloo(tmp_path, code, 4, "--hang-after", 2)
    assert (
        printed.stderr.count("Rank 2 holds the job back") == printed.stderr.count("Bound by") == 1
    )
    assert printed.stderr.count("no step has ended") == 1
    assert "Not in the collective that the others wait in: rank 1 at program.py:9" in printed.stderr
    job = json.loads(execute(*STEPWATCH, "report", tmp_path / "job", "--json").stdout)
    late, first = job["ranks"][2], job["findings"][0]
    assert (late["late_us"], late["line"]) == (pytest.approx(60_000, rel=0.2), 7)
    assert (job["slowest_rank"], first["cause"], first["line"]) == (2, "communication", 7)
    assert max(job["ranks"][other]["late_us"] for other in (0, 1, 3)) < 15_000


def test_a_rank_that_sleeps_25_ms_is_found_in_gloos_traces():
    job = stepwatch.report(*sorted(TRACES.glob("ddp_rank*"))).to_dict()
    assert job["slowest_rank"] == 1
    assert [each["late_us"] for each in job["ranks"]] == pytest.approx([0, 25_000], rel=0.2)


def test_after_hours_an_early_slow_step_still_has_its_ends_and_its_samples():
    lengths = np.full(400_000, 20_000_000)
    lengths[1000] = 500_000_000
    ends, log = np.cumsum(lengths), HostLog()
    log.own_steps = StepEnds(0)
    for part in np.split(np.arange(len(ends)), 100):
        log.own_steps.extend(ends[part], part + 1)
        times = np.arange(ends[part[0]] - lengths[part[0]], ends[part[-1]], 10_000_000) + 1
        is_slow, zeros = (times > ends[999]) & (times <= ends[1000]), 0 * times
        log.add_samples(np.c_[times, zeros + 10_000_000, is_slow, zeros, zeros])
    samples = log.samples()
    assert {1000, 1001} <= set(log.own_steps.steps) and len(samples.time) <= 1 << 16
    assert samples.weight[samples.stack == 1].tolist() == [10_000_000] * 50


def test_a_job_is_read_the_same_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    files = [TRACES.parent / f"given/{name}.json.gz" for name in ("heat_2048", "two_streams")]
    with distributed.LocalCluster(
        n_workers=1, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        there = stepwatch.report(*files, scheduler=cluster.scheduler_address)
    assert there.to_dict() == stepwatch.report(*files).to_dict()


def test_ranks_that_are_late_in_turn_and_one_ranks_slow_step_are_found(tmp_path):
    pytest.importorskip("torch")
    code = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(1, 61):
            if dist.get_rank() == step % 2: time.sleep(0.06)
            if (dist.get_rank(), step) == (1, 30): time.sleep(0.4)
            model(torch.ones(4, 8)).sum().backward(), optimizer.step()
    """
    on_gloo(tmp_path, code, 2)
    report = stepwatch.report(tmp_path / "job")
    job = report.to_dict()
    first, slow = job["findings"][0], max(job["slow_steps"], key=lambda row: row["us"])
    assert (first["cause"], first["line"]) == ("communication", 7)
    assert first["gain_us"] == pytest.approx(30_000, rel=0.35)
    assert job["verdict"].startswith("Ranks are late in turn")
    assert (slow["index"], slow["line"]) == (30, 8)
    assert "Each rank&#39;s host time outside waits" in report.to_html()
