import json
import os
import subprocess
import sys
import textwrap

import pytest
from simulated_device import SimulatedDevice

import stepwatch
from stepwatch.cli.app import main

STEPWATCH = (sys.executable, "-m", "stepwatch")


def execute(*command, env=None, status=0, **options):
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=110,
        check=False,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def status_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


def python(code, **options):
    return execute(sys.executable, "-c", textwrap.dedent(code), **options)


def results_of(code, **options):
    """What a script prints as JSON on its last line."""
    return json.loads(python(code, **options).stdout.splitlines()[-1])


def script(folder, code):
    path = folder / "program.py"
    path.write_text(textwrap.dedent(code))
    return path


def record_of_run(folder, *arguments, **options):
    path = folder / "perf.json"
    result = execute(*STEPWATCH, "run", "--perf-json", path, *arguments, **options)
    assert path.exists(), result.stderr
    return json.loads(path.read_text())


def counts(record):
    return {row["name"]: row["count"] for row in record["kernels"]}


def mean_us(row):
    return row["total_ns"] / row["count"] / 1e3


def simulate(step, steps, traits=None, **options):
    """The perf record of a loop on the simulated device."""
    device = SimulatedDevice(traits)
    with stepwatch.watch(device=device, **options) as w:
        for i in range(steps):
            step(device.queue, w, i)
            w.step()
    return w.report().to_dict()
