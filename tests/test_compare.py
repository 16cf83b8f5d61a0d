"""`stepwatch compare`."""

import json
import math
import shlex
import time

import numpy as np
import pytest
from helpers import simulate, status_of
from traced_programs import Program, read_back

import stepwatch
from stepwatch.gate.noise.paired import is_a_look, ratio_interval


def record(path, solve_ns):
    def step(queue, w, _):
        queue.launch("steady", 300_000)
        queue.launch("solve", solve_ns)
        w.wait()

    path.write_text(json.dumps(simulate(step, 50, quiet=True)))
    return path


@pytest.mark.parametrize(
    ("solve_ns", "verdict"), [(500_000, "slower"), (300_000, "faster"), (402_000, "inconclusive")]
)
def test_two_records_show_what_changed(tmp_path, capsys, solve_ns, verdict):
    files = record(tmp_path / "a.json", 400_000), record(tmp_path / "b.json", solve_ns)
    assert status_of("compare", *files, "--json") == (verdict == "slower")
    found = json.loads(capsys.readouterr().out)
    kernels = [each for each in found["changes"] if each["kind"] == "kernel"]
    assert found["verdict"] == verdict
    assert [each["name"] for each in kernels] == ["solve", "steady"]
    assert kernels[0]["change_us"] == solve_ns / 1e3 - 400
    assert [each["beyond_noise"] for each in kernels] == [verdict != "inconclusive", False]


def test_two_traces_of_different_lengths_are_compared_by_the_step(tmp_path):
    base = Program().run(read_back, 8).save(tmp_path / "a.json")
    found = stepwatch.compare(
        base, Program({"solve": 2}).run(read_back, 20).save(tmp_path / "b.json")
    )
    assert (found.verdict, found.ratio) == ("slower", pytest.approx(253 / 153))
    assert "kernel solve" in str(found)
    mixed = stepwatch.compare(base, record(tmp_path / "c.json", 400_000))
    assert mixed.verdict == "inconclusive"


def test_looking_again_and_again_is_wrong_at_most_once_in_twenty():
    def is_fooled(logs):
        looks = [(n, False) for n in range(len(logs)) if is_a_look(n)] + [(len(logs), True)]
        return any(
            not low <= 1 <= high
            for _, low, high in (ratio_interval(logs[:n], last) for n, last in looks)
        )

    dice = np.random.default_rng(0)
    assert np.mean([is_fooled(0.05 * dice.standard_t(3, 120)) for _ in range(500)]) <= 0.05


def test_commands_take_turns_until_the_answer_is_clear(tmp_path):
    log = shlex.quote(str(tmp_path / "log"))
    found = stepwatch.compare(f"printf a >>{log}; sleep 0.15", f"printf b >>{log}", run=True)
    order = (tmp_path / "log").read_text()
    assert (found.verdict, len(order)) == ("faster", 2 + 2 * found.to_dict()["pairs"])
    assert all(order[at] != order[at + 1] for at in range(0, len(order), 2))


def test_commands_that_write_records_are_compared_by_their_steps(tmp_path):
    files = record(tmp_path / "a.json", 400_000), record(tmp_path / "b.json", 500_000)
    base, new = (f"cp {shlex.quote(str(each))} {{perf}}" for each in files)
    found = stepwatch.compare(base, new, run=True)
    assert math.isclose(found.ratio, stepwatch.compare(*files).ratio)
    assert "kernel solve" in str(found)
    assert stepwatch.compare(base, base, run=True).verdict == "same"


def test_the_time_limit_ends_a_command_and_its_children(tmp_path):
    late = f"(sleep 0.6; touch {shlex.quote(str(tmp_path / 'late'))}) & sleep 100"
    found = stepwatch.compare("true", late, run=True, seconds=0.2)
    time.sleep(0.7)
    assert (found.verdict, found.ratio, list(tmp_path.iterdir())) == ("inconclusive", None, [])


def test_a_failing_command_is_bad_input(capsys):
    assert status_of("compare", "--run", "true", "echo no such model; exit 3") == 2
    assert "status 3: no such model" in capsys.readouterr().err
