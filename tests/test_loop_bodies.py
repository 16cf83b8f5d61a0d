"""Where no framework counts steps, the source tells a step from a loop inside it."""

import pytest
from helpers import record_of_run, script

OPENING = """
from fake import *
start()
sweep, check = kernels(sweep=20_000), kernels(check=20_000)
SWEEPS = 60
verbose = True
def log(step):
    if step % 60:
        return
    launch(check)
"""
LOOPS = {
    "a kernel after each run of sweeps": (
        """
for step in range(80):
    for _ in [None] * 60:
        launch(sweep)
    if verbose:
        launch(check)
    finish()""",
        80,
    ),
    "only a constant number of sweeps": (
        """
for step in range(80):
    for _ in range(SWEEPS):
        launch(sweep)
    finish()""",
        80,
    ),
    "a check now and then": (
        """
for step in range(4800):
    launch(sweep)
    if step % 60 == 0: launch(check), finish()""",
        4800,
    ),
    "a check that mostly returns at once": (
        """
for step in range(4800):
    launch(sweep), finish()
    log(step)""",
        4800,
    ),
    "a few epochs": (
        """
for epoch in range(8):
    for _ in range(600):
        launch(sweep)
    launch(check), finish()""",
        4800,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_step_is_the_one_that_its_author_would_count(name, fake_cuda, tmp_path):
    code, steps = LOOPS[name]
    program = script(tmp_path, OPENING + code + "\nfinish()")
    assert record_of_run(tmp_path, program, env=fake_cuda)["steps"] == steps
