"""What was released keeps working: the public names, and the files that users stored.

After adding to the interface, run `python tests/test_promises.py` to pin the additions.
"""

import inspect
import json
import tempfile
from pathlib import Path

import pytest
import typer.main
from traced_programs import Program

import stepwatch
from stepwatch import plugin, sim
from stepwatch.cli.app import app

RELEASED = Path(__file__).with_name("released")
PINNED, TRACE = RELEASED / "interface.json", RELEASED.parent / "traces/given/two_streams.json.gz"
# Under these, the keys depend on the run.
FREE_KEYS = {
    *(
        "critical_path.causes",
        "results.params",
        "launches.busy",
        "sim.pipes",
        "sim of Triton.pipes",
    ),
    *("explanation.critical_path", "explanation.detours", "explanation.idle"),
    *("explanation.unit_balance", "history.parts", "history.series"),
    *("watch.findings", "watch.lines"),
}


def arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
        yield f"{name}({each.name}{where})"
        yield from [f"{name}({each.name} is optional)"] * (each.default is not each.empty)


def python_names():
    for module in (stepwatch, sim, stepwatch.kernels):
        for name in getattr(module, "__all__", ("enabled", "report", "reset")):
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            yield label
            if inspect.isfunction(value) or value in (stepwatch.Loop, sim.Tensor, sim.Tile):
                yield from arguments(label, value)
            members = inspect.getmembers(value) if inspect.isclass(value) else ()
            for member, found in (each for each in members if each[0][0] != "_"):
                if not any(hasattr(base, member) for base in (tuple, Exception)):
                    yield f"{label}.{member}"
                    yield from (
                        arguments(f"{label}.{member}", found) if inspect.isfunction(found) else ()
                    )


def plugin_names():
    yield from (f"stepwatch.plugin.{name}" for name in plugin.__all__)
    for name in ("open", "commit", "wait", "is_done", "has_run", "timing"):
        yield from arguments(f"Device.{name}", getattr(plugin.Device, name))
    yield from arguments("Timing", plugin.Timing)
    yield from [*arguments("Submission", plugin.Submission)][:1]
    yield from ["Submission.fence"] * hasattr(plugin.Submission(None), "fence")


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"stepwatch {name}"
        yield from (f"stepwatch {name} {o}" for p in command.params for o in p.opts if o[0] == "-")


def keys(label, value):
    for each in value if isinstance(value, list) else ():
        yield from keys(label, each)
    for key, each in value.items() if isinstance(value, dict) else ():
        yield f"{label}.{key}"
        is_free = key == "skipped" or f"{label.rpartition('.')[2]}.{key}" in FREE_KEYS
        yield from () if is_free else keys(f"{label}.{key}", each)


def exchange(program):
    program.launch("solve", 100)
    program.launch("ncclDevKernel_AllReduce", 50, stream=8)


def documents_of_files(folder):
    for rank in range(2):
        program = Program({"solve": 1 + rank}).run(exchange)
        program.save(folder / f"{rank}.json", distributedInfo={"rank": rank})
    yield "report", stepwatch.report(folder, shapes=True).to_dict()
    stepwatch.gate(RELEASED / "perf.json", folder / "history", record=True)
    yield "history", json.loads((folder / "history").read_text())
    lines = (RELEASED / "stream.jsonl").read_text().splitlines()
    (folder / "racing.jsonl").write_text("\n".join(each for each in lines if "flag" not in each))
    yield "sim", sim.launch(folder / "racing.jsonl", out=None).to_dict()


def json_keys():
    from stepwatch.sim.output.sweep import sweep_record

    with stepwatch.watch(device="cpu", quiet=True) as w:
        w.step()
    with stepwatch.Loop(lambda _: None, "cpu", quiet=True) as loop:
        paced = loop.run(steps=3)
    record, slower = RELEASED / "perf.json", RELEASED / "slower.json"
    documents = {
        "watch": w.report(),
        "Loop": paced,
        "report": stepwatch.report(TRACE),
        "report of a recording": stepwatch.report(RELEASED / "ranges.stepwatch"),
        "report with gauges": stepwatch.report(RELEASED / "health.stepwatch"),
        "report with operators": stepwatch.report(RELEASED / "operators.stepwatch"),
        "report of a record": stepwatch.report(record),
        "whatif": stepwatch.whatif(TRACE),
        "sim": sim.launch("gemm", out=None),
        "sim of Triton": sim.launch("triton_gemm", out=None),
        "gate": stepwatch.gate(slower, RELEASED / "history.jsonl"),
        "compare": stepwatch.compare(record, slower),
    }
    for label, document in documents.items():
        yield from keys(label, document.to_dict())
    with tempfile.TemporaryDirectory() as folder:
        for label, document in documents_of_files(Path(folder)):
            yield from keys(label, document)
    yield from keys("sweep", sweep_record(sim.sweep("triton_gemm", {"stages": [3, 9]}, jobs=1)))


def interface():
    return {*python_names(), *plugin_names(), *flags(), *json_keys()}


def test_the_interface_is_the_pinned_one():
    pinned, found = set(json.loads(PINNED.read_text())), interface()
    assert not pinned - found, "these were released"
    assert not found - pinned, "pin these, if they are meant to be public"


def test_a_stored_perf_record_opens_whole():
    stored = json.loads((RELEASED / "perf.json").read_text())
    found = stepwatch.report(RELEASED / "perf.json").to_dict()
    assert {key: found[key] for key in stored} == stored
    assert str(stepwatch.report(RELEASED / "perf.json")).startswith(stored["verdict"])


def test_a_stored_history_keeps_its_regressions_out_of_the_baseline():
    found = stepwatch.gate(RELEASED / "slower.json", RELEASED / "history.jsonl").to_dict()
    assert (found["verdict"], found["runs"], found["warnings"]) == ("regression", 9, [])
    assert found["series"][0]["causes"][0]["name"] == "solve"


def test_stored_results_of_the_pytest_plugin_are_gated(tmp_path):
    found = stepwatch.gate(RELEASED / "pytest.json", tmp_path / "none").to_dict()
    assert [each["name"] for each in found["series"]] == ["test_solver.py::test_step"]


def test_a_stored_trace_opens_whole():
    stored, found = (stepwatch.report(RELEASED / n).to_dict() for n in ("perf.json", "trace.json"))
    assert (found["steps"], found["devices"][0]["activities"]) == (10, 20)
    assert [row["total_ns"] for row in found["kernels"]] == [
        k["total_ns"] for k in stored["kernels"]
    ]


def test_a_stored_recording_opens_whole():
    """A CUDA C++ program's, with NVTX ranges, and the perf record that its run wrote."""
    stored, path = json.loads((RELEASED / "ranges.json").read_text()), RELEASED / "ranges.stepwatch"
    found = stepwatch.report(path).to_dict()
    for key in ("steps", "step_source", "kernels", "wall_seconds", "device", "step_max_us"):
        assert found[key] == stored[key]
    times = [key for key in stored if key.endswith("_us_per_step")]
    assert [found[key] for key in times] == pytest.approx([stored[key] for key in times], rel=0.02)
    assert stepwatch.whatif(path, no_sync=True).predicted_us_per_step == pytest.approx(
        575, rel=0.05
    )


def test_a_stored_recordings_gauges_give_what_they_gave():
    """A loop that keeps 8 MiB a step, on an H200 whose power limit was 200 W."""
    found = stepwatch.report(RELEASED / "health.stepwatch").to_dict()
    assert found["memory"]["growth_bytes"] == pytest.approx(8 << 20, rel=0.02)
    assert [(each["cause"], each["line"]) for each in found["findings"]] == [
        ("device", None),
        ("memory", 10),
    ]
    assert "a power cap of 200 W" in found["findings"][0]["message"]


@pytest.mark.parametrize(
    ("kernel", "machine", "cycles"),
    [
        (RELEASED / "stream.jsonl", "tile_machine.toml", 1312),
        ("gemm", "tile_machine.toml", 458_678),
        ("triton_gemm", "gpu.toml", 485_775),
    ],
)
def test_stored_streams_and_machines_give_what_they_gave(kernel, machine, cycles):
    result = sim.launch(kernel, machine=RELEASED / machine, out=None)
    assert (result.total_cycles, result.problems) == (pytest.approx(cycles, rel=0.05), [])


if __name__ == "__main__":
    known = json.loads(PINNED.read_text()) if PINNED.exists() else []
    PINNED.write_text(json.dumps(sorted({*known, *interface()}), indent=0) + "\n")
