"""The manual's examples, run as they are written."""

import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from helpers import execute, status_of

import stepwatch
from stepwatch.demos import life

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def test_the_tutorial_runs_and_its_assertions_hold(tmp_path):
    (tmp_path / "exp.py").write_text("\n".join(blocks("tutorial", "python")))
    result = execute(sys.executable, "exp.py", cwd=tmp_path)
    assert result.stdout.startswith("===== Perf-Sim Report: exp =====")
    assert (tmp_path / "perf_sim_output" / "exp_pipeline_summary.csv").exists()


def library_of(recipe):
    names = re.findall(r"^(?:import|from) (\w+)", recipe, re.MULTILINE)
    return [name for name in names if name != "stepwatch"][-1]


@pytest.mark.parametrize("recipe", blocks("recipes", "python"), ids=library_of)
def test_a_recipe_reports_on_its_device(request, tmp_path, recipe):
    library, env = library_of(recipe), {}
    backend = {"wgpu": "webgpu", "pyopencl": "opencl", "hip": "hip", "Metal": "metal"}.get(
        library, "cuda"
    )
    if backend in ("hip", "metal"):
        env = request.getfixturevalue("stand_ins")
    else:
        request.getfixturevalue(backend)
    if library != "Metal" and not find_spec(library):
        pytest.skip(f"needs {library}")
    (tmp_path / "recipe.py").write_text(recipe)
    ended = execute(sys.executable, "recipe.py", cwd=tmp_path, env=env)
    said = ended.stdout + ended.stderr
    assert said.count(f"({backend})") == len(re.findall(r"stepwatch\.(watch|Loop)\(", recipe))
    assert "stopped" not in said and ("from a graph" in said) == ("graph=True" in recipe)


class Twice:
    """True twice, for a fragment's `while`."""

    def __init__(self):
        self._answers = iter([True, True])

    def __bool__(self):
        return next(self._answers, False)


FRAGMENTS = [
    code
    for page in ("README", "measure", "pace", "gate", "simulate")
    for code in blocks(page, "python")
]


@pytest.mark.parametrize("code", FRAGMENTS, ids=range(len(FRAGMENTS)))
def test_a_fragment_runs_once_its_names_are_filled_in(opencl, webgpu, tmp_path, monkeypatch, code):
    import pyopencl

    from stepwatch.sim.examples.gemm import gemm

    monkeypatch.chdir(tmp_path)
    board, queue = life.new_board(opencl, 16), opencl.native
    names = {name: MagicMock() for name in ("model", "drain", "draw", "output", "ring", "Solver")}
    names |= {
        "stepwatch": stepwatch,
        "pyopencl": pyopencl,
        "queue": queue,
        "context": queue.context,
        "adapter": webgpu.native.adapter,
        "step": lambda native=queue: board.step(native),
        "encode": board.step,
        "loader": iter([MagicMock()] * 3),
        "running": Twice(),
        "window": SimpleNamespace(is_open=Twice(), set_title=print),
        "my_kernel": lambda tile: gemm(2048, 2048, 2048, tile_m=tile),
    }
    exec(code, names)
    if "test_my_kernel" in names:
        names["test_my_kernel"]()
    if "test_solver" in names:
        names["test_solver"](benchmark := MagicMock())
        benchmark.assert_called_once()
    if "stepwatch.watch(" in code or ".run(" in code:
        assert names["model"].called or (board.read() != life.new_board(opencl, 16).read()).any()
    if "loop" in names:
        assert names["loop"].status().state == "closed"


COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    # The window and perf records under `compare --run` have tests of their own, and take long.
    if line.startswith("stepwatch ") and not re.search(r"--view|\{perf\}", line)
]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stepwatch.cli.demo._SECONDS", 0.2)
    shutil.copy(ROOT / "tests/traces/given/resnet18_batch1.json.gz", "trace.json.gz")
    for name in ("perf.json", "before.json", "after.json"):
        shutil.copy(ROOT / "tests/released/perf.json", name)
    for name in ("run.stepwatch", "solver.stepwatch"):
        shutil.copy(ROOT / "tests/released/ranges.stepwatch", name)
    os.mkdir("package")
    texts = {
        "train.py": "",
        "package/module.py": "",
        "solver": '#!/bin/sh\n[ "$1" != --old ] || sleep 0.05\n',
        "scale.cpp": blocks("perf-sim", "cpp")[0],
        "main.cpp": blocks("perf-sim", "cpp")[1],
        "exp.py": blocks("tutorial", "python")[0].partition("single =")[0],
        "kernels.py": "from stepwatch.sim.examples.triton_kernels import triton_gemm as softmax",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    os.chmod("solver", 0o755)


@pytest.mark.usefixtures("users_files", "opencl")
@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_command_ends_well(words):
    assert status_of(*words) == 0


def test_the_stream_and_the_machine_file_are_read(tmp_path):
    (stream := tmp_path / "s.jsonl").write_text(blocks("simulate", "json")[0])
    (machine := tmp_path / "m.toml").write_text(blocks("simulator-model", "toml")[0])
    found = stepwatch.sim.launch(stream, machine=machine, out=None).to_dict()
    assert (found["machine"], found["instructions"], found["problems"]) == ("910b4", 2, [])


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings
        ]
