"""`stepwatch report`: steps, idle time, the critical path, ranks and perf records."""

import gzip
import json
import random
from pathlib import Path

import pytest
from helpers import simulate, status_of
from simulated_device import SimulatedDevice
from traced_programs import CALL_US, GAP_US, LATENCY_US, WAKE_US, Program, fork_and_join, read_back

import stepwatch

GIVEN = Path(__file__).parent / "traces" / "given"


@pytest.fixture
def explain(tmp_path):
    return lambda step, steps=8, **options: stepwatch.report(
        Program(**options).run(step, steps).save(tmp_path / "trace.json")
    ).to_dict()


def per_step(found, key):
    return found["steady"][key] / found["steady"]["steps"] / 1e3


def test_a_device_that_is_catching_up_is_pointed_out(explain):
    def step(p):
        p.think(995)
        p.launch("k", 100 if p.ends else 2_900)

    found = explain(step)
    assert found["us_per_step"] == 1_000
    assert "every 1,000 µs, and the tables add up to 600 µs" in found["warnings"][-1]


def test_a_late_host_is_named_with_its_operator(explain):
    def step(p):
        p.think(5_000, "enumerate(DataLoader)#next")
        p.launch("k", 100)

    found = explain(step)
    assert (found["bound"], found["steps"], found["us_per_step"]) == ("host", 8, 5_005)
    assert per_step(found, "host_ns") == 4_905
    assert "stop waiting for data at enumerate(DataLoader)," in found["verdict"]
    assert found["critical_path"]["operators"][0]["name"] == "enumerate(DataLoader)#next"


def test_idle_time_after_a_sync_is_the_syncs_only_for_as_long_as_the_host_waited(explain):
    found = explain(read_back)
    assert per_step(found, "sync_ns") == WAKE_US + 1 + 30 + LATENCY_US
    assert (per_step(found, "gaps_ns"), per_step(found, "host_ns")) == (GAP_US, 0)
    assert found["bound"] == "sync"
    slow = explain(lambda p: (p.think(1_000), read_back(p)))
    assert per_step(slow, "sync_ns") == LATENCY_US + 111 + WAKE_US - 2 * CALL_US
    assert slow["bound"] == "host"


@pytest.mark.parametrize("names_sources", [True, False])
def test_the_critical_path_takes_the_longer_branch(explain, names_sources):
    found = explain(fork_and_join, names_sources=names_sources)
    on_path = {row["name"]: row["total_ns"] / 7e3 for row in found["critical_path"]["kernels"]}
    assert on_path == {"left": 300, "head": 50, "tail": 20}
    main = next(row for row in found["idle"] if row["stream"] == "7")
    assert main["dependency_ns"] == 8 * (300 + 2 * GAP_US) * 1e3


def test_a_full_launch_queue_is_the_gpus_doing(explain):
    found = explain(lambda p: p.launch("k", 200), 600, depth=100)
    assert found["bound"] == "gpu"
    assert "host" not in found["critical_path"]["causes"]


@pytest.mark.parametrize("seed", range(30))
def test_causes_add_up_whatever_the_program(explain, seed):
    def step(p, random=random.Random(seed)):  # noqa: B008
        for _ in range(random.randint(1, 12)):
            one, other = random.sample([7, 8, 9], 2)
            random.choice(
                [
                    lambda s, _: p.launch(
                        "k", random.randint(0, 200), s, thread=random.randint(1, 2)
                    ),
                    lambda *_: p.think(random.randint(0, 90)),
                    p.wait_stream,
                    lambda s, _: p.sync(random.choice([s, None])),
                ]
            )(one, other)
        p.launch("last", 5)

    found = explain(step, names_sources=seed % 2, marks=seed % 3)
    usages = found["devices"] + found["streams"]
    for usage, idle in zip(usages, found["idle"], strict=True):
        times = [ns for key, ns in idle.items() if key.endswith("_ns")]
        assert min(times) >= 0
        assert sum(times) == usage["span_ns"] - usage["busy_ns"]
    assert sum(found["critical_path"]["causes"].values()) == found["steady"]["span_ns"]


def test_steps_are_found_from_repetition_after_set_up_and_round_an_interruption(tmp_path):
    p = Program(marks=False)
    p.launch("set_up", 5_000)
    p.run(read_back, 30)
    p.launch("evaluate", 10)
    found = stepwatch.report(p.run(read_back, 30).save(tmp_path / "t.json")).to_dict()
    assert (found["steps"], found["step_source"]) == (60, "a repeating pattern of 2 kernels")
    assert found["us_per_step"] == pytest.approx(p.us_per_step, rel=0.01)


def test_a_lone_mark_counts_its_idle_edges(explain):
    found = explain(lambda p: (p.think(900), p.launch("k", 10), p.think(96)), 1)
    assert (found["us_per_step"], per_step(found, "host_ns"), found["bound"]) == (1000, 990, "host")


def test_only_a_trace_that_the_profiler_slowed_gets_the_warning():
    slowed, unharmed = (stepwatch.report(GIVEN / f"resnet18_batch{n}.json.gz") for n in (1, 128))
    found = slowed.to_dict()
    added = found["critical_path"]["profiler_ns"] / found["steady"]["span_ns"]
    assert added == pytest.approx(1 - 1287.2 / found["us_per_step"], abs=0.1)
    assert "the profiler probably makes up" in str(slowed)
    assert unharmed.to_dict()["warnings"] == []


def test_shapes_keep_grids_apart(tmp_path):
    path = Program().run(lambda p: (p.launch("k", 3), p.launch("k", 5))).save(tmp_path / "t.json")
    assert len(stepwatch.report(path).to_dict()["kernels"]) == 1
    rows = stepwatch.report(path, shapes=True).to_dict()["kernels"]
    assert [(row["grid"], row["count"]) for row in rows] == [([5, 1, 1], 8), ([3, 1, 1], 8)]


@pytest.fixture
def job(tmp_path):
    """Rank 2 computes for longest, and the others wait for it in their collective."""
    (folder := tmp_path / "job").mkdir()
    for name, rank in zip("dcba", range(4), strict=True):

        def step(p, us=900 if rank == 2 else 500):
            p.launch("backward", us)
            p.wait_stream(8, 7)
            p.launch("ncclDevKernel_AllReduce", 1100 - us, 8)
            p.launch("overlapped", 100)
            p.wait_stream(7, 8)

        Program().run(step).save(folder / f"{name}.json", distributedInfo={"rank": rank})
    return folder


def test_the_slowest_rank_is_the_one_that_waits_least(job, capsys):
    (job / "config.json").write_text("{}")
    assert status_of("report", job, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["slowest_rank"] == 2
    assert found["verdict"].startswith("Rank 2 holds the job back")
    assert [row["rank"] for row in found["devices"]] == [0, 1, 2, 3]
    assert found["communication"][0] == {
        "device": "0",
        "rank": 0,
        "busy_ns": 4_800_000,
        "overlapped_ns": 800_000,
        "exposed_ns": 4_000_000,
    }
    assert found["kernels"][0] == {"name": "backward", "count": 32, "total_ns": 19_200_000}
    assert "config.json is left out" in found["warnings"][0]
    assert status_of("report", *sorted(job.iterdir())) == 2
    assert "config.json is not a trace" in capsys.readouterr().err


def test_a_job_is_written_as_one_trace(job, tmp_path):
    before = stepwatch.report(job)
    before.write_trace(tmp_path / "all.json")
    after = stepwatch.report(tmp_path / "all.json").to_dict()
    assert [row["id"] for row in after["devices"]] == ["0/0", "1/0", "2/0", "3/0"]
    assert after["kernels"] == before.to_dict()["kernels"]


@pytest.mark.parametrize("name", ["heat_2048", "two_streams"])
def test_our_trace_reads_back_the_same(tmp_path, name):
    before = stepwatch.report(GIVEN / f"{name}.json.gz", shapes=True)
    before.write_trace(tmp_path / "ours.json")
    after = stepwatch.report(tmp_path / "ours.json", shapes=True).to_dict()
    for key in ("devices", "streams", "kernels", "transfers", "steps", "us_per_step", "bound"):
        assert after[key] == before.to_dict()[key]


def test_a_perf_record_gives_the_report_that_its_run_printed(tmp_path):
    device, path = SimulatedDevice(), tmp_path / "perf.json"
    with stepwatch.watch(device=device, unit="edge", perf_json=path, shapes=True, quiet=True) as w:
        for _ in range(200):
            with w.phase("drain"):
                device.queue.launch("k", 40_000)
            w.step()
    found = stepwatch.report(path)
    assert str(found) == str(w.report())
    assert found.to_dict()["kernels"] == w.report().to_dict()["kernels"]
    assert found.to_dict()["devices"][0]["activities"] == 200


def test_the_slowest_of_several_records_leads(tmp_path):
    for rank, ns in enumerate((40_000, 90_000, 50_000)):
        record = simulate(
            lambda queue, w, _, ns=ns: (queue.launch("k", ns), w.wait()), 50, quiet=True
        )
        (tmp_path / f"perf.rank{rank}.gpu0.json").write_text(json.dumps(record))
    found = stepwatch.report(tmp_path)
    assert (found.to_dict()["slowest_rank"], found.to_dict()["kernels"][0]["count"]) == (1, 150)
    assert str(found).startswith("The slowest is perf.rank1.gpu0.json")


def test_measured_and_simulated_runs_get_the_same_analyses(tmp_path):
    device = SimulatedDevice()
    for _ in (w := stepwatch.watch(range(100), device=device, kernels="exact", quiet=True)):
        device.queue.launch("k", 400_000)
    measured = stepwatch.report(w.report()).to_dict()
    assert (measured["bound"], measured["steps"]) == ("gpu", 100)
    assert measured["critical_path"]["kernels"][0]["name"] == "k"
    result = stepwatch.sim.launch("gemm", cores=2, out=tmp_path)
    direct, stored = (stepwatch.report(each).to_dict() for each in (result, tmp_path / "gemm.json"))
    assert direct["devices"] == stored["devices"]
    cube = next(row for row in direct["streams"] if row["id"] == "AIC CUBE")
    assert cube["busy_ns"] == pytest.approx(result.pipes[0]["CUBE"] / 1.8, rel=0.001)


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ({"format": 2, "total_us_per_step": 1}, [], "from a newer stepwatch"),
        ({"format": 2, "otherData": {}, "traceEvents": []}, [], "from a newer stepwatch"),
        ({"format": 1, "total_us_per_step": "slow"}, [], "'total_us_per_step'"),
        ({"format": 1, "total_us_per_step": 1, "kernels": [{}]}, [], "'kernels'"),
        ({"format": 1, "total_us_per_step": 1}, ["--trace", "out.json"], "keeps no timeline"),
        ([], ["--trace", "in.json"], "would replace the input"),
        ([], ["--trace", "x", "--html", "x"], "cannot go to one file"),
    ],
)
def test_bad_input_is_status_2(tmp_path, monkeypatch, capsys, content, flags, words):
    monkeypatch.chdir(tmp_path)
    Path("in.json").write_text(json.dumps(content))
    assert status_of("report", "in.json", *flags) == 2
    assert words in capsys.readouterr().err
    assert [each.name for each in tmp_path.iterdir()] == ["in.json"]


def busy_step(p):
    for number in range(5):
        p.launch(f"k{number}", 1_000)


@pytest.mark.parametrize("backlog_is_recorded", [True, False])
def test_a_lone_step_does_not_count_the_work_queued_before_it(tmp_path, backlog_is_recorded):
    p = Program(marks=False).run(busy_step, 3)
    p.events, p.marks = p.events * backlog_is_recorded, True
    path = p.run(busy_step, 1).save(tmp_path / "t.json")
    found = stepwatch.report(path).to_dict()
    assert (found["us_per_step"], found["bound"]) == (5_004, "gpu")
    assert stepwatch.whatif(path, graph=True).predicted_us_per_step == pytest.approx(
        5_000, rel=0.01
    )


def test_unmarked_steps_keep_the_side_streams_work(tmp_path):
    events = json.loads(gzip.decompress((GIVEN / "two_streams.json.gz").read_bytes()))[
        "traceEvents"
    ]
    (path := tmp_path / "t.json").write_text(
        json.dumps([e for e in events if "Step#" not in e["name"]])
    )
    found = stepwatch.report(path).to_dict()
    assert (found["steps"], found["us_per_step"]) == (8, pytest.approx(823.5, abs=0.1))


def test_the_mark_after_the_loop_is_no_step(tmp_path):
    p = Program().run(busy_step, 3).run(lambda p: p.launch("mean", 2), 1)
    found = stepwatch.report(p.save(tmp_path / "t.json")).to_dict()
    assert (found["steps"], found["us_per_step"]) == (3, 5_005)


@pytest.mark.parametrize("skew_us", [-300, 300])
def test_clocks_that_disagree_are_lined_up(tmp_path, skew_us):
    p = Program().run(read_back)
    for event in p.events:
        event["ts"] += skew_us * (event["cat"] == "kernel")
    found = stepwatch.report(path := p.save(tmp_path / "t.json")).to_dict()
    assert found["bound"] == "sync"
    assert "clocks disagree" in found["warnings"][0]
    assert stepwatch.whatif(path, scale={"solve": 0.5}).predicted_us_per_step == p.us_per_step - 50


def test_gpus_that_take_turns_are_bound_by_that(tmp_path):
    p = Program().run(
        lambda p: (p.launch("a", 900), p.wait_stream(8, 7), p.launch("b", 800, 8), p.sync(8))
    )
    for event in p.events:
        event["args"]["device"] = event["tid"]
    assert stepwatch.report(p.save(tmp_path / "t.json")).to_dict()["bound"] == "dependency"


def test_one_stall_is_pointed_out(explain):
    found = explain(lambda p: (p.think(200_000 * (len(p.step_ends) == 5)), read_back(p)))
    assert "step 6 takes 200,153 µs" in found["warnings"][-1]


def test_a_name_that_only_contains_nccl_is_compute(explain):
    assert explain(lambda p: p.launch("TruncClampKernel", 1_000))["bound"] == "gpu"


def test_a_host_only_runs_batches_count_as_their_steps():
    with stepwatch.watch(device="cpu", quiet=True) as w:
        for _ in range(5):
            w.step(16)
    assert stepwatch.report(w.report()).to_dict()["steps"] == 80


@pytest.mark.parametrize("key", ["slow_edges", "slow_steps"])
def test_a_records_slow_steps_are_read_under_either_name(key, tmp_path):
    path = tmp_path / "perf.json"
    list(stepwatch.watch(range(5), unit="edge", quiet=True, perf_json=path))
    record = json.loads(path.read_text())
    del record["slow_edges"]
    slow = {"index": 3, "us": 900.0, "lost_us": 800.0, "cause": "gc", "kind": "garbage collection"}
    path.write_text(json.dumps(record | {key: [slow]}))
    assert "garbage collection" in str(stepwatch.report(path))
