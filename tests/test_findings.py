"""Planted faults get their cause and their line, and healthy loops none."""

import sys
import textwrap
from pathlib import Path

import programs
import pytest
from helpers import execute, record_of_run, script, status_of

import stepwatch
from stepwatch.analysis.attribution.activities import Activity, activity_of, pause_in
from stepwatch.analysis.attribution.places import inside, place_of
from stepwatch.errors import BadArgumentError
from stepwatch.recording.stacks import INSTALLED, Frame

TRACES = Path(__file__).parent / "traces/programs"
ON_OPENCL = {
    "input": """
        def batches():
            for _ in range(50):
                yield sorted(range(200_000), key=str)  # planted
        for batch in batches():
            launch("heavy", 8)
        read()
    """,
    "host": """
        for _ in range(80):
            launch("heavy", 8)
            total = sum([number * number for number in range(200_000)])  # planted
        read()
    """,
    "sync": """
        import time
        launch("heavy"), read()
        began = time.perf_counter()
        launch("heavy"), read()
        pause = 0.2 * (time.perf_counter() - began)
        def log(): time.sleep(pause)  # fixing a lone pause would gain as much as the sync
        def tidy(): time.sleep(pause)
        def plan(): time.sleep(pause)
        for _ in range(150):
            log()
            tidy()
            plan()
            launch("heavy")
            cl.enqueue_copy(queue, numpy.empty(1, "f4"), cells)  # planted
    """,
    "launch": """
        for _ in range(40_000):
            kernels["light"](queue, (1,), None, cells)  # planted
        read()
    """,
}
TORCH = """
import time, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)

def step(batch):
    model(batch).square().mean().backward()
    optimizer.step(), optimizer.zero_grad()
"""
IN_TORCH = {
    "input": """
        class Texts(torch.utils.data.Dataset):
            def __len__(self): return 400
            def __getitem__(self, index):
                time.sleep(0.003)  # planted
                return torch.ones(256)
        for batch in torch.utils.data.DataLoader(Texts(), 4):
            step(batch)
    """,
    "host": """
        def log():
            return sum([number * number for number in range(200_000)])  # planted
        for _ in range(100):
            step(torch.ones(64, 256))
            log()
    """,
    "host, on a line that looks at the model": """
        for _ in range(60):
            step(torch.ones(64, 256))
            sum(each * each for each in model[0].weight.flatten().tolist())  # planted
    """,
    "host, in a function with batch in its name": """
        def log_batch_metrics():
            time.sleep(0.01)  # planted
        for _ in range(60):
            step(torch.ones(64, 256))
            log_batch_metrics()
    """,
    "stall": """
        import gc
        heap = [[number] for number in range(500_000)]
        for number in range(300):
            step(torch.ones(512, 256))
            if number % 30 == 20: gc.collect()  # planted
    """,
}


def assert_planted_is_first(folder, cause, code, **options):
    program = script(folder, code)
    first = record_of_run(folder, "--save", folder / "r.stepwatch", program, **options)["findings"][
        0
    ]
    assert (first["cause"], first["file"]) == (cause.partition(",")[0], str(program))
    assert program.read_text().splitlines()[first["line"] - 1].endswith("# planted")
    return first


@pytest.mark.parametrize("cause", ON_OPENCL)
@pytest.mark.alone
def test_a_fault_on_opencl(cause, opencl, tmp_path):
    assert_planted_is_first(tmp_path, cause, programs.OPENCL + textwrap.dedent(ON_OPENCL[cause]))


@pytest.mark.parametrize(
    "cause", [pytest.param(c, marks=[pytest.mark.alone] * (c == "stall")) for c in IN_TORCH]
)
def test_a_fault_in_pytorch_on_the_cpu(cause, tmp_path):
    pytest.importorskip("torch")
    assert_planted_is_first(tmp_path, cause, TORCH + textwrap.dedent(IN_TORCH[cause]))


def test_a_program_with_no_loop_gets_no_finding(tmp_path):
    pytest.importorskip("torch")
    assert record_of_run(tmp_path, script(tmp_path, TORCH))["findings"] == []


def test_a_launch_on_webgpu_has_its_line(webgpu, tmp_path):
    code = programs.WEBGPU + "for _ in range(30): launch('heavy', 64), read()"
    lines = record_of_run(tmp_path, script(tmp_path, code))["lines"]
    assert max(lines, key=lambda line: line["gpu_us"])["function"] == "launch"


@pytest.mark.parametrize(
    "code",
    [
        TORCH + "for _ in range(150): step(torch.ones(2048, 256))",
        programs.OPENCL + "for _ in range(60): launch('heavy', 1024)\nread()",
    ],
    ids=["pytorch", "opencl"],
)
@pytest.mark.alone
def test_a_healthy_loop_is_told_so(code, opencl, tmp_path):
    pytest.importorskip("torch")
    record = record_of_run(tmp_path, script(tmp_path, code))
    assert "the loop is healthy" in record["verdict"]
    assert not any(each["gain_us"] for each in record["findings"])


@pytest.mark.alone
def test_gains_are_replayed_singly_and_together(fake_cuda, tmp_path):
    """The host has 3 ms of work and the GPU 5, in turn. No fix can go below those 5."""
    code = """
        from fake import *
        start()
        work = kernels(work=5_000_000)
        for _ in range(250):
            time.sleep(0.003)
            launch(work)
            finish()  # planted
    """
    program, saved = script(tmp_path, code), tmp_path / "r.stepwatch"
    record = record_of_run(tmp_path, "--save", saved, program, env=fake_cuda)
    found, spare = record["findings"][:2], record["total_us_per_step"] - 5000
    assert {(each["cause"], each["line"]) for each in found} == {("sync", 8), ("host", 6)}
    assert [each["gain_us"] for each in found] == pytest.approx([spare] * 2, rel=0.25)
    assert f"program.py:{found[0]['line']}" in record["verdict"]
    assert stepwatch.report(saved).to_dict()["findings"] == record["findings"]
    assert stepwatch.report(tmp_path / "perf.json").to_dict()["findings"] == record["findings"]
    alone, together = (stepwatch.whatif(saved, fix=each) for each in (1, [1, 2]))
    assert alone.baseline_us_per_step - alone.predicted_us_per_step == pytest.approx(
        found[0]["gain_us"], rel=0.02
    )
    assert 4950 <= together.predicted_us_per_step <= alone.predicted_us_per_step + 1
    with pytest.raises(BadArgumentError, match="there is no finding 9"):
        stepwatch.whatif(saved, fix=9)
    assert status_of("whatif", saved, "--fix", 1, "--fix", 2) == 0


@pytest.mark.alone
def test_steps_that_only_wait_for_a_queue_to_drain_are_no_stall(fake_cuda, tmp_path):
    code = """
        from fake import *
        import stepwatch
        start()
        work = kernels(work=4_000_000)
        for step in stepwatch.watch(range(300), quiet=True):
            launch(work), spin(0.001)
            if step % 20 == 19: finish()
    """
    found = record_of_run(tmp_path, script(tmp_path, code), env=fake_cuda)["findings"]
    assert [each for each in found if each["gain_us"]] == []


@pytest.mark.alone
def test_compare_and_gate_name_the_line_that_grew_though_it_has_moved(tmp_path):
    code = """
        import stepwatch, time
        for _ in stepwatch.watch(range(60), device="cpu", quiet=True, perf_json="{}.json"):
            time.sleep(0.002)
            time.sleep({})
            time.sleep(0.002)
    """
    for text in (code.format("a", 0.002), "\n" + code.format("b", 0.02)):
        execute(sys.executable, script(tmp_path, text), cwd=tmp_path)
    old, new, history = (tmp_path / name for name in ("a.json", "b.json", "history.jsonl"))
    assert "program.py:6" in str(stepwatch.compare(old, new))
    for _ in range(9):
        stepwatch.gate(old, history, record=True)
    causes = stepwatch.gate(new, history).to_dict()["series"][0]["causes"]
    assert [each["name"] for each in causes if each["kind"] == "line"] == ["program.py:6 <module>"]


def test_a_unit_called_line_keeps_its_count(tmp_path):
    for _ in stepwatch.watch(range(5), unit="line", quiet=True, perf_json=tmp_path / "p.json"):
        pass
    assert stepwatch.report(tmp_path / "p.json").to_dict()["lines"] == 5


def test_a_recording_from_a_gpu_has_operators_with_backward_work_at_its_forward_line():
    """Of benchmarks/causes/programs/torch_fp32.py on an H100, where TF32 gained 73.4%."""
    record = stepwatch.report(TRACES.parents[1] / "released/operators.stepwatch").to_dict()
    first, step_us = record["findings"][0], record["total_us_per_step"]
    assert (record["steps"], first["cause"], first["line"]) == (120, "kernel", 14)
    assert first["gain_us"] / step_us == pytest.approx(0.734, abs=0.05)
    operators = {each["name"]: each for each in record["operators"]}
    assert operators["aten::addmm"]["flops"] == pytest.approx(4 * 2 * 8192 * 2048**2, rel=0.02)
    assert operators["aten::mm"]["backward_us"] == pytest.approx(operators["aten::mm"]["gpu_us"])
    assert record["lines"][0]["gpu_us"] > 0.9 * step_us
    assert "*.linear (Linear)" in [each["name"] for each in record["modules"]]


def test_the_trainers_trace_blames_its_loader_and_promises_no_less_than_that_takes():
    path = TRACES / "trainer.json.gz"
    first = stepwatch.report(path).to_dict()["findings"][0]
    assert (first["cause"], first["us"]) == ("input", pytest.approx(133_000, rel=0.05))
    changed = stepwatch.whatif(path, step_us=251_360, no_sync=True, graph=True)
    assert changed.predicted_us_per_step > 133_000


def test_the_resnets_trace_has_its_sync_modules_and_rates():
    record = stepwatch.report(TRACES / "resnet_with_stack.json.gz").to_dict()
    syncs = [each for each in record["findings"] if each["cause"] == "sync"]
    assert [(each["file"], each["function"]) for each in syncs] == [("j3_resnet.py", "update")]
    operators = {each["name"]: each for each in record["operators"]}
    # ResNet-50 makes 4.09 G multiply-adds for each of the 128 images.
    assert operators["aten::cudnn_convolution"]["flops"] == pytest.approx(256 * 4.09e9, rel=0.03)
    assert record["modules"][0]["name"].startswith("ResNet")
    assert record["mfu_pct"] > 0


@pytest.mark.parametrize("name", ["torch", "jax", "numpy", "env"])
def test_the_name_of_an_environment_or_a_folder_means_nothing(name):
    packages = f"/opt/{name}/lib/python3.12/site-packages"
    own = Frame(f"/home/{name}/torch/nn/train.py", 3, "main")
    saving = Frame(f"{packages}/transformers/trainer.py", 9, "_save_checkpoint", INSTALLED)
    stack = own, saving, Frame(f"{packages}/torch/_tensor.py", 1, "cpu", INSTALLED)
    assert (place_of(stack), inside(stack)) == (own[:3], saving[:3])
    assert (pause_in(stack), activity_of(stack)) == ("checkpoint", Activity.OTHER)
