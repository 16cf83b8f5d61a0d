"""The saved recording: what reads it, what damage does, and its bounds."""

import gzip
import json
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import STEPWATCH, execute, record_of_run, script, simulate, status_of
from programs import OPENCL, WEBGPU
from simulated_device import SimulatedDevice, Traits

import stepwatch
from stepwatch.errors import BadFileError
from stepwatch.recording import file as recording_file
from stepwatch.recording.file import RecordingWriter, read_recording

US, MS = 1_000, 1_000_000
SLOW_TO_RECORD = Traits(launch_ns=8 * US, recording_ns=4 * US)


def read_back(queue, w, i, waits=True):
    with w.phase("load"):
        queue.host_work(300 * US)
    queue.launch("solve", 400 * US)
    queue.launch("norm", 20 * US)
    if waits:
        queue.finish()


@pytest.fixture
def saved(tmp_path):
    simulate(read_back, 4000, SLOW_TO_RECORD, save=tmp_path / "run.stepwatch", quiet=True)
    return tmp_path / "run.stepwatch"


def test_the_printed_report_the_record_and_the_saved_file_agree(tmp_path, capsys):
    path = tmp_path / "run.stepwatch"
    record = simulate(read_back, 4000, SLOW_TO_RECORD, save=path, unit="edge", shapes=True)
    found = stepwatch.report(path)
    assert str(found) == capsys.readouterr().err
    assert found.to_dict().items() >= record.items()
    assert 0 < record["kernel_coverage_pct"] < 50
    assert (record["bound"], round(record["idle_sync_pct"])) == ("sync", 42)
    assert next(iter(found.to_dict()["critical_path"]["causes"])) == "kernels"


def test_a_report_of_a_report_keeps_its_verdict_and_phases():
    with stepwatch.watch(device=(device := SimulatedDevice())) as w:
        for i in range(50):
            read_back(device.queue, w, i), w.step()
    assert stepwatch.report(w.report()).to_dict().items() >= w.report().to_dict().items()


def test_it_holds_its_origin_every_steps_time_and_a_windows_calls(saved):
    run = read_recording(saved)
    assert list(run.evidence.steps.ends.steps) == list(range(4001))
    window = run.evidence.work[0].sampler.sample()
    assert {window.calls.names[name] for name in window.calls.name} == {
        "simulatedDeviceSynchronize"
    }
    assert run.epoch_ns + time.perf_counter_ns() == pytest.approx(time.time_ns(), abs=1e9)


def test_whatif_needs_no_pace_and_matches_the_change_really_made(saved):
    real = simulate(lambda *step: read_back(*step, waits=False), 4000, SLOW_TO_RECORD)
    found = stepwatch.whatif(saved, no_sync=True)
    assert found.predicted_us_per_step == pytest.approx(real["total_us_per_step"], rel=0.02)
    assert found.baseline_us_per_step == stepwatch.report(saved).to_dict()["total_us_per_step"]


def test_whatif_keeps_stalls_that_no_window_saw(tmp_path):
    def step(queue, w, i, waits=True):
        read_back(queue, w, i, waits)
        queue.host_work(200 * MS if i % 1000 == 900 else 0)

    simulate(step, 4000, SLOW_TO_RECORD, save=tmp_path / "run")
    assert stepwatch.whatif(tmp_path / "run", no_sync=True).predicted_us_per_step > 500


def test_whatif_says_why_a_recording_has_nothing_to_replay(tmp_path):
    list(stepwatch.watch(range(9), device="cpu", save=tmp_path / "run"))
    with pytest.raises(BadFileError, match="no whole step's launches"):
        stepwatch.whatif(tmp_path / "run")


def test_compare_and_gate_read_it(saved, tmp_path):
    def slower(queue, w, i):
        read_back(queue, w, i), queue.host_work(300 * US)

    simulate(slower, 500, save=(new := tmp_path / "new.stepwatch"))
    assert stepwatch.compare(saved, new).verdict == "slower"
    for _ in range(12):
        stepwatch.gate(saved, tmp_path / "history", record=True)
    assert stepwatch.gate(new, tmp_path / "history").regressions == ["total_us_per_step"]


def test_the_recordings_of_a_job_are_its_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        simulate(
            lambda q, w, i, n=1 + rank: q.launch("k", n * MS), 50, save=tmp_path / "job.stepwatch"
        )
    assert sorted(os.listdir(tmp_path)) == ["job.rank0.stepwatch", "job.rank1.stepwatch"]
    found = stepwatch.report(tmp_path)
    assert (found.to_dict()["slowest_rank"], found.to_dict()["kernels"][0]["count"]) == (1, 100)
    assert "Rank 1 holds the job back" in found.to_html()
    found.write_trace(tmp_path / "trace.json.gz")
    assert len(stepwatch.report(tmp_path / "trace.json.gz").to_dict()["devices"]) == 2


def saved_along_the_way(path, saves=6):
    device, writer = SimulatedDevice(), RecordingWriter(path, 1, None)
    with stepwatch.watch(device=device, quiet=True) as w:
        for i in range(10 * saves):
            read_back(device.queue, w, i), w.step()
            if i % 10 == 9:
                writer.save(w._session.snapshot(), "step")
    return path.read_bytes()


def test_wherever_it_is_cut_it_opens_up_to_there(tmp_path):
    data, counts = saved_along_the_way(path := tmp_path / "run"), []
    for size in range(900, len(data) + 1, 211):
        for padding in (b"", bytes(5000)):  # a crash leaves zeros
            path.write_bytes(data[:size] + padding)
            found = stepwatch.report(path).to_dict()
            assert found["warnings"][0].startswith("the recording ")
        counts.append(found["steps"])
    assert counts == sorted(counts)
    assert set(counts) >= {10, 20, 30, 40, 50, 60}


def test_damage_gets_a_clear_error_or_changes_nothing(tmp_path):
    data, draw = saved_along_the_way(path := tmp_path / "run"), random.Random(0)
    for _ in range(100):
        at = draw.randrange(14, len(data))
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :])
        with pytest.raises(BadFileError, match=r"is damaged: the frame at byte [\d,]+ fails"):
            stepwatch.report(path)
    for spoilt, cause in (
        (data.replace(b"\r\n", b"\n"), "as text"),
        (data[:40], "before its first save"),
    ):
        path.write_bytes(spoilt)
        with pytest.raises(BadFileError, match=cause):
            stepwatch.report(path)
    path.write_bytes(gzip.compress(data))
    assert stepwatch.report(path).to_dict()["steps"] == 60


def test_a_newer_one_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(recording_file, "FORMAT", 2)
    saved_along_the_way(tmp_path / "run", 1)
    assert status_of("report", tmp_path / "run") == 2
    assert "from a newer stepwatch" in capsys.readouterr().err


def test_a_file_that_has_grown_is_written_afresh_and_loses_nothing(tmp_path, monkeypatch):
    grown = saved_along_the_way(tmp_path / "grown", 30)
    monkeypatch.setattr(recording_file, "_REWRITE_AFTER_BYTES", 0)
    assert len(saved_along_the_way(tmp_path / "small", 30)) < len(grown) / 4
    assert str(stepwatch.report(tmp_path / "small")) == str(stepwatch.report(tmp_path / "grown"))


def test_odd_names_are_kept(tmp_path):
    def step(queue, w, i):
        with w.phase("caf\udce9\n"):
            queue.launch("k", US)

    record = simulate(step, 5, save=tmp_path / "run", unit="é\udce9")
    assert stepwatch.report(tmp_path / "run").to_dict().items() >= record.items()


def test_a_killed_program_leaves_one_that_opens(tmp_path):
    code = "import sys, time, stepwatch\n"
    code += "for _ in stepwatch.watch(range(10**6), save=sys.argv[1]): time.sleep(0.001)"
    with subprocess.Popen([sys.executable, "-c", code, path := tmp_path / "run"]) as process:
        while not path.exists():
            time.sleep(0.05)
        process.kill()
    found = stepwatch.report(path).to_dict()
    assert found["steps"] > 100
    assert "killed, or is still running" in found["warnings"][0]


def test_old_windows_are_folded_and_the_totals_stay_right(monkeypatch):
    monkeypatch.setattr("stepwatch.recording.totals._MOST_SEGMENTS", 20)

    def step(queue, w, i):
        queue.launch("early" if i < 10_000 else "late", (10 if i < 10_000 else 30) * US)
        queue.host_work(10 * MS)

    device = SimulatedDevice(Traits(recording_ns=60 * US))
    with stepwatch.watch(device=device, quiet=True) as w:
        for i in range(30_000):
            step(device.queue, w, i), w.step()
    record = w.report().to_dict()
    assert len(w._session.snapshot().work[0].segments) <= 21 < 12 + record["gpu_windows"]
    assert record["gpu_exec_us_per_step"] == pytest.approx(70 / 3, rel=0.02)
    assert [row["count"] for row in record["kernels"]] == [20_000, 10_000]
    assert record["kernel_coverage_pct"] < 90


@pytest.mark.parametrize(
    ("device", "prelude"), [("opencl", OPENCL), ("webgpu", WEBGPU)], ids=["opencl", "webgpu"]
)
def test_run_saves_what_it_prints_and_whatif_replays_it(request, tmp_path, device, prelude):
    request.getfixturevalue(device)
    body = "import time\nfor _ in range(40): launch('heavy', 64), read(), time.sleep(0.002)"
    path, record = tmp_path / "run.stepwatch", tmp_path / "perf.json"
    command = ("run", "--save", path, "--perf-json", record, script(tmp_path, prelude + body))
    assert execute(*STEPWATCH, *command).stderr.endswith(str(stepwatch.report(path)))
    found = stepwatch.report(path).to_dict()
    assert found.items() >= json.loads(record.read_text()).items()
    ranked = stepwatch.whatif(path).to_dict()
    gains = {each["change"]: each["speedup"] for each in ranked["candidates"]}
    assert gains["--no-sync"] > 1.02


def test_run_uses_the_programs_own_marks_and_phases(opencl, tmp_path):
    body = """
import stepwatch
with stepwatch.watch(unit="frame", device=DEVICE, quiet=True) as w:
    for _ in range(600):
        with w.phase("draw"):
            launch("light"), launch("light"), launch("light")
        w.step()
    read()
"""
    for device in (None, "cpu"):
        record = record_of_run(
            tmp_path, script(tmp_path, OPENCL + body.replace("DEVICE", repr(device)))
        )
        assert (record["steps"], record["step_source"], record["backend"]) == (
            600,
            "marks",
            "opencl",
        )
        assert record["draw_us_per_step"] > 0


def test_a_short_watch_does_not_hide_a_far_longer_loop(opencl, tmp_path):
    body = """
import stepwatch, time
for _ in stepwatch.watch(range(5), quiet=True): launch("light")
for _ in range(200): launch("light", 8), launch("heavy", 1), read(), time.sleep(0.002)
"""
    record = record_of_run(tmp_path, script(tmp_path, OPENCL + body))
    assert record["steps"] == pytest.approx(200, abs=1)
    assert "own marks are not used: they cover only 5 steps" in record["warnings"][0]


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.execvp('true', ['true'])"])
def test_a_watch_that_is_left_open_keeps_its_steps_under_run(tmp_path, ending):
    code = f"import os, stepwatch\nw = stepwatch.watch()\nfor _ in range(5000): w.step()\n{ending}"
    record = record_of_run(tmp_path, script(tmp_path, code))
    assert (record["steps"], record["step_count_exact"]) == (5000, True)


def test_numpys_strings_are_names_too(tmp_path):
    with stepwatch.watch(save=tmp_path / "run", quiet=True) as w, w.phase(np.str_("load")):
        w.step(np.int64(3))
    assert "load_us_per_step" in stepwatch.report(tmp_path / "run").to_dict()
