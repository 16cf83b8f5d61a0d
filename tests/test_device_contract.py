"""The contract, on each device that is present and on one that another package adds."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from helpers import STEPWATCH, counts, execute, results_of
from simulated_device import SimulatedDevice

import stepwatch
from stepwatch.collect.devices.cpu import CpuDevice
from stepwatch.demos import life
from stepwatch.demos.contract import checks


class SimulatedBoard(life.NumpyBoard):
    def step(self, native):
        super().step(native)
        native.launch("life", 50_000)


@pytest.fixture(params=["cpu", "simulated", "opencl", "webgpu", "cuda"])
def device(request):
    device = (
        SimulatedDevice()
        if request.param == "simulated"
        else request.getfixturevalue(request.param)
    )
    yield device
    device.close()


@pytest.fixture
def board(device):
    if device.backend == "simulated":
        return SimulatedBoard(life.new_board(CpuDevice(), 64).read())
    return life.new_board(device, 64)


@pytest.mark.parametrize("check", checks.CHECKS)
def test_the_contract_holds(device, board, check):
    assert check(device, board) is None


def test_a_watch_counts_and_times_every_dispatch(device, board):
    with stepwatch.watch(device=device, kernels="exact") as w:
        for _ in range(5):
            with w.batch(steps=4) as native:
                for _ in range(4):
                    board.step(native)
            w.wait()
    record = w.report().to_dict()
    assert record["mean_batch"] == 4
    assert counts(record) == ({"life": 20} if device.clock else {})
    assert record["gpu_exec_recorded"] == bool(device.clock)
    assert (
        (record["gpu_exec_us_per_step"] > 0) == (record["gpu_util_pct"] > 0) == bool(device.clock)
    )


@pytest.fixture
def plugin(tmp_path):
    """The manual's example as an installed package, beside faulty ones made from it."""
    manual = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    example = re.search(r"```python\n(# acme\.py.*?)```", manual, re.DOTALL)[1]
    faults = {
        "acme": "",
        "fast_clock": "Acme.timing = lambda *_: Timing(10**12, 10**12)",
        "slow_clock": "Acme.timing = lambda _, s: Timing(s.fence.result(), 1)",
        "crashing": "Acme.has_run = lambda *_: __import__('os').abort()",
        "unfinished": "import no_such_driver",
        "boardless": "del Board",
    }
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = "".join(f"{name} = {name}\n" for name in faults)
    (info / "entry_points.txt").write_text(f"[stepwatch.devices]\n{entries}")
    for name, fault in faults.items():
        (tmp_path / f"{name}.py").write_text(example.replace('"acme"', f'"{name}"') + fault)
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


def test_another_packages_device_is_watched_paced_and_runs_the_demo(plugin, tmp_path):
    code = """
        import json, time, acme, stepwatch
        queue = acme.discover()[0].native
        with stepwatch.watch(device=queue) as w:
            for _ in range(10):
                with w.batch(steps=2) as work:
                    work.append(lambda: time.sleep(0.004))
        with stepwatch.Loop(lambda work: work.append(lambda: time.sleep(0.002)), "acme") as loop:
            print(json.dumps([w.report().to_dict(), loop.run(steps=20).to_dict()]))
    """
    for record in results_of(code, env=plugin):
        assert (record["backend"], record["steps"]) == ("acme", 20)
        assert record["gpu_exec_us_per_step"] >= 2_000
    arguments = ("--device", "acme", "--seconds", 0.05, "--perf-json", tmp_path / "p.json")
    assert "matches NumPy" in execute(*STEPWATCH, "demo", *arguments, env=plugin).stdout
    assert json.loads((tmp_path / "p.json").read_text())["gpu_exec_recorded"]


def test_devices_check_names_each_broken_promise_and_outlives_a_crash(plugin):
    printed = execute(*STEPWATCH, "devices", "--check", env=plugin, status=1).stdout
    said = {each.split()[0]: each for each in re.split(r"\n(?! )", printed.strip())}
    assert said["acme"].count(" ok ") == said["cpu"].count(" ok ") == len(checks.CHECKS)
    assert re.search("FAILED  device time .* is impossible", said["fast_clock"])
    assert re.search("FAILED  device time .* is too short", said["slow_clock"])
    assert "FAILED  device time agrees with the host clock: the process ended" in said["crashing"]
    assert "cannot be loaded" in said["unfinished"] and "no_such_driver" in said["unfinished"]
    assert "not checked: its package has no Board" in said["boardless"]
    assert all("has not run on hardware" in said[name] for name in ("hip", "metal"))
