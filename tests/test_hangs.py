"""A hang is reported once, while it lasts, and the program goes on."""

import re
import sys

import programs
import pytest
from helpers import STEPWATCH, execute, script, status_of

import stepwatch
from stepwatch.errors import BadArgumentError

TITLE = "no step has ended for"
WATCHED = """
import ctypes, sys, threading, time, stepwatch
def other():
    time.sleep(60)
threading.Thread(target=other, daemon=True).start()
for step in stepwatch.watch(range(40), hang_after=0.5, quiet=True):
    time.sleep(0.02)
    if step == 20:
        {}
        print("it went on", file=sys.stderr)
"""


@pytest.mark.parametrize(
    ("hang", "holds_gil"), [("time.sleep(3)", False), ("ctypes.PyDLL(None).sleep(5)", True)]
)
def test_a_watch_prints_every_threads_stack(hang, holds_gil, tmp_path):
    program = script(tmp_path, WATCHED.format(hang))
    during, _, after = execute(sys.executable, program).stderr.partition("it went on")
    assert (during.count(TITLE), after.strip()) == (1, "")
    assert f"{program}:9 <module>" in during and f"{program}:4 other" in during
    assert bool(re.search(rf"holds the GIL:\n +{program}:9", during)) == holds_gil


def test_run_names_the_last_launch_of_a_program_with_no_marks(opencl, tmp_path):
    code = (
        programs.OPENCL
        + """
import ctypes
for _ in range(40): launch("heavy"), read()
ctypes.PyDLL(None).sleep(3)
"""
    )
    program = script(tmp_path, code)
    printed = execute(*STEPWATCH, "run", "--hang-after", 1, program).stderr
    assert printed.count(TITLE) == 1
    assert f"{program}:{len(code.splitlines())} <module>" in printed
    assert "The last launch was" in printed and "No thread waits for the GPU" in printed


def test_a_kernel_that_does_not_end_is_said_to_be_working(fake_cuda, tmp_path):
    code = """
        from fake import *
        start()
        for ns in [5_000_000] * 300 + [3_000_000_000]:  # some are delivered before it hangs
            launch(kernels(solve=ns)), finish()
    """
    command = ("run", "--hang-after", 1, script(tmp_path, code))
    printed = execute(*STEPWATCH, *command, env=fake_cuda).stderr
    assert "solve. A thread waits for the GPU, so that is still working" in printed


def test_an_idle_server_and_a_steady_loop_are_no_hang(tmp_path):
    code = """
        import http.server, threading, time, stepwatch
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        with stepwatch.watch(hang_after=0.5, quiet=True) as w:
            for _ in range(15):
                time.sleep(0.1), w.step()
            threading.Timer(2, server.shutdown).start()
            server.serve_forever()
    """
    assert execute(sys.executable, script(tmp_path, code)).stderr == ""


@pytest.mark.parametrize("indent", ["    ", ""], ids=["in the loop", "after it"])
def test_by_default_only_a_hang_inside_the_loop_counts(indent, tmp_path):
    code = f"""
import time, stepwatch, stepwatch.collect.hangs
stepwatch.collect.hangs._LEAST_NS = 10**9
stepwatch.collect.hangs._TIMES_THE_LONGEST = stepwatch.collect.hangs._FEWEST_STEPS = 1
w = stepwatch.watch(quiet=True)
for step in range(30):
    time.sleep(0.02), w.step()
{indent}time.sleep(4 * (step == 29))
"""
    assert execute(sys.executable, script(tmp_path, code)).stderr.count(TITLE) == bool(indent)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "soon"])
def test_a_bad_time_is_refused(seconds):
    with pytest.raises(BadArgumentError, match="hang_after must be seconds above 0"):
        stepwatch.watch(hang_after=seconds)
    assert status_of("run", "--hang-after", seconds, "--", "true") == 2
