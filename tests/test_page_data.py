"""What a page holds: its lanes, each kernel's origin and the step chart."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from simulated_device import SimulatedDevice
from traced_programs import Program, read_back

import stepwatch
from stepwatch.report.page import lanes
from stepwatch.report.page.timeline_model import Label, Origin

TESTS = Path(__file__).parent
CORPUS = Path(os.environ.get("STEPWATCH_CORPUS", "no corpus")) / "traces"
HEAT = TESTS / "traces/given/heat_2048.json.gz"


class Slice(NamedTuple):
    start: int
    end: int
    label: Label
    origin: Origin
    link: int
    lane: dict


def slices(page, role=None):
    data = page.timeline
    starts, links = (np.cumsum(data[key]).tolist() for key in ("starts", "links"))
    own_lanes = [lane for lane in data["lanes"] for _ in range(sum(lane["sizes"]))]
    columns = zip(
        starts, data["lengths"], data["label"], data["origin"], links, own_lanes, strict=True
    )
    return [
        Slice(start, start + length, data["labels"][label], data["origins"][origin], link, lane)
        for start, length, label, origin, link, lane in columns
        if role in (None, lane["role"])
    ]


def card(page, title):
    return next(each for each in page.breakdowns if each.title.startswith(title)).shares


def assert_has_no_holes(page):
    path = slices(page, "path")
    assert [0, *(each.end for each in path)] == [*(p.start for p in path), page.timeline["length"]]


def assert_lane_adds_up(report):
    page, summary = report._page(), report._ranks[0]
    assert_has_no_holes(page)
    steady, trace, drawn = summary.steady, summary.trace, Counter()
    zero = trace.timeline.start[trace.work].min() + summary.detail.clock_shift_ns
    zero -= min(each.start for each in slices(page, "work"))
    for each in slices(page, "path"):
        since, until = np.clip([each.start + zero, each.end + zero], steady.since, steady.until)
        drawn[each.label.name, each.label.tone] += until - since
    shares = card(page, "Critical path")
    assert +drawn == {(s.label, s.tone): round(s.amount * steady.steps) for s in shares}


@pytest.mark.parametrize(
    "file", [HEAT, TESTS / "traces/new/diamond.json.gz", *CORPUS.glob("kineto_cuda_alexnet*")]
)
def test_the_critical_path_lane_is_whole_and_adds_up_to_its_breakdown(file):
    assert_lane_adds_up(stepwatch.report(file))


def test_a_wait_for_gloo_is_communication_in_the_lane_too(tmp_path):
    def step(p):
        p.launch("work", 50)
        p.sync()
        p.slice("user_annotation", "gloo:all_reduce", p.now + 1_000, 6_000, tid=2)
        p.think(8_000)

    report = stepwatch.report(Program().run(step).save(tmp_path / "t.json"))
    assert card(report._page(), "Critical path")[0].label == "communication"
    assert_lane_adds_up(report)


def test_a_pipe_has_one_colour_all_over_the_simulators_page():
    page = stepwatch.sim.launch("gemm", out=None)._page()
    assert_has_no_holes(page)
    in_card = {each.label: each.tone for each in card(page, "Critical path")}
    assert len(set(in_card.values())) == len(in_card)
    assert {each.label.name: each.label.tone for each in slices(page, "path")} == in_card
    in_lanes = {(each.lane["name"], each.label.tone) for each in slices(page, "work")}
    pipes, instructions = page.tables
    assert in_lanes == {(row[0].text, row[0].colour) for row in pipes.rows}
    assert ("AIC MTE2", in_card["MTE2(AIC)"]) in in_lanes
    assert card(page, "The limiting pipe")[0].tone == in_card["MTE2(AIC)"]
    assert all(row[0].colour == in_card[row[2].text] for row in instructions.rows)


def test_a_gpus_path_agrees_with_its_card_and_its_limit_needs_no_lane():
    page = stepwatch.sim.launch("triton_gemm", out=None)._page()
    in_card = {each.label: each.tone for each in card(page, "Critical path")}
    assert {each.label.name: each.label.tone for each in slices(page, "path")} == in_card
    in_table = {row[0].text: row[0].colour for row in page.tables[0].rows}
    assert "shared memory" in in_table and len(set(in_table.values()) - {None}) == len(in_table)


def test_pythons_thread_and_the_main_stream_come_first_among_many(tmp_path):
    p = Program()
    for _ in range(5):
        p.think(5, "python")
    for thread in range(2, 22):
        p.launch("work", 5, stream=9 if thread > 2 else 8, thread=thread)
    page = stepwatch.report(p.save(tmp_path / "t.json"))._page()
    assert slices(page, "operators")[0].label.name == "python"
    assert [sum(e["sizes"]) for e in page.timeline["lanes"] if e["role"] == "work"] == [19, 1]


def test_a_deadlock_has_no_path_and_no_chart(tmp_path):
    header, *waits = (TESTS / "streams/unprimed_ping_pong.jsonl").read_text().splitlines()
    work = json.dumps({"unit": "AIV0", "op": "TLOAD", "pipe": "MTE2", "cycles": 100})
    (tmp_path / "s.jsonl").write_text("\n".join([header, work, *waits]))
    result = stepwatch.sim.launch(tmp_path / "s.jsonl", cores=2, out=None)
    page = result._page()
    assert [each.label.name for each in slices(page)] == ["TLOAD"]
    assert page.chart is None and page.timeline["critical"] == []
    assert "Of the critical path" not in page.tables[-1].headings
    assert "Underlined" not in result.to_html() and "loop.." not in result.to_html()


def test_the_step_chart_has_the_timelines_numbers_and_the_pages_median():
    page = stepwatch.report(HEAT)._page()
    assert page.chart.edges[1:] == list(range(4, 12))
    marks = [each.label.name for each in slices(page, "ranges")]
    assert marks[:8] == [f"ProfilerStep#{number}" for number in page.chart.edges[1:]]
    assert page.chart.median == (np.median(page.chart.values[1:]), "267.9 µs")
    assert "median 267.9 µs" in page.figures[0].note


def test_steps_without_marks_are_numbered_in_the_timeline_too(tmp_path):
    page = stepwatch.report(Program(marks=False).run(read_back).save(tmp_path / "t.json"))._page()
    steps = [(each.label.name, each.end - each.start) for each in slices(page, "steps")]
    assert steps == [(f"step {n}", ns) for n, ns in enumerate(page.chart.values, 1)]


def test_a_measured_runs_chart_has_its_p50_and_its_slowest_step():
    device = SimulatedDevice()
    with stepwatch.watch(device=device, quiet=True) as w:
        for number in range(1, 1001):
            device.queue.launch("work", 40_000_000 if number == 777 else 100_000)
            w.wait()
            w.step()
    page, record = w.report()._page(), w.report().to_dict()
    assert page.chart.median[0] == pytest.approx(1e3 * record["step_p50_us"], rel=1e-3)
    assert f"p50 {page.chart.median[1]}" in page.figures[0].note
    slowest = int(np.argmax(page.chart.worst))
    assert page.chart.worst[slowest] == pytest.approx(40e6, rel=0.01)
    assert page.chart.edges[slowest] < 777 <= page.chart.edges[slowest + 1]


def test_backward_work_has_its_forward_line_or_says_that_it_has_none(tmp_path):
    def operator(p, name, kernel, thread, **args):
        p.slice("cpu_op", name, p.now, 5, tid=thread, **args)
        p.launch(kernel, 50, thread=thread)
        p.think(5)

    p = Program()
    p.slice("user_annotation", "encode", p.now, 17)
    for number, function in enumerate(("net.py(3): first", "net.py(9): second")):
        p.slice("python_function", function, p.now, 8)
        operator(p, "aten::mm", f"forward{number}", 1, **{"Sequence number": number})
    backward = "autograd::engine::evaluate_function: "
    operator(p, f"{backward}MmBackward0", "backward0", 2, **{"Sequence number": 0})
    operator(p, f"{backward}AccumulateGrad", "accumulate", 2)
    page = stepwatch.report(p.save(tmp_path / "t.json"))._page()
    found = {each.label.name: each.origin for each in slices(page, "work")}
    assert {name: [line.place for line in each.lines] for name, each in found.items()} == {
        "forward0": ["net.py:3 first"],
        "forward1": ["net.py:9 second"],
        "backward0": ["net.py:3 first"],
        "accumulate": [],
    }
    assert found["forward0"].label == "encode"
    assert found["backward0"].label == "encode, round its forward operator"
    assert "no forward operator" in found["accumulate"].line_note


def test_a_trace_of_no_steps_says_so_and_its_indented_shapes_fit_a_line(tmp_path):
    p = Program()
    p.slice("cpu_op", "aten::mm", p.now, 5, **{"Input Dims": [[2, 3], [3, 4]]})
    p.launch("product", 50)
    (file := tmp_path / "t.json").write_text(json.dumps({"traceEvents": p.events}, indent=2))
    page = stepwatch.report(file)._page()
    assert slices(page, "work")[0].origin.inputs == "[[2, 3], [3, 4]]"
    assert {e.title: e.note.strip() for e in page.tables}["Operators"] == "Over the whole trace."


def test_a_recordings_launches_of_one_kernel_each_get_their_own_module():
    page = stepwatch.report(TESTS / "released/operators.stepwatch")._page()
    products = [each.origin for each in slices(page, "work") if "cutlass" in each.label.name]
    assert [each.module for each in products] == [f"{n}.linear" for n in (3, 2, 1, 0)] * 118
    assert all("inferred" in each.line_note for each in products)


def test_a_thinned_timeline_keeps_a_rare_kernel_with_its_launch(tmp_path, monkeypatch):
    monkeypatch.setattr(lanes, "DETAILED", 100)
    monkeypatch.setattr(lanes, "LONGEST_KEPT", 10)
    p = Program()
    p.slice("cpu_op", "aten::fill_", p.now, 5)
    p.launch("rare", 1)
    page = stepwatch.report(p.run(read_back, 200).save(tmp_path / "t.json"))._page()
    drawn = slices(page)
    assert len(drawn) < 400
    (rare,) = (each for each in drawn if each.label.name == "rare")
    assert rare.origin.operators == ("aten::fill_",)
    assert drawn[rare.link].start == 0 and drawn[rare.link].label.name == "cudaLaunchKernel"
    assert "with_stack=True" in rare.origin.line_note
