"""The files of Nsight Systems, rocprofv3, JAX and Ascend."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import status_of
from profiler_files import WRITERS, ascend_table, database, nsight, rocpd, rocprof_json, xplane
from traced_programs import Program, read_back

import stepwatch
from stepwatch.errors import BadFileError

MORE = Path(os.environ.get("STEPWATCH_CORPUS", "no corpus")) / "traces" / "more"
EXPECTED = json.loads((MORE / "expected.json").read_text()) if MORE.exists() else {}
FIGURES = ("activities", "span_ns", "busy_ns")
LOOP = Program().run(read_back)


def report(*paths, **options):
    return stepwatch.report(*paths, **options).to_dict()


def figures(devices):
    return sorted([each[key] for key in FIGURES] for each in devices)


def totals(found):
    kernels = [(each["name"], each["total_ns"]) for each in found["kernels"]]
    return figures(found["devices"]), kernels, found["steps"]


@pytest.mark.parametrize("name", EXPECTED)
def test_public_files_give_their_exact_figures(name):
    found = report(MORE / name)
    assert figures(found["devices"]) == figures(EXPECTED[name]["devices"])
    assert sum(each["total_ns"] for each in found["kernels"]) == EXPECTED[name]["kernel_ns"]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_what_the_json_trace_does(tmp_path, name):
    path, expected = WRITERS[name](tmp_path / name, LOOP.events), report(LOOP.save(tmp_path / "t"))
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    assert totals(report(path)) == totals(report(tmp_path / "packed")) == totals(expected)
    assert status_of("report", path, "--html", tmp_path / "page.html") == 0
    assert "solve" in (tmp_path / "page.html").read_text()
    faster = stepwatch.whatif(path, scale={"solve": 0.5}).to_dict()
    truth = Program({"solve": 0.5}).run(read_back).us_per_step
    assert faster["predicted_us_per_step"] == pytest.approx(truth, abs=1)


@pytest.mark.parametrize("write", [nsight, rocpd, rocprof_json])
def test_the_hosts_waits_and_the_grids_are_read(tmp_path, write):
    path = write(tmp_path / "file", LOOP.events)
    truth = Program(syncs=False).run(read_back).us_per_step
    assert stepwatch.whatif(path, no_sync=True).to_dict()["predicted_us_per_step"] == pytest.approx(
        truth
    )
    assert report(path, shapes=True)["kernels"][0]["grid"] == [100, 1, 1]


@pytest.mark.parametrize("write", [xplane, ascend_table])
def test_without_the_hosts_waits_only_kernels_are_scaled(tmp_path, write):
    path = write(tmp_path / "file", LOOP.events)
    assert "GPU alone" in str(stepwatch.whatif(path, scale={"solve": 0.5}))
    with pytest.raises(BadFileError, match="only --scale works"):
        stepwatch.whatif(path, graph=True)


@pytest.mark.parametrize("write", [nsight, rocpd])
def test_copies_are_transfers(tmp_path, write):
    program = Program().run(lambda p: (p.launch("", 30, category="gpu_memcpy"), read_back(p)))
    (copy,) = report(write(tmp_path / "file", program.events))["transfers"]
    assert (copy["name"][:11], copy["total_ns"]) == ("Memcpy HtoD", 240_000)


def test_each_process_of_an_export_has_its_own_host(tmp_path):
    slow = Program({"solve": 2}).run(read_back)
    path = nsight(tmp_path / "two.sqlite", LOOP.events, slow.events)
    found = report(path)
    assert [each["busy_ns"] for each in found["devices"]] == [880_000, 1_680_000]
    assert found["us_per_step"] == pytest.approx(slow.us_per_step)
    assert any("process 4322, which computes most" in each for each in found["warnings"])
    stepwatch.report(path).write_trace(tmp_path / "again.json")
    assert totals(report(tmp_path / "again.json")) == totals(found)


def test_runs_at_different_times_are_not_quietly_ranks(tmp_path):
    for number in range(2):
        LOOP.save(tmp_path / f"{number}.json", baseTimeNanoseconds=(1 + number) * 10**12)
    assert any("do not overlap in time" in each for each in report(tmp_path)["warnings"])


def test_a_database_is_left_as_it_was(tmp_path):
    path = nsight(tmp_path / "a b?#%20.sqlite", LOOP.events)
    with closing(sqlite3.connect(path)) as file:
        file.execute("PRAGMA journal_mode = WAL")
    before = path.read_bytes()
    assert report(path)["steps"] == 8
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], before)


def test_a_view_that_never_ends_is_refused(tmp_path):
    path = database(tmp_path / "view.sqlite", {"StringIds": ("id value", [])})
    with closing(sqlite3.connect(path)) as file:
        file.execute(
            "CREATE VIEW CUPTI_ACTIVITY_KIND_KERNEL AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL "
            'SELECT i + 1 FROM n) SELECT i AS start, i AS "end" FROM n WHERE i < 0'
        )
    with pytest.raises(BadFileError, match="far more work"):
        report(path)


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a b.nsys-rep", b"NVIDIA Tegra Profiler Report\0\xff", "nsys export --type sqlite '"),
        ("renamed", b"NVIDIA Tegra Profiler Report\0\xff", "nsys export"),
        ("run.ncu-rep", b"NVR\0\xff", "Nsight Compute"),
        ("run.pftrace", b"\n\3\xff", "traceconv json"),
        ("cut.sqlite", b"SQLite format 3\0" + bytes(100), "cannot be read as a database"),
        ("cut.xplane.pb", b"\n\x7f\x12\x09/host:CPU", "copied whole"),
        ("a.csv", b"Name,Start Time(us),Duration(us)\nk,1.69953E+15,3\n", "spreadsheet"),
        ("a.csv", b'Name,Start Time(us),Duration(us)\nk,9.5,"1,234"\n', "thousands"),
        ("a.csv", b"Name;Start Time(us);Duration(us)\nk;1 699 529,5;3\n", "thousands"),
        ("operator_details.csv", b"Name,Duration(us)\nk,3\n", "give kernel_details.csv"),
    ],
)
def test_what_cannot_be_read_is_named_with_the_way_out(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadFileError) as error:
        report(tmp_path / name)
    assert words in str(error.value)


def test_a_table_that_a_spreadsheet_saved(tmp_path):
    path = ascend_table(tmp_path / "table.csv", LOOP.events)
    text = "A title\n\n" + path.read_text().replace(",", ";").replace(".", ",") + ";;;;;\n"
    (tmp_path / "saved.csv").write_text(text, "utf-16")
    assert totals(report(tmp_path / "saved.csv")) == totals(report(path))


def test_a_folder_gives_each_run_once(tmp_path):
    (folder := tmp_path / "plugins" / "profile" / "today").mkdir(parents=True)
    xplane(folder / "host.xplane.pb", LOOP.events)
    LOOP.save(folder / "host.trace.json.gz")
    (folder / "host.nsys-rep").write_bytes(b"\xff")
    assert totals(report(tmp_path)) == totals(report(folder / "host.xplane.pb"))


def test_ascends_lanes_launches_and_waits(tmp_path):
    def converted(each):
        if each["cat"] == "kernel":
            more = {"pid": 30, "args": {"connection_id": each["args"]["correlation"]}}
        elif each["cat"] == "cuda_runtime":
            name = "aclrtSynchronizeStream" if "Sync" in each["name"] else "Node@launch"
            more = {"pid": 20, "name": name, "args": {"connection_id": each["args"]["correlation"]}}
        else:
            return each | {"cat": "cpu_op"}
        return {key: value for key, value in each.items() if key != "cat"} | more

    titles = {1: "Python", 20: "CANN", 30: "Ascend Hardware"}
    events = [converted(each) for each in LOOP.events if each["cat"] != "cuda_sync"] + [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
        for pid, title in titles.items()
    ]
    (path := tmp_path / "trace_view.json").write_text(json.dumps(events))
    found, expected = report(path), report(LOOP.save(tmp_path / "t"))
    assert (totals(found), found["bound"]) == (totals(expected), expected["bound"])


@pytest.mark.parametrize(
    ("category", "wait"),
    [
        ("xpu_runtime", "urQueueFinish"),
        ("xpu_driver", "zeCommandListHostSynchronize"),
        ("privateuse1_runtime", "musaStreamSynchronize"),
        ("mtia_runtime", "synchronizeStream"),
    ],
)
def test_the_calls_of_kinetos_other_devices(tmp_path, category, wait):
    text = LOOP.save(tmp_path / "t").read_text().replace("cuda_runtime", category)
    (path := tmp_path / "other").write_text(text.replace("cudaStreamSynchronize", wait))
    assert report(path)["bound"] == report(tmp_path / "t")["bound"] != "unknown"
    assert stepwatch.whatif(path, no_sync=True).to_dict()["predicted_us_per_step"] == pytest.approx(
        112
    )
