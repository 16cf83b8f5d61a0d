import json
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import STEPWATCH, counts, execute, status_of

from stepwatch.demos import life


@pytest.mark.parametrize("name", ["cpu", "opencl", "webgpu", "cuda"])
def test_the_demo_matches_numpy_on_every_device(request, tmp_path, capsys, name):
    request.getfixturevalue(name)
    path = tmp_path / "perf.json"
    assert status_of("demo", "life", "--device", name, "--seconds", 0.1, "--perf-json", path) == 0
    assert capsys.readouterr().out == "check: the board matches NumPy\n"
    record = json.loads(path.read_text())
    assert record["backend"] == name
    assert counts(record) == ({} if name == "cpu" else {"life": record["steps"]})


@pytest.mark.parametrize("name", ["opencl", "webgpu", "cuda"])
def test_boids_prints_frame_waits_with_and_without_pacing(request, capsys, name):
    request.getfixturevalue(name)
    assert status_of("demo", "boids", "--device", name, "--seconds", 0.1) == 0
    _, paced, unpaced, check = capsys.readouterr().out.splitlines()
    assert paced.startswith("  paced to 8 ms") and unpaced.startswith("  not paced")
    assert check == "check: the flock matches NumPy"


def test_the_census_demo_names_its_slow_line_and_fixes_it(opencl, tmp_path, capsys):
    path = tmp_path / "perf.json"
    assert (
        status_of("demo", "census", "--device", "opencl", "--seconds", 1, "--perf-json", path) == 0
    )
    assert "population" in [each["function"] for each in json.loads(path.read_text())["findings"]]
    assert capsys.readouterr().out.startswith("fix: with population() in NumPy, a step took")


def test_a_pocl_that_can_build_nothing_is_passed_over_with_the_reason(opencl, monkeypatch, capsys):
    version = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
    platform = SimpleNamespace(get_devices=lambda: [SimpleNamespace(version=version)])
    monkeypatch.setattr("pyopencl.get_platforms", lambda: [platform])
    assert status_of("demo", "--device", "opencl") == 2
    assert "too old to build kernels for this processor" in capsys.readouterr().err
    working = SimpleNamespace(get_devices=lambda: [opencl.native.device])
    monkeypatch.setattr("pyopencl.get_platforms", lambda: [platform, working])
    assert status_of("demo", "--device", "opencl", "--seconds", 0.01) == 0


def test_a_wrong_board_is_a_finding(monkeypatch, capsys):
    monkeypatch.setattr(life.NumpyBoard, "step", lambda board, native: None)
    assert status_of("demo", "--device", "cpu", "--seconds", 0.01) == 1
    assert "does not match NumPy" in capsys.readouterr().err


def test_the_reference_moves_a_glider_across_the_edge():
    cells = np.zeros((8, 8), np.uint32)
    cells[[5, 6, 7, 7, 7], [6, 7, 5, 6, 7]] = 1
    moved = cells
    for _ in range(4):
        moved = life.next_generation(moved)
    assert (moved == np.roll(cells, (1, 1), (0, 1))).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["--seconds", "nan"], "above 0"),
        (["pong"], "pong"),
        (["boids", "--device", "cpu"], "needs a device with a queue"),
        (["--view", "--device", "opencl"], "draws with WebGPU"),
    ],
)
def test_bad_input_to_the_demo_is_status_2(arguments, cause, capsys):
    assert status_of("demo", *arguments) == 2
    assert cause in capsys.readouterr().err


def test_devices_lists_each_clock(opencl, webgpu, capsys):
    assert status_of("devices") == 0
    listed = capsys.readouterr().out
    for device in (opencl, webgpu):
        assert f"{device.name}\n          clock: {device.clock}" in listed


def test_a_missing_library_is_named_and_the_demo_falls_back_to_the_cpu(tmp_path):
    for library in ("pyopencl", "wgpu"):
        (tmp_path / f"{library}.py").write_text("raise ImportError('not here')")
    hidden = {"env": {"CUDA_VISIBLE_DEVICES": ""}, "cwd": tmp_path}
    listed = execute(*STEPWATCH, "devices", **hidden).stdout
    assert listed.count("missing") == 5
    assert "pip install wgpu" in listed
    assert "(cpu)" in execute(*STEPWATCH, "demo", "--seconds", 0.01, **hidden).stderr
