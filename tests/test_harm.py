"""Whatever goes wrong round it, the user's loop goes on and ends as it would have."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from helpers import STEPWATCH, execute, python, results_of, script, status_of
from simulated_device import SimulatedDevice

import stepwatch
from stepwatch.collect.devices import ceiling
from stepwatch.demos import life
from stepwatch.files.writing import write_whole

SAMPLES = os.path.join(os.path.dirname(__file__), "released")
# Every write past the limit fails, as it does on a full disk, whoever the user is.
FILL_THE_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
MEASURING = ("recorder", "source", "queries", "timestamps", "windows", "wire", "decode", "work")
MEASURING += ("busy", "sample", "summary", "device_time", "estimate", "record", "naming")


def is_measuring(frame):
    """Hooks, which are nested functions, make the program's own call and so are left out."""
    module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
    is_plumbing = "<locals>" in name or name.endswith(
        (".fail", "__del__", "Encoded.__init__", "._count")
    )
    is_ours = module.startswith("stepwatch.") and module.rpartition(".")[2] in MEASURING
    return is_ours and not is_plumbing and not name.startswith(("check_", "sources"))


@pytest.mark.parametrize("name", ["opencl", "webgpu"])
def test_a_fault_in_any_measuring_function_leaves_the_loop_and_its_results(request, name, capsys):
    device, doomed, seen = request.getfixturevalue(name), [], {}
    board = life.new_board(device, 16)

    def inject(frame, event, argument):
        if is_measuring(frame):
            seen[frame.f_code] = None
            if frame.f_code in doomed:
                raise ZeroDivisionError("injected")

    def loop():
        expected, w = board.read(), stepwatch.watch(range(4))
        try:
            for step in w:
                if step == 0:
                    sys.settrace(inject)
                ceiling.submit(device, board.step, 1)
                expected = life.next_generation(expected)
                assert (board.read() == expected).all()
        finally:
            sys.settrace(None)
        return capsys.readouterr().err

    assert "injected" not in loop()
    assert len(seen) > 40
    told = []
    for code in list(seen):
        doomed[:] = [code]
        told.append(loop().count("injected"))
    assert set(told) <= {0, 1} and sum(told) > 0.8 * len(told)


def test_a_source_that_fails_before_any_work_withholds_the_verdict(monkeypatch):
    monkeypatch.setattr(
        "stepwatch.collect.devices.opencl.source.SOURCE.configure", lambda *_: 1 / 0
    )
    w = stepwatch.watch(range(3), quiet=True)
    assert list(w) == [0, 1, 2]
    record = w.report().to_dict()
    assert record["bound"] == "unknown"
    assert record["warnings"] == ["measuring opencl stopped: ZeroDivisionError: division by zero"]


def test_a_paced_loop_outlives_its_devices_clock():
    device = SimulatedDevice()
    device.timing = lambda submission: 1 / 0
    with stepwatch.Loop(lambda queue: queue.launch("k", 100_000), device) as loop:
        record = loop.run(steps=500).to_dict()
    assert (record["steps"], record["paced_by"]) == (500, "completion times")
    assert sum("clock could not be read" in words for words in record["warnings"]) == 1


def test_a_process_that_can_start_no_thread_is_still_measured(opencl):
    record = results_of("""
        import json, threading, stepwatch
        from stepwatch.demos import life
        from stepwatch.collect.devices import registry
        device = registry.discover("opencl")[0]
        board = life.new_board(device, 16)
        def refuse(thread):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = refuse
        for _ in (w := stepwatch.watch(range(50), kernels="exact")):
            board.step(device.native)
        print(json.dumps(w.report().to_dict()))
    """)
    assert record["steps"] == record["kernels"][0]["count"] == 50


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_made_inside_a_watch_neither_hang_nor_speak_for_it(tmp_path, method):
    code = f"""
        import multiprocessing, os, sys, stepwatch
        def child(n):
            return len(list(stepwatch.watch(range(n), quiet=True)))
        if __name__ == "__main__":
            for step in (w := stepwatch.watch(range(4), perf_json="perf.json")):
                if step == 1:
                    with multiprocessing.get_context("{method}").Pool(2) as pool:
                        assert pool.map(child, [5, 6]) == [5, 6]
                if step == 2 and not os.fork():
                    with w.phase("in the child"):
                        w.step(100)
                    sys.exit(0)
            assert os.wait()[1] == 0
    """
    said = execute(sys.executable, script(tmp_path, code), cwd=tmp_path).stderr
    assert said.count("Bound by") == 1 and "Traceback" not in said
    assert json.loads((tmp_path / "perf.json").read_text())["steps"] == 4


def test_watches_on_many_threads_and_nested_ones_each_write_their_own_whole_file(tmp_path):
    def watch(number):
        for _ in stepwatch.watch(range(3), perf_json=tmp_path / f"{number}", quiet=True):
            list(stepwatch.watch(range(number + 4), perf_json=tmp_path / f"{number}i", quiet=True))

    threads = [threading.Thread(target=watch, args=(number,)) for number in range(6)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    steps = {path.name: json.loads(path.read_text())["steps"] for path in tmp_path.iterdir()}
    assert steps == {f"{n}": 3 for n in range(6)} | {f"{n}i": n + 4 for n in range(6)}


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: sys.exit(7)"])
@pytest.mark.parametrize(
    "loop",
    [
        "for _ in stepwatch.watch(range(10**9), perf_json='p'): time.sleep(0.001)",
        "stepwatch.Loop(lambda _: time.sleep(0.001), perf_json='p').run(seconds=99)",
    ],
    ids=["watch", "Loop"],
)
def test_sigterm_does_what_it_would_have_and_leaves_a_whole_record(tmp_path, loop, handler):
    code = f"import signal, sys, time, stepwatch\nsignal.signal(15, {handler})\n{loop}"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as program:
        while not (tmp_path / "p").exists() and program.poll() is None:
            time.sleep(0.02)
        program.terminate()
        assert program.wait(20) == (7 if "exit" in handler else -signal.SIGTERM)
    assert json.loads((tmp_path / "p").read_text())["steps"] > 0


def status_with(command, stream, target):
    """`target` is a device, or "pipe" for one whose reader has gone, or "closed"."""
    reader, writer = os.pipe()
    os.close(reader)
    close = (lambda: os.close(1 if stream == "stdout" else 2)) if target == "closed" else None
    with open(target if "/" in target else writer, "wb") as file:
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: file}
        return subprocess.run(list(map(str, command)), **streams, preexec_fn=close).returncode


@pytest.mark.parametrize("target", ["pipe", "closed", "/dev/full"])
def test_a_standard_error_that_cannot_be_written_changes_no_status(tmp_path, target):
    program = script(tmp_path, "import stepwatch\nassert len([*stepwatch.watch(range(9))]) == 9")
    assert status_with([sys.executable, program], "stderr", target) == 0
    assert status_with([*STEPWATCH, "run", program], "stderr", target) == 0
    assert status_with([*STEPWATCH, "report", tmp_path / "none"], "stderr", target) == 2


def test_a_closed_pipe_keeps_the_verdict_and_a_full_one_is_an_error():
    for result, status in (("perf.json", 0), ("slower.json", 1)):
        gate = [*STEPWATCH, "gate", f"{SAMPLES}/{result}", "--history", f"{SAMPLES}/history.jsonl"]
        assert status_with(gate, "stdout", "pipe") == status
    assert status_with(gate, "stdout", "closed") == 1
    assert status_with(gate, "stdout", "/dev/full") == 2


def test_a_disk_that_fills_costs_one_warning_and_keeps_the_earlier_file(tmp_path):
    (tmp_path / "perf.json").write_text("earlier")
    code = f"""
        import stepwatch
        for step in stepwatch.watch(range(5), perf_json="perf.json"):
            {FILL_THE_DISK}
        print("went on")
    """
    ended = python(code, cwd=tmp_path)
    assert ended.stdout == "went on\n" and ended.stderr.count("could not be written") == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"perf.json": "earlier"}


def test_a_full_disk_adds_no_part_of_a_line_to_a_history(tmp_path):
    (history := tmp_path / "h.jsonl").write_text(before := '{"a": 1}\n' * 9)
    code = f"""
        {FILL_THE_DISK.replace("0, 0", "100, 100")}
        import stepwatch
        stepwatch.gate({{"a": 1}}, "h.jsonl", record=True, commit="c")
    """
    assert "h.jsonl cannot be written" in python(code, cwd=tmp_path, status=1).stderr
    assert history.read_text() == before


def test_run_goes_on_when_its_spool_fills_or_cannot_be_made(opencl, tmp_path):
    code = f"""
        from stepwatch.demos import life
        from stepwatch.collect.devices import registry
        device = registry.discover("opencl")[0]
        board = life.new_board(device, 16)
        assert life.matches_numpy(device, board)
        {FILL_THE_DISK}
        assert life.matches_numpy(device, board)
        raise SystemExit(3)
    """
    ended = execute(*STEPWATCH, "run", script(tmp_path, code), status=3)
    assert ended.stderr.count("measuring opencl stopped") == 1
    code = f"{FILL_THE_DISK}\nfrom stepwatch.cli.app import main\nmain('run -- false'.split())"
    assert "nothing is measured" in python(code, status=1).stderr


@pytest.mark.parametrize(
    "path", ["/proc/perf.json", "/sys/kernel/p", "x" * 300, "/dev/null/p", "."]
)
def test_a_path_that_cannot_be_written_is_reported_before_the_run(tmp_path, capsys, path):
    with pytest.raises(stepwatch.StepwatchError, match="cannot write the perf record"):
        stepwatch.watch(range(1), perf_json=path)
    program = script(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')\ndef kernel(): pass")
    for flag in ("--perf-json", "--trace", "--html"):
        assert status_of("run", flag, path, program) == 2
    assert not (tmp_path / "ran").exists()
    kernel = f"{script(tmp_path, 'def kernel(): raise KeyError')}:kernel"
    for flag in ("--save-stream", "--html", "--out")[: 3 - (path == ".")]:
        assert status_of("sim", kernel, "--out", tmp_path, flag, path) == 2
    assert "KeyError" not in capsys.readouterr().err


def test_a_read_only_home_and_folder_do_not_stop_a_watch():
    code = "import stepwatch; print(len(list(stepwatch.watch(range(99)))))"
    assert python(code, cwd="/proc", env={"XDG_CACHE_HOME": "/proc/none"}).stdout == "99\n"


def test_a_write_that_is_interrupted_leaves_the_old_file_and_a_whole_one_its_mode(tmp_path):
    def pieces():
        yield b"half"
        raise KeyboardInterrupt

    (path := tmp_path / "secret").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt):
        write_whole(path, pieces())
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    write_whole(path, b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_record_sent_to_standard_output_follows_the_programs_own(tmp_path):
    command = [*STEPWATCH, "run", "--perf-json", "/dev/stdout", "--", "echo", "mine"]
    with (tmp_path / "log").open("wb") as log:
        subprocess.run(command, stdout=log, check=True)
    mine, record = (tmp_path / "log").read_text().split("\n", 1)
    assert (mine, json.loads(record)["format"]) == ("mine", 1)


def test_odd_names_reach_the_record_and_a_rank_stays_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "../\x1b" + "9" * 300)
    with stepwatch.watch(perf_json=tmp_path / "p.json") as w:
        with w.phase(name := os.fsdecode(b"caf\xe9")):
            pass
        w.step()
    (path,) = tmp_path.iterdir()
    assert path.name.startswith("p.rank____999") and f"{name}_us_per_step" in json.loads(
        path.read_text()
    )
    assert status_of("report", path, "--html", tmp_path / "p.html") == 0


def test_run_says_which_gpus_it_cannot_see(tmp_path):
    code = """
        import os, sys
        from stepwatch.cli.app import main
        exists, os.path.exists = os.path.exists, lambda p: p == "/dev/kfd" or exists(p)
        main("run --perf-json p -- true".split())
    """
    python(code, cwd=tmp_path)
    record = json.loads((tmp_path / "p").read_text())
    assert record["bound"] == "unknown" and "cannot see HIP" in record["warnings"][0]
