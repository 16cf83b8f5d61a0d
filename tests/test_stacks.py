"""The stack sampler, in each version of Python that is on the path."""

import json
import shutil
import sys

import pytest
from helpers import STEPWATCH, execute, record_of_run, results_of, script

from stepwatch.collect.host import layouts

PYTHONS = [f"python{major}.{minor}" for major, minor in layouts.LAYOUTS]
TWO_PARTS = """
import json, sys, time, zlib
from fake import *
start()
work, data, spent = kernels(work=1_000), bytes(range(256)) * 900, [0, 0]

def with_the_gil():
    total = 0
    for number in range(20_000):
        total += number

def without_it():
    for _ in range(6):
        zlib.crc32(data * 2)

end = time.perf_counter() + 2.5
while (began := time.perf_counter()) < end:
    with_the_gil()
    middle = time.perf_counter()
    without_it()
    spent[0] += middle - began
    spent[1] += time.perf_counter() - middle
    launch(work), finish()
json.dump(spent[0] / sum(spent), open(sys.argv[1], "w"))
"""
SOAK = """
import asyncio, gc, os, sys, threading, time
from fake import *
start()
work = kernels(work=1_000)

def deep(depth):
    return deep(depth - 1) + 1 if depth else 0

def numbers(count):
    for number in range(count):
        yield from (number, deep(30))

async def task(count):
    await asyncio.sleep(0)
    return sum(numbers(count))

async def gathered():
    return await asyncio.gather(*map(task, range(8)))

def made(number):
    names = {"launch": launch, "work": work}
    text = "\\n" * (number % 50) + f"def f{number}(): launch(work); return sum(range(999))"
    exec(compile(text, f"<made {number}>", "exec"), names)
    return names[f"f{number}"]()

def forked():
    if not (child := os.fork()):
        os._exit(deep(7))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

step, end = 0, time.perf_counter() + float(sys.argv[1])
while time.perf_counter() < end:
    step, results = step + 1, []
    threads = [threading.Thread(target=lambda: results.append(deep(600))) for _ in range(4)]
    [each.start() for each in threads]
    assert asyncio.run(gathered()) == [sum(range(n)) + 30 * n for n in range(8)]
    assert made(step) == sum(range(999))
    assert step % 20 or (forked(), gc.collect())[0] == 7
    [each.join() for each in threads]
    assert results == [600] * 4
    finish()
"""


@pytest.fixture(params=PYTHONS)
def python(request):
    if request.param == "python{}.{}".format(*sys.version_info):
        return sys.executable
    path = shutil.which(request.param)
    if not path or "shims" in path:  # pyenv has one for versions that are not switched on
        pytest.skip(f"{request.param} is not on the path")
    return path


@pytest.mark.alone
def test_time_with_the_gil_and_without_it_has_its_true_share(python, fake_cuda, tmp_path):
    program, truth = script(tmp_path, TWO_PARTS), tmp_path / "truth.json"
    lines = record_of_run(tmp_path, "--", python, program, truth, env=fake_cuda)["lines"]
    held, free = (
        sum(line["host_us"] for line in lines if line["function"] == name)
        for name in ("with_the_gil", "without_it")
    )
    # Three standard errors of a thousand samples.
    assert held / (held + free) == pytest.approx(json.loads(truth.read_text()), abs=0.05)
    assert (held + free) / sum(line["host_us"] for line in lines) > 0.9
    (launching,) = [line for line in lines if line["launches"]]
    assert TWO_PARTS.splitlines()[launching["line"] - 1].strip() == "launch(work), finish()"


def test_threads_generators_asyncio_exec_and_fork_are_unharmed(python, fake_cuda, tmp_path):
    program = script(tmp_path, SOAK)
    record = record_of_run(tmp_path, "--", python, "-W", "ignore", program, 2, env=fake_cuda)
    made = [line for line in record["lines"] if (line["file"] or "").startswith("<made")]
    assert made
    for line in made:  # a freed code object's address is soon another's
        number = int(line["file"][6:-1])
        assert line["function"] in (f"f{number}", "<module>")
        assert line["function"] == "<module>" or line["line"] == number % 50 + 1
    own = {line["function"] for line in record["lines"] if line["file"] == str(program)}
    assert {"deep", "<module>"} <= own


@pytest.mark.parametrize(
    ("opening", "env", "reason"),
    [
        ("import stepwatch.collect.host.layouts as l; l.LAYOUTS.clear()", {}, "this is cpython 3."),
        ("", {"STEPWATCH_STACKS": "0"}, "STEPWATCH_STACKS is 0"),
        (
            "import stepwatch.collect.host.layouts as l\n"
            "l.LAYOUTS.update({v: e._replace(frame_code=16) for v, e in l.LAYOUTS.items()})",
            {},
            "this Python's frames are not as usual",
        ),
    ],
)
def test_where_stacks_cannot_be_read_the_report_says_so(opening, env, reason):
    code = """
import json, time, stepwatch
for _ in (w := stepwatch.watch(range(20), device="cpu", quiet=True)):
    time.sleep(0.002)
print(json.dumps([w.report().to_dict(), str(w.report())]))
"""
    record, text = results_of(opening + code, env=env)
    assert (record["steps"], record["lines"], record["findings"]) == (20, [], [])
    assert reason in " ".join(text.split())


def test_run_says_so_too_where_it_has_found_no_steps(tmp_path):
    printed = execute(*STEPWATCH, "run", script(tmp_path, ""), env={"STEPWATCH_STACKS": "0"}).stderr
    assert "STEPWATCH_STACKS is 0" in " ".join(printed.split())
