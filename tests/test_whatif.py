"""`stepwatch whatif`, against made-up programs and against changes that were really made."""

import json
import random
import runpy
from pathlib import Path
from statistics import mean

import pytest
from helpers import status_of
from traced_programs import Program, fork_and_join, read_back

import stepwatch

TRACES = Path(__file__).parent / "traces"
errors = runpy.run_path(str(TRACES.parents[1] / "benchmarks/whatif/score.py"))["errors"]


@pytest.fixture
def predict(tmp_path):
    def of(step, steps=8, program=None, **change):
        path = (program or Program()).run(step, steps).save(tmp_path / "trace.json")
        return stepwatch.whatif(path, **change)

    return of


@pytest.mark.parametrize("folder", ["given", "new"])
def test_changes_really_made_are_predicted(folder):
    sizes = [abs(error) for *_, error in errors(TRACES / folder)]
    assert mean(sizes) <= 0.03
    assert max(sizes) <= 0.08


@pytest.mark.parametrize("path", sorted(TRACES.glob("[gn]*/*.gz")), ids=lambda path: path.name)
def test_replay_with_no_change_gives_the_traces_own_time(path):
    found = stepwatch.whatif(path)
    assert found.predicted_us_per_step == pytest.approx(found.baseline_us_per_step, rel=1e-6)
    assert found.baseline_us_per_step == stepwatch.report(path).to_dict()["us_per_step"]


@pytest.mark.parametrize("seed", range(40))
def test_a_replay_agrees_with_running_the_changed_program(predict, seed):
    dice, actions = random.Random(seed), [("launch", "a", 60, 7)]
    for _ in range(dice.randint(2, 12)):
        one, other = dice.sample([7, 8, 9], 2)
        launch = ("launch", dice.choice("ab"), dice.randint(5, 200), one)
        others = ("think", dice.randint(1, 60)), ("wait_stream", one, other), ("sync", one)
        actions.append(dice.choice([launch, launch, *others]))

    def step(p):
        for name, *arguments in actions:
            getattr(p, name)(*arguments)
        p.sync()

    factors = {"a": dice.choice([0.1, 0.5, 3])}
    real = Program(factors).run(step, 12).us_per_step
    assert predict(step, 12, scale=factors).predicted_us_per_step == pytest.approx(real, rel=0.03)


def chain(p):
    p.wait_stream(8, 7)
    p.launch("left", 100, 8)
    p.wait_stream(9, 8)
    p.launch("right", 100, 9)
    p.launch("head", 500)
    p.wait_stream(7, 9)
    p.launch("tail", 5)


@pytest.mark.parametrize("step", [fork_and_join, chain])
@pytest.mark.parametrize("factors", [{"left": 0.5}, {"right": 6}, {"head": 0.2}])
def test_events_whose_stream_is_not_recorded_are_followed(predict, step, factors):
    found = predict(step, program=Program(names_sources=False), scale=factors)
    real = Program(factors).run(step).us_per_step
    assert found.predicted_us_per_step == pytest.approx(real, rel=0.01)


def test_time_in_a_full_queue_is_not_taken_for_the_hosts_work(predict):
    found = predict(lambda p: p.launch("k", 200), 900, Program(depth=100), scale={"k": 0.25})
    assert found.predicted_us_per_step == pytest.approx(51, rel=0.01)


def test_without_syncs_the_host_runs_ahead(predict):
    real = Program(syncs=False).run(read_back).us_per_step
    assert predict(read_back, no_sync=True).predicted_us_per_step == pytest.approx(real, rel=0.01)


def test_a_graph_removes_launching_but_not_a_data_loader(predict):
    def launches(p):
        for _ in range(20):
            p.think(20, "aten::add")
            p.launch("k", 5)

    assert predict(launches, graph=True).predicted_us_per_step == pytest.approx(104, rel=0.03)
    loaded = predict(lambda p: (p.think(2_000, "load"), launches(p)), graph=True)
    assert loaded.predicted_us_per_step == pytest.approx(2_000, rel=0.01)


def test_a_stall_of_the_profilers_does_not_make_kernels_faster(tmp_path):
    p = Program().run(read_back, 4)
    p.think(3_000)
    path, real = p.run(read_back, 4).save(tmp_path / "t.json"), Program().run(read_back).us_per_step
    found = stepwatch.whatif(path, step_us=real - 15, no_sync=True)
    assert found.predicted_us_per_step == pytest.approx(112, rel=0.02)


def test_with_no_change_named_the_likely_ones_are_ranked(capsys):
    path = TRACES / "given" / "resnet18_batch1.json.gz"
    assert status_of("whatif", path, "--step-us", 1287.2, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["steps"], found["baseline_us_per_step"]) == (8, 1287.2)
    times = [each["predicted_us_per_step"] for each in found["candidates"]]
    assert (found["candidates"][0]["change"], times) == ("--graph", sorted(times))
    assert all(each["assumptions"] and each["expected_error_pct"] for each in found["candidates"])
    assert status_of("whatif", path, "--graph") == 0
    out = capsys.readouterr().out
    assert out.startswith("With --graph, a step would take 4")
    assert "--step-us" in out


@pytest.mark.parametrize(
    ("dropped", "flags", "words"),
    [
        ("kernel", [], "holds no device work: record"),
        ("cuda_runtime", [], "lacks the calls that launched 16 of its 16 activities: record"),
        ("", ["--scale", "gemm=2"], "The slowest: solve, reduce"),
        ("", ["--scale", "solve"], "NAME=FACTOR"),
        ("", ["--scale", "solve=nan"], "must be from 0"),
        ("", ["--step-us", "0"], "above 0"),
        ("", ["--step-us", "1"], "cannot be this loop's"),
    ],
)
def test_what_is_missing_is_named(tmp_path, capsys, dropped, flags, words):
    p = Program().run(read_back)
    p.events = [each for each in p.events if each["cat"] != dropped]
    assert status_of("whatif", p.save(tmp_path / "t.json"), *flags) == 2
    assert words in capsys.readouterr().err


def test_polling_is_waiting(predict):
    def step(p):
        p.launch("solve", 1_000)
        while p.now < p.free[7] + 2:
            p.think(10)
            p.call("cudaEventQuery")

    real = Program({"solve": 0.5}).run(step).us_per_step
    assert predict(step, scale={"solve": 0.5}).predicted_us_per_step == pytest.approx(
        real, rel=0.03
    )


def test_a_graph_keeps_operators_that_run_on_the_cpu(predict):
    def step(p):
        for _ in range(100):
            p.think(50, "aten::normalize")
        read_back(p)

    assert predict(step, graph=True).predicted_us_per_step == pytest.approx(5_125, rel=0.01)


def test_a_graph_gains_nothing_twice(tmp_path):
    text = Program().run(read_back).save(path := tmp_path / "t.json").read_text()
    path.write_text(text.replace("cudaLaunchKernel", "cudaGraphLaunch"))
    assert stepwatch.whatif(path, graph=True).to_dict()["speedup"] == 1
    assert "--graph" not in str(stepwatch.whatif(path))


def test_changes_really_made_to_recorded_loops_are_predicted():
    sizes = [abs(error) for *_, error in errors(TRACES / "recorded")]
    assert (len(sizes), mean(sizes) < 0.05, max(sizes) < 0.12) == (15, True, True)
