"""`stepwatch sim` and `sweep`: their outputs, statuses and errors."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from helpers import status_of
from sim_helpers import STREAMS, work, write_stream

import stepwatch
from stepwatch import sim

HEADINGS = (
    "op_name,core_id,unit,total_cycles,active_start_cycle,active_end_cycle,active_cycles,"
    "busy_cycles,scalar_cycles,mte2_aic_cycles,mte2_aiv_cycles,mte1_cycles,cube_cycles,"
    "fixp_cycles,vec_cycles,mte3_cycles"
)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_report_the_csv_and_the_trace_of_a_stream(capsys):
    assert status_of("sim", STREAMS / "handoff.jsonl", "--machine", "ideal") == 0
    report = capsys.readouterr().out
    assert report.startswith(
        "===== Perf-Sim Report: handoff =====\nCores        : 1\nInstructions : 12\n"
        "Sync events  : 18\nTotal cycles : 2100\n"
    )
    assert report.split("\n\n")[1].splitlines()[:3] == [
        "Pipeline     | AIC-0  |",
        "-------------+--------+",
        "      Scalar |      0 |",
    ]
    assert " ".join(re.findall(r"\w[\w()-]*", report.split("\n\n")[1])) == (
        "Pipeline AIC-0 Scalar 0 MTE2(AIC) 0 MTE1 0 CUBE 0 FIXP 2000 MTE2(AIV) 800 VEC 0 MTE3 0"
    )
    assert "Limiting pipe : FIXP, busy 95%" in report and "overlap for 75%" in report
    assert Path("perf_sim_output/handoff_pipeline_summary.csv").read_text().splitlines() == [
        HEADINGS,
        "handoff,0,AIC,2100,0,2000,2000,2000,0,0,0,0,0,2000,0,0",
        "handoff,0,AIV0,2100,500,2100,1600,400,0,0,400,0,0,0,0,0",
        "handoff,0,AIV1,2100,500,2100,1600,400,0,0,400,0,0,0,0,0",
    ]
    events = json.loads(Path("perf_sim_output/handoff.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    busy = Counter()
    for event in events:
        busy[tracks.get(event.get("tid"))] += event.get("dur", 0)
    assert +busy == {"AIC FIXP": 2000, "AIV0 MTE2": 400, "AIV1 MTE2": 400}
    starts, ends = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    assert len(starts) == 12 and starts.keys() == ends.keys()
    assert all(events.index(starts[id]) < events.index(ends[id]) for id in starts)
    assert (tracks[starts[1]["tid"]], tracks[ends[1]["tid"]]) == ("AIV0 MTE2", "AIC SCALAR")


def test_a_fault_is_status_1_and_a_deadlock_has_no_time(capsys):
    assert status_of("sim", STREAMS / "unprimed_ping_pong.jsonl", "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["total_cycles"], found["time_us"]) == (1, None, None)
    assert [problem["kind"] for problem in found["problems"]] == ["deadlock"]


def test_a_function_in_a_file_takes_settings_and_may_print(capsys):
    Path("mine.py").write_text(
        "from stepwatch import sim\nprint('loading')\n"
        "def spin(cycles, label):\n    print(label)\n    sim.scalar(cycles)\n"
    )
    words = ["mine.py:spin", "--machine=ideal", "--set", "cycles=90", "--set", "label=a b"]
    assert status_of("sim", *words, "--cores=2", "--json", "--save-stream=s.jsonl", "--out=o") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["op_name"], found["total_cycles"], found["time_us"]) == ("spin", 90, 0.05)
    assert len(Path("o/spin_pipeline_summary.csv").read_text().splitlines()) == 7
    assert sim.launch("s.jsonl", machine="ideal").pipes == found["pipes"]


@pytest.mark.parametrize(("events", "words"), [(700, "1 of the 2 cores"), (50, "core's first")])
def test_a_long_trace_is_cut_and_says_so(capsys, events, words):
    assert status_of("sim", "add", "--set=n=786432", "--cores=2", f"--trace-events={events}") == 0
    trace = json.loads(Path("perf_sim_output/add.json").read_text())
    assert words in trace["otherData"]["note"] and words in capsys.readouterr().err


def test_the_trace_never_replaces_its_stream():
    before = write_stream(Path("s.json"), [work("AIC", "CUBE")], "s").read_text()
    assert (status_of("sim", "s.json", "--out=."), Path("s.json").read_text()) == (2, before)


def test_a_name_stays_text(capsys):
    name = '=1+1,"../[red]\x1b[2J'
    assert status_of("sim", write_stream(Path("s.jsonl"), [work("AIC", "CUBE")], name)) == 0
    assert "\x1b" not in "".join(capsys.readouterr())
    (table,) = Path("perf_sim_output").glob("*.csv")
    assert list(csv.reader(table.open()))[1][0] == "'" + name.replace("\x1b", " ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_files_read_the_same_however_they_were_saved(encoding):
    text = (STREAMS / "double_buffer.jsonl").read_text().replace("\n", "\r\n\r\n")
    Path("s.jsonl").write_bytes(text.encode(encoding))
    Path("m.toml").write_bytes('base = "ideal"\r\nclock_ghz = 1\r\n'.encode(encoding))
    assert sim.launch("s.jsonl", machine="m.toml").time_us == 0.7


def test_a_machine_of_another_shape_names_its_own_pipes():
    Path("m.toml").write_text(
        """format = 1\nname = "toy"\ncores = 1\nclock_ghz = 1\nlaunch_us = 0
        units.PE = { pipes = ["ISSUE", "DMA"], buffers_kib = { SRAM = 1 } }
        pipes.ISSUE.kind = "dispatch"
        pipes.DMA = { kind = "move", bytes_per_cycle = 8, routes = [["GM", "SRAM"]] }
        [sync]\ndispatch_cycles = 1\nbarrier_cycles = 0\nflag_cycles = 0\ncross_flag_cycles = 0
        flag_ids = 1\ncross_flag_ids = 1\ncross_flag_count = 1
        [memory]\nhbm_tb_per_s = 1\nhbm_bytes_per_cycle_a_pipe = 8\nl2_mib = 1\nl2_tb_per_s = 1
        aligned_bytes = 32\nmisaligned_share = 1"""
    )
    result = sim.launch(lambda: sim.TLOAD(sim.Tile("SRAM", 64), sim.Tensor(64)), machine="m.toml")
    assert (result.total_cycles, result.pipes) == (17, [{"ISSUE": 1, "DMA": 16}])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{", "truncated"),
        ("[]", "Expected `object`"),
        (work("AIV2", "VEC"), "unknown unit 'AIV2'"),
        (work("AIV0", "CUBE"), "AIV0 has no pipe 'CUBE'"),
        (work("AIC", "CUBE", -1), "cycles"),
        (work("AIC", "CUBE", 1.5), "cycles"),
        (work("AIC", "CUBE", core=24), "core 24 does not exist"),
        (work("AIC", "CUBE", reads=[["UB", 0, 1]]), "no space 'UB'"),
        (work("AIC", "CUBE", reads=[["L1", 0]]), "reads"),
        (work("AIC", "CUBE", write=[]), "did you mean `writes`"),
        ({"unit": "AIC", "op": "TMATMUL", "pipe": "CUBE"}, r"needs `cycles`, or `shape`"),
        ({"unit": "AIC", "op": "set_flag", "from": "CUBE", "id": 0}, "needs `to`"),
        ({"unit": "AIC", "op": "setflag"}, "did you mean set_flag"),
    ],
)
def test_a_malformed_stream_names_its_line(capsys, line, words):
    text = line if isinstance(line, str) else json.dumps(line)
    Path("s.jsonl").write_text(f'{{"format": 1, "name": "s"}}\n\n{text}\n')
    assert status_of("sim", "s.jsonl") == 2
    assert re.match(f"stepwatch: s.jsonl:3: .*{words}", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("file", "arguments", "words"),
    [
        ("", ["f"], "a stream begins with"),
        ('{"format": 2}', ["f"], "format 2, from a newer stepwatch"),
        ('{"format": 1}', ["f", "--set=n=1"], "takes no parameters"),
        ("cores =", ["add", "--machine=f"], "f: not valid TOML"),
        ("cores = 1", ["add", "--machine=f"], "missing required field"),
        ('base = "f"', ["add", "--machine=f"], "its own base"),
        ('base = "ideal"\nclock_ghz = 0', ["add", "--machine=f"], "clock_ghz"),
        ('base = "ideal"\nclock = 2', ["add", "--machine=f"], "unknown field `clock`"),
        ('base = "ideal"\nunits.AIC.pipes = ["X"]', ["add", "--machine=f"], "names X"),
        ("", ["add", "--machine=tpu"], "choose ascend910b, h100, h200, ideal"),
        ("", ["gem"], "no built-in kernel"),
        ("", ["gemm", "--set=tilem=1"], "did you mean tile_m"),
        ("", ["gemm", "--set=m=1,2"], "stepwatch sweep"),
        ("", ["gemm", "--set=m=big"], "m must be a whole number"),
        ("", ["gemm", "--set=m"], "NAME=VALUE"),
        ("", ["gemm", "--cores=25"], "from 1 to"),
        ("", ["gemm", "--out=f/x"], "cannot be written"),
        ("def k(:", ["f.py:k"], "f.py:1: "),
        ("\nimport nothing_here", ["f.py:k"], "f.py:2: ModuleNotFoundError"),
        ("def j(): ...", ["f.py:k"], "it has j"),
    ],
)
def test_bad_input_is_status_2_with_the_cause(capsys, file, arguments, words):
    Path("f").write_text(file), Path("f.py").write_text(file)
    assert status_of("sim", *arguments) == 2
    assert words in capsys.readouterr().err


def test_sweep_ranks_and_a_configuration_that_cannot_run_fails_nothing(capsys):
    words = ["sweep", "gemm", "--set=m=256", "--set=l0_buffers=1,2,3", "--l2"]
    assert status_of(*words, "--json") == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [each["params"] for each in results] == [{"m": 256, "l0_buffers": n} for n in (2, 1, 3)]
    assert (results[2]["time_us"], results[2]["problems"][0]["kind"]) == (None, "overflow")
    assert status_of(*words) == 0
    assert "The first overflow: L0B overflows by 32,768 bytes" in capsys.readouterr().out
    assert status_of("sweep", "gemm", "--set=m=0,-1") == 2


def test_a_tile_kernel_on_a_gpu_is_named_as_the_mistake(tmp_path, capsys):
    assert status_of("sim", "gemm", "--machine", "h100", "--out", tmp_path) == 2
    assert "gemm is a tile kernel, and h100 is a GPU" in capsys.readouterr().err


def test_a_stream_that_is_saved_under_a_gz_name_opens(tmp_path):
    first = stepwatch.sim.launch("add", out=None)
    first.save_stream(path := tmp_path / "add.jsonl.gz")
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    assert stepwatch.sim.launch(path, out=None).total_cycles == first.total_cycles
