import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from helpers import STEPWATCH, counts, execute, record_of_run, script
from programs import OPENCL, WEBGPU

import stepwatch

ECHO = """
import json, sys
print(json.dumps([sys.argv[1:], sys.stdin.read(), __name__, sys.path[0]]))
sys.exit(7)
"""


@pytest.mark.parametrize(
    "form", [["program.py"], ["-m", "program"], ["--", sys.executable, "program.py"]]
)
def test_arguments_input_output_and_status_are_untouched(tmp_path, form):
    script(tmp_path, ECHO)
    arguments = ["--help", "--", "-m", "a b", "$HOME", "", "--perf-json", "x"]
    result = execute(
        *STEPWATCH, "run", "--shapes", *form, *arguments, input="typed", cwd=tmp_path, status=7
    )
    assert json.loads(result.stdout) == [arguments, "typed", "__main__", str(tmp_path)]
    assert "by the second" in result.stderr


def test_other_descriptors_and_the_programs_own_sitecustomize_still_work(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("greeting = b'hello'")
    reader, writer = os.pipe()
    program = script(
        tmp_path, f"import os, sitecustomize; os.write({writer}, sitecustomize.greeting)"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    execute(*STEPWATCH, "run", program, pass_fds=[writer], env={"PYTHONPATH": path})
    assert os.read(reader, 10) == b"hello"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_a_program_that_a_signal_ends_ends_us_the_same_way(number):
    result = execute(
        *STEPWATCH, "run", "--", "sh", "-c", f"kill -{number.value} $$", status=-number
    )
    assert "Bound by" in result.stderr


COUNT_SIGNALS = """
import os, signal, sys, time
received = []
signal.signal(int(sys.argv[1]), lambda *_: received.append(1))
print(os.getpid(), flush=True)
while not received:
    time.sleep(0.01)
time.sleep(0.4)
sys.exit(40 + len(received))
"""


def start_counting(tmp_path, number):
    command = [*STEPWATCH, "run", script(tmp_path, COUNT_SIGNALS), str(number.value)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    return process, int(process.stdout.readline())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_us_or_to_the_group_reaches_the_program_once(tmp_path, send, number):
    process, _ = start_counting(tmp_path, number)
    send(process.pid, number)
    assert process.wait() == 41


def test_killing_us_kills_the_program(tmp_path):
    process, _ = start_counting(tmp_path, signal.SIGUSR1)
    time.sleep(0.1)
    process.kill()
    assert process.communicate(timeout=20)[0] == b""  # the pipe closes only when both have gone


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "cannot run missing.py: no such file"),
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["-m"], "-m needs the name of a module"),
        (["--perf-json", "/proc/none/x.json", "true"], "cannot write the perf record"),
        (["--kernels", "some", "true"], "'some'"),
        ([], "PROGRAM"),
    ],
)
def test_bad_input_is_status_2_with_the_cause(arguments, cause):
    result = execute(*STEPWATCH, "run", *arguments, status=2)
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("name", "opening"), [("opencl", OPENCL), ("webgpu", WEBGPU)], ids=["opencl", "webgpu"]
)
@pytest.mark.parametrize(
    ("steps", "body", "bound"),
    [
        (40, "launch('heavy'); launch('light'); launch('light')", "gpu"),
        (100, "launch('light'); time.sleep(0.005)", "host"),
    ],
    ids=["gpu", "host"],
)
def test_steps_and_verdict_are_found(request, tmp_path, name, opening, steps, body, bound):
    request.getfixturevalue(name)
    program = script(tmp_path, f"{opening}import time\nfor _ in range({steps}): {body}\nread()")
    record = record_of_run(tmp_path, program)
    assert (record["backend"], record["steps"], record["bound"]) == (name, steps, bound)
    assert counts(record)["light"] == pytest.approx(steps * body.count("light"), abs=2)


def test_launches_are_counted_between_windows(opencl, tmp_path):
    program = script(tmp_path, f"{OPENCL}for _ in range(60_000): launch('light', 1)\nread()")
    record = record_of_run(tmp_path, program)
    assert (record["steps"], record["step_count_exact"]) == (60_000, True)
    assert record["kernel_coverage_pct"] < 100


def test_with_no_pattern_the_report_is_by_the_second_and_says_so(opencl, tmp_path):
    body = "import random; random.seed(1)\nfor _ in range(300): "
    body += "launch(random.choice(list(kernels)), random.randint(1, 9))"
    record = record_of_run(tmp_path, script(tmp_path, f"{OPENCL}{body}\nread()"))
    assert (record["unit"], record["steps"]) == ("second", 0)
    assert record["total_us_per_second"] == pytest.approx(1e6)
    assert record["gpu_exec_us_per_second"] > 0
    assert sum(counts(record).values()) == 300
    assert "by the second" in record["warnings"][0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_child_process_gets_its_own_record(opencl, tmp_path, method):
    (tmp_path / "work.py").write_text(OPENCL)
    program = script(
        tmp_path,
        f"""
        import multiprocessing, os

        def worker(rank):
            os.environ["RANK"] = str(rank)
            import work
            for _ in range(20 + rank):
                work.launch("light")

        if __name__ == "__main__":
            for rank in range(2):
                multiprocessing.get_context("{method}").Process(target=worker, args=(rank,)).start()
        """,
    )
    execute(*STEPWATCH, "run", "--perf-json", tmp_path / "perf.json", program)
    steps = {path.name: json.loads(path.read_text())["steps"] for path in tmp_path.glob("*.json")}
    assert steps == {"perf.rank0.gpu0.json": 20, "perf.rank1.gpu0.json": 21}


def test_a_program_that_is_killed_still_gets_a_report_which_says_so(opencl, tmp_path):
    body = "import os, time\nfor _ in range(100): launch('light'); read(); time.sleep(0.005)"
    body += "\nos.kill(os.getpid(), 9)"
    record = record_of_run(tmp_path, script(tmp_path, OPENCL + body), status=-9)
    assert 0 < record["steps"] <= 100
    assert "killed" in record["warnings"][0]


def test_a_program_with_a_watch_of_its_own_gets_both_reports(opencl, tmp_path):
    body = "import stepwatch\nfor _ in stepwatch.watch(range(30), unit='frame'): launch('light')"
    error = execute(*STEPWATCH, "run", script(tmp_path, OPENCL + body)).stderr
    assert "30 frames in" in error
    assert "30 steps in" in error


def test_a_program_that_failed_or_ran_with_kernels_off_is_said_to_have(tmp_path):
    record = record_of_run(tmp_path, "--kernels", "off", "--", "false", status=1)
    assert "ended with status 1" in record["warnings"][0]
    assert "--kernels off" in record["warnings"][1]


def test_the_status_is_the_programs_even_where_sigchld_is_ignored():
    code = "import signal; exit(5 if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN else 6)"
    ignore = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    result = execute(
        *STEPWATCH, "run", "--", sys.executable, "-c", code, status=5, preexec_fn=ignore
    )
    assert "ended with status 5" in result.stderr


@pytest.mark.parametrize("name", ["SIGXCPU", "SIGURG", "SIGRTMIN"])
def test_rarer_signals_are_passed_on_too(tmp_path, name):
    code = f"""
        import signal, time
        signal.signal(signal.{name}, lambda *_: exit(9))
        print(flush=True), time.sleep(20)
    """
    with subprocess.Popen(
        [*STEPWATCH, "run", script(tmp_path, code)], stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.send_signal(getattr(signal, name))
    assert run.returncode == 9


def test_killing_us_leaves_no_spool(tmp_path):
    command, env = (
        [*STEPWATCH, "run", "--", "sh", "-c", "echo; sleep 2; true"],
        {"TMPDIR": str(tmp_path)},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env) as run:
        run.stdout.readline()
        time.sleep(0.2)
        assert os.listdir(tmp_path)
        run.kill()
        run.stdout.read()
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("beside_it", [True, False])
def test_a_programs_module_that_is_named_like_a_standard_one_is_its_own(tmp_path, beside_it):
    (folder := tmp_path if beside_it else tmp_path / "lib").mkdir(exist_ok=True)
    (folder / "shlex.py").write_text("words = 'mine'")
    program = script(tmp_path, "import shlex; print(shlex.words)")
    inner = ["sh", "-c", f"PYTHONPATH=$PYTHONPATH:{folder} exec {sys.executable} {program}"]
    result = execute(*STEPWATCH, "run", *([program] if beside_it else ["--", *inner]))
    assert (result.stdout, result.stderr[:17]) == ("mine\n", "Bound by the host")


@pytest.mark.parametrize("how", [[sys.executable, "-I"], ["env", "PYTHONPATH=.", sys.executable]])
def test_work_that_cannot_be_seen_gets_no_verdict_and_the_reason(opencl, tmp_path, how):
    program = script(tmp_path, OPENCL + "import time; launch('light'), time.sleep(0.6)")
    record = record_of_run(tmp_path, "--", *how, program)
    assert record["bound"] == "unknown"
    assert "uses OpenCL, which is not seen where PYTHONPATH" in record["warnings"][0]


def test_a_script_gets_the_active_environments_python_and_no_new_locale(tmp_path):
    (python := tmp_path / "bin/python").parent.mkdir()
    python.write_text('#!/bin/sh\necho "theirs ${LC_CTYPE-unset}"')
    python.chmod(0o755)
    env = {"VIRTUAL_ENV": str(tmp_path), "PATH": os.environ["PATH"], "LANG": "C"}
    command = [*STEPWATCH, "run", script(tmp_path, "")]
    assert (
        subprocess.run(command, env=env, capture_output=True, check=True).stdout
        == b"theirs unset\n"
    )


def test_a_shell_script_without_its_run_bit_is_not_taken_for_python(tmp_path):
    (tmp_path / "job.sh").write_text("echo hello")
    assert "chmod +x" in execute(*STEPWATCH, "run", tmp_path / "job.sh", status=2).stderr


def test_the_steps_before_an_exec_are_kept(opencl, tmp_path):
    body = "import os\nfor _ in range(50): launch('light')\nos.execvp('true', ['true'])"
    record = record_of_run(tmp_path, script(tmp_path, OPENCL + body))
    assert (record["steps"], record["step_count_exact"]) == (50, True)


def test_many_processes_get_a_short_report_and_each_its_files(opencl, tmp_path):
    code = f"""
        import os
        for steps in range(20, 26):
            if not os.fork():
                exec({OPENCL!r})
                [launch("light") for _ in range(steps)]
                os._exit(0)
            os.wait()
    """
    outputs = ("--save", tmp_path / "out/r.stepwatch", "--trace", tmp_path / "t/t.json.gz")
    error = execute(*STEPWATCH, "run", *outputs, script(tmp_path, code)).stderr
    assert ("6 processes ran" in error, error.count("method:")) == (True, 1)
    steps = [
        stepwatch.report(each).to_dict()["steps"] for each in tmp_path.glob("out/r.pid*.stepwatch")
    ]
    assert sorted(steps) == list(range(20, 26))
    assert [each.read_bytes()[:2] for each in tmp_path.glob("t/t.pid*.gpu0.json.gz")] == [
        b"\x1f\x8b"
    ] * 6
