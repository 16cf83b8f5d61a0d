"""Steps, communication and faults in the traces of serving and distributed programs."""

import json

import pytest
from traced_programs import Program, read_back

import stepwatch
from stepwatch.errors import BadFileError

LAYER = ("rms_norm", "qkv_gemm", "flash_fwd", "mlp_gemm")


@pytest.fixture
def report(tmp_path):
    return lambda program: stepwatch.report(program.save(tmp_path / "t.json")).to_dict()


def within(p, name, work, category="user_annotation"):
    began = p.now
    p.think(1)
    work()
    p.think(1)
    p.slice(category, name, began, p.now - began)


def forward(p, kernels=LAYER, label=None):
    p.launch("first", 5)
    for number in range(12):

        def layer():
            for name in kernels:
                p.launch(name, 20)

        within(p, label.format(number), layer) if label else layer()
    p.launch("last", 50)
    p.sync()


@pytest.mark.parametrize(
    "mark", ["execute_context_0(0)_generation_8(8)", "step[DECODE bs=8]", "iteration 3"]
)
def test_an_engines_annotations_are_its_steps(report, mark):
    program = Program(marks=False).run(lambda p: within(p, mark, lambda: forward(p)), 2)
    assert (report(program)["steps"], report(program)["step_source"]) == (2, "marks")


@pytest.mark.parametrize("steps", [2, 3])
@pytest.mark.parametrize("is_marked_first", [True, False])
def test_a_mark_round_part_of_a_step_stands_for_all_of_it(report, steps, is_marked_first):
    def step(p):
        parts = [lambda: within(p, "step", lambda: p.launch("a", 600)), lambda: p.launch("b", 400)]
        for part in parts if is_marked_first else parts[::-1]:
            part()

    found = report(Program(marks=False).run(step, steps))
    assert (found["steps"], found["us_per_step"]) == (steps, 1002)


def test_inner_marks_and_idle_ones_are_no_steps(report):
    def step(p):
        mark = "execute_8_context_0(sq0sk0)_generation_8(sq8sk9)"
        within(p, mark, lambda: within(p, mark, lambda: read_back(p)))
        within(p, "execute_0_context_0(sq0sk0)_generation_0(sq0sk0)", lambda: None)

    assert report(Program(marks=False).run(step))["steps"] == 8


def test_passes_with_another_kind_between_them_are_no_steps(report):
    kinds = iter([LAYER, "xyz", LAYER, "uvw", LAYER])
    assert report(Program(marks=False).run(lambda p: forward(p, next(kinds)), 5))["steps"] == 0


@pytest.mark.parametrize("passes", [1, 2, 5])
@pytest.mark.parametrize(("kernels", "label"), [(LAYER, None), ("abc", "model.layers.{}")])
def test_layers_are_no_steps(report, passes, kernels, label):
    found = report(Program(marks=False).run(lambda p: forward(p, kernels, label), passes))
    assert found["steps"] == (passes if passes > 1 else 0)
    assert any("layers" in each for each in found["warnings"]) == (passes == 1)


def as_one_graph(program):
    for each in program.events:
        if each["cat"] == "kernel":
            each["args"]["correlation"] = 1
    program.events[0]["name"] = "cudaGraphLaunch"
    program.events[1:] = [each for each in program.events[1:] if "Launch" not in each["name"]]
    return program


def test_a_graph_of_layers_is_one_pass_and_an_unrolled_loop_is_not(report):
    model = Program(marks=False).run(lambda p: forward(p, "abc"), 1)
    solver = Program(marks=False).run(lambda p: [p.launch(name, 9) for name in "abc"], 12)
    assert [report(as_one_graph(each))["steps"] for each in (model, solver)] == [0, 12]


def test_the_loop_of_a_model_with_one_layer_keeps_its_steps(report):
    def step(p):
        for name in (*LAYER, "multi_tensor_apply_kernel"):
            p.launch(name, 20)

    assert report(Program(marks=False).run(step))["steps"] == 8


@pytest.mark.parametrize(
    ("kernel", "operators", "exposed_us"),
    [
        ("void (anonymous namespace)::multimem_all_reduce_kernel<16>(int)", [], 100),
        ("hcom_allReduce__1_0", [], 100),
        ("two_shot", ["symm_mem::two_shot_all_reduce_"], 100),
        ("custom", ["vllm::all_reduce", "_C_custom_ar::all_reduce"], 100),
        ("cast", ["c10d::allreduce_", "aten::copy_"], 0),
        ("nvjet_tst", ["symm_mem::fused_all_gather_matmul"], 0),
        ("triton_poi_fused_all_reduce_mul_0", [], 0),
        ("block_all_reduce_sum", [], 0),
        ("small_gather_kernel", [], 0),
        ("tiles", ["symm_mem::_async_input_mm"], 0),
        ("void norm<AllReduce>(float*)", [], 0),
        ("_Z4normI9AllReduceEvPf", [], 0),
        ("_Z4normI9AllReduceEvPf.kd", [], 0),
        ("_ZN12_GLOBAL__N_117all_reduce_kernelILi16EEEvi.kd", [], 100),
    ],
)
def test_communication_is_known_by_its_name_or_its_operator(report, kernel, operators, exposed_us):
    def launch(p, inside):
        if not inside:
            return p.launch(kernel, 100)
        return within(p, inside[0], lambda: launch(p, inside[1:]), "cpu_op")

    found = report(Program().run(lambda p: (p.launch("work", 50), launch(p, operators))))
    assert sum(each["exposed_ns"] for each in found["communication"]) == 8_000 * exposed_us


def test_a_wait_for_gloo_is_communication(report):
    def step(p):
        p.launch("work", 100)
        p.slice("user_annotation", "gloo:all_reduce", p.now + 110, 2000, tid=2)
        p.think(2115)

    found = report(Program().run(step))
    assert (found["bound"], found["findings"][0]["cause"]) == ("communication",) * 2
    assert found["findings"][0]["gain_us"] == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize("marks", [True, False])
def test_a_host_that_ran_ahead_is_replayed(tmp_path, marks):
    def step(p):
        p.think(100)
        p.launch("a", 200)
        p.launch("b", 400)

    program = Program(marks=marks).run(step, 10)
    program.events = [each for each in program.events if each["pid"] == 0 or each["ts"] >= 536]
    found = stepwatch.whatif(program.save(tmp_path / "t"), scale={"b": 0.5}).to_dict()
    assert found["predicted_us_per_step"] == pytest.approx(402, abs=1)


def behind_a_backlog(path, launched, marks, think):
    """The last steps that the host launched, while the device works through earlier ones."""

    def step(p):
        p.think(think)
        p.launch("a", 200)
        p.launch("b", 400)

    program, since = Program(marks=marks).run(step, 40), 100 + (40 - launched) * (think + 9)
    program.events = [each for each in program.events if each["ts"] >= since]
    return stepwatch.whatif(program.save(path), scale={"b": 0.1}).to_dict()


@pytest.mark.parametrize(
    ("launched", "marks", "think", "truth"),
    [(1, True, 500, 509), (2, True, 500, 509), (2, False, 300, 309), (1, False, 100, 242)],
)
def test_a_step_or_two_behind_a_backlog_go_no_faster_than_the_host(
    tmp_path, launched, marks, think, truth
):
    found = behind_a_backlog(tmp_path / "t", launched, marks, think)
    assert found["predicted_us_per_step"] == pytest.approx(truth, rel=0.02)


def test_steps_that_were_all_launched_earlier_say_that_the_host_is_unseen(tmp_path):
    found = behind_a_backlog(tmp_path / "t", 1, False, 500)
    assert found["expected_error_pct"] > 10 and "taken to keep up" in found["warnings"][0]


def test_an_h100s_graph_costs_are_for_cuda_alone(tmp_path):
    text = Program().run(read_back).save(tmp_path / "cuda").read_text()
    (tmp_path / "hip").write_text(text.replace('"name": "cuda', '"name": "hip'))
    cuda, hip = (stepwatch.whatif(tmp_path / each, graph=True) for each in ("cuda", "hip"))
    assert "H100" in str(cuda) and "H100" not in str(hip)
    assert cuda.expected_error_pct < 15 < hip.expected_error_pct
    assert stepwatch.whatif(tmp_path / "hip", scale={"solve": 2}).expected_error_pct < 15


def test_a_whole_name_scales_that_kernel_alone(tmp_path):
    program = Program().run(lambda p: [p.launch(n, 100) for n in ("void ab<int>()", "ab_tail")])
    path = program.save(tmp_path / "t")
    times = [
        stepwatch.whatif(path, scale={n: 0.5}).to_dict()["predicted_us_per_step"]
        for n in ("ab", "b")
    ]
    assert times == pytest.approx([152, 102])


def test_graphs_with_no_kernels_get_no_verdict_and_no_promise(report, tmp_path):
    def step(p):
        p.call("cudaGraphLaunch")
        p.free[7] = p.now + 900
        p.launch("sample", 20)
        p.sync()

    found = report(Program().run(step))
    assert (found["bound"], found["findings"]) == ("unknown", [])
    assert "8 of 8 graph launches have no kernels" in found["warnings"][0]
    with pytest.raises(BadFileError, match="graph launches"):
        stepwatch.whatif(tmp_path / "t.json")


@pytest.mark.parametrize("name", ['say "hi", ok', "C:\\users\\x", "tab\there"])
def test_a_name_that_kineto_left_unescaped_is_repaired(tmp_path, name):
    text = Program().run(read_back).save(tmp_path / "t").read_text()
    (tmp_path / "t").write_text(text.replace("reduce", name))
    found = stepwatch.report(tmp_path / "t").to_dict()
    assert (found["devices"][0]["activities"], found["steps"]) == (16, 8)
    assert "repaired in 8 events" in found["warnings"][0]


def test_a_damaged_event_costs_only_itself(tmp_path):
    text = Program().run(read_back).save(tmp_path / "t").read_text()
    (tmp_path / "t").write_text(text.replace('"reduce", "pid": 0', '"reduce" pid: @', 1))
    found = stepwatch.report(tmp_path / "t").to_dict()
    assert found["devices"][0]["activities"] == 15 and "damaged" in found["warnings"][0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"reduce"', '"half \\ud800"'),
        ('"device": 0', '"device": 0, "occupancy %": inf'),
        ('"ProfilerStep#7"', '"f({"a": 1}, {"name": "b"})"'),
    ],
)
def test_odd_values_cost_no_kernel(tmp_path, old, new):
    text = Program().run(read_back).save(tmp_path / "t").read_text()
    (tmp_path / "t").write_text(text.replace(old, new))
    assert stepwatch.report(tmp_path / "t").to_dict()["devices"][0]["activities"] == 16


@pytest.mark.parametrize("category", ["kernel", "cpu_op"])
def test_an_event_with_no_timestamp_is_left_out(report, category):
    program = Program()
    program.now = 1_700_000_000_000_000
    span = report(program.run(read_back))["devices"][0]["span_ns"]
    program.slice(category, "lost", 0, 0, 0, 7, device=0)
    found = report(program)
    assert found["devices"][0]["span_ns"] == span and "zero" in found["warnings"][0]


def test_an_export_of_jax_at_its_limit_is_said_to_be_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("stepwatch.recording.readers.chrome._EXPORTED_BY_XLA", 200)
    events = [{"ph": "X", "name": "f", "pid": 1, "tid": 1, "ts": n, "dur": 1} for n in range(200)]
    events.append({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}})
    (tmp_path / "t").write_text(json.dumps({"traceEvents": events}))
    assert "exporter cuts" in stepwatch.report(tmp_path / "t").to_dict()["warnings"][0]
