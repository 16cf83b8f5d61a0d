"""What the gate gives a CI job: summaries, the page, the workflow and the pytest plugin."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from browser import chromium, opened
from helpers import STEPWATCH, execute, script, status_of
from markdown_it import MarkdownIt

import stepwatch

HOSTILE = "</script><img src=x onerror=alert(1)> | `a` **b** _c_ [d](e) ~~f~~ $g$ \\"


@pytest.fixture
def gated(tmp_path):
    lines = (json.dumps({HOSTILE: 100 + run % 3, "test_plain[2-a]": 5}) for run in range(10))
    (tmp_path / "history.jsonl").write_text("\n".join(lines))
    (tmp_path / "result.json").write_text(json.dumps({HOSTILE: 200, "test_plain[2-a]": 5}))
    return "gate", tmp_path / "result.json", "--history", tmp_path / "history.jsonl"


def test_each_command_adds_a_summary_in_which_names_stay_text(tmp_path, monkeypatch, gated):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    summary.write_text("earlier")
    assert status_of(*gated) == 1
    assert (
        status_of("demo", "--device", "cpu", "--seconds", 0.05, "--perf-json", tmp_path / "p") == 0
    )
    assert status_of("compare", tmp_path / "p", tmp_path / "p") == 0
    execute(*STEPWATCH, "run", script(tmp_path, "pass"))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(summary.read_text())
    pieces = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in pieces} == {"text"}
    assert {"earlier", HOSTILE, "test_plain[2-a]"} <= {each.content for each in pieces}
    assert sum(token.type == "heading_open" for token in tokens) == 4


def test_a_summary_that_cannot_be_written_keeps_the_verdict(tmp_path, monkeypatch, capsys, gated):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))
    assert status_of(*gated) == 1
    assert "summary could not be written" in capsys.readouterr().err


def test_the_page_plots_each_series_against_its_band(tmp_path, gated):
    assert status_of(*gated, "--html", tmp_path / "gate.html") == 1
    with chromium() as browser, opened(browser, tmp_path / "gate.html") as page:
        assert page.locator(".plot h2").all_inner_texts() == [HOSTILE, "test_plain[2-a]"]
        assert page.locator("img").count() == 0
        for plot, is_above in zip(page.locator(".plot").all(), (True, False), strict=True):
            now, band = (plot.locator(each).bounding_box() for each in (".now", ".band"))
            assert (now["y"] + now["height"] < band["y"]) == is_above
        page.hover(".plot .now")
        assert page.inner_text("#tip") == "this run: 200"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    assert execute("actionlint", Path(__file__).parents[1] / "docs" / "gate.yml").stdout == ""


def test_the_workflow_gates_on_runners_of_any_cpu_model(tmp_path):
    workflow = (Path(__file__).parents[1] / "docs" / "gate.yml").read_text()
    step = textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", workflow)[1])
    step = f'stepwatch() {{ {shlex.join(map(str, STEPWATCH))} "$@"; }}\n{step}'

    def result(cpu, median):
        row = {"name": "a", "stats": {"median": median}}
        return {"machine_info": {"cpu": {"brand_raw": cpu}}, "benchmarks": [row]}

    (history := tmp_path / "history.jsonl").write_text(f"{json.dumps(result('EPYC', 1.5))}\n" * 8)
    (tmp_path / "results.json").write_text(json.dumps(result("Xeon", 3.5)))
    for mode, event, status in (("report", "push", 0), ("enforce", "pull_request", 1)):
        variables = f"GATE={mode}", f"GITHUB_EVENT_NAME={event}"
        execute("env", *variables, "bash", "-ec", step, cwd=tmp_path, status=status)
        assert history.read_text().count("\n") == 9


def test_the_fixture_writes_what_the_gate_reads(tmp_path, opencl):
    code = """
        from stepwatch.demos.life import new_board
        from stepwatch.collect.devices import registry

        def test_life(step_benchmark):
            device = registry.discover("opencl")[0]
            board = new_board(device, 128)
            step_benchmark(lambda: board.step(device.native), seconds=0.2)
            step_benchmark(lambda: sum(range(99)), seconds=0.05, name="host", device="cpu")

        def test_wrong(step_benchmark):
            step_benchmark(lambda: None, seconds=0.01)
            assert False
    """
    arguments = (script(tmp_path, code).name, "--stepwatch-json", "results.json")
    printed = execute(sys.executable, "-m", "pytest", *arguments, cwd=tmp_path, status=1).stdout
    assert "1 failed, 1 passed" in printed
    records = json.loads((tmp_path / "results.json").read_text())["records"]
    life = records["program.py::test_life"]
    assert (life["kernels"][0]["name"], life["kernels"][0]["count"]) == ("life", life["steps"])
    found = stepwatch.gate(tmp_path / "results.json", tmp_path / "history.jsonl").to_dict()
    assert {each["name"] for each in found["series"]} == {
        "program.py::test_life",
        "program.py::test_life::host",
    }
