"""The checks. Each runs Life on a device, and raises if the device does not keep its word."""

from __future__ import annotations

from collections.abc import Callable
from math import isclose

import numpy as np

from stepwatch.collect.devices.protocol import Device, Submission
from stepwatch.collect.watch import watch
from stepwatch.demos import life
from stepwatch.demos.life import Board, Cells
from stepwatch.pace.loop import Loop

Check = Callable[[Device, Board], None]
_LEAST_SHARE_OF_A_WAIT, _TRIES = 0.2, 8
_WAKE_UP_NS = 300_000


class BrokenContractError(Exception):
    """The message says what was seen."""


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BrokenContractError(otherwise)


def _require_generations(board: Board, before: Cells, steps: int) -> None:
    for _ in range(steps):
        before = life.next_generation(before)
    _require(np.array_equal(board.read(), before), f"the board is not {steps} steps further on")


def _submit(device: Device, board: Board, steps: int, timed: bool = True) -> Submission:
    submission = device.open(timed)
    for _ in range(steps):
        board.step(submission.native)
    device.commit(submission)
    return submission


def _require_confirmed(device: Device, submission: Submission) -> None:
    _require(device.is_done(submission), "a submission is not done after a wait")
    _require(device.has_run(submission), "a submission is done, but not known to have run")


def committed_work_has_run_after_a_wait(device: Device, board: Board) -> None:
    _require(life.matches_numpy(device, board, steps=7), "the board does not match NumPy's")


def device_time_agrees_with_the_host_clock(device: Device, board: Board) -> None:
    """A busy host can only make a wait longer, so one try that agrees is enough."""
    for _ in range(_TRIES):
        began = device.host_clock()
        submission = _submit(device, board, 32)
        committed = device.host_clock()
        device.wait(submission)
        wall_ns, wait_ns = (device.host_clock() - since for since in (began, committed))
        _require_confirmed(device, submission)
        timing = device.timing(submission)
        _require(bool(timing) == bool(device.clock), f"the clock {device.clock} gave {timing}")
        if timing is None:
            return
        is_possible = 0 < (timing.busy_ns or timing.held_ns) <= timing.held_ns <= wall_ns
        _require(is_possible, f"{timing} is impossible within {wall_ns:,} ns")
        if (timing.busy_ns or timing.held_ns) >= _LEAST_SHARE_OF_A_WAIT * (wait_ns - _WAKE_UP_NS):
            return
    raise BrokenContractError(f"{timing} is too short for a wait of {wait_ns:,} ns")


def submissions_keep_their_order_and_their_own_times(device: Device, board: Board) -> None:
    before = board.read()
    submissions = [_submit(device, board, steps) for steps in (1, 2, 3)]
    device.wait()
    _require_generations(board, before, 6)
    for each in submissions:
        _require_confirmed(device, each)
        _require(bool(device.timing(each)) == bool(device.clock), "one of three has no time")


def an_empty_submission_is_confirmed_and_an_untimed_one_runs(device: Device, board: Board) -> None:
    empty, before = _submit(device, board, 0), board.read()
    device.wait(empty)
    _require_confirmed(device, empty)
    device.wait(_submit(device, board, 1, timed=False))
    _require_generations(board, before, 1)


def a_watch_counts_its_batches_and_its_phases_add_up(device: Device, board: Board) -> None:
    with watch(device=device, kernels="exact", quiet=True) as w:
        for _ in range(5):
            with w.batch(steps=4) as native:
                for _ in range(4):
                    board.step(native)
            with w.phase("drain"):
                w.wait()
    record = w.report().to_dict()
    seen = [record[key] for key in ("steps", "batches", "backend", "device")]
    _require(seen == [20, 5, device.backend, device.name], f"the record has {seen}")
    parts = sum(record[f"{name}_us_per_step"] for name in ("cpu_encode", "gpu_wait_spin", "drain"))
    _require(isclose(parts, record["total_us_per_step"]), "the phases do not add up")
    counts = [row["count"] for row in record["kernels"]]
    _require(counts in ([], [5], [20]), f"20 launches in 5 batches were counted as {counts}")
    for words in record["warnings"]:
        _require("stopped" not in words and "no valid timestamps" not in words, words)


def an_exception_in_a_batch_leaves_the_device_working(device: Device, board: Board) -> None:
    w = watch(device=device, quiet=True)
    try:
        with w, w.batch(steps=4):
            raise LookupError
    except LookupError:
        _require(w.report().to_dict()["steps"] == 0, "the steps of a failed batch were counted")
    committed_work_has_run_after_a_wait(device, board)


def a_paced_loop_runs_each_step_once(device: Device, board: Board) -> None:
    before = board.read()
    with Loop(board.step, device, quiet=True) as loop:
        steps = loop.run(steps=70).to_dict()["steps"]
    _require(steps == 70, f"70 steps were counted as {steps}")
    _require_generations(board, before, 70)


CHECKS: tuple[Check, ...] = (
    committed_work_has_run_after_a_wait,
    device_time_agrees_with_the_host_clock,
    submissions_keep_their_order_and_their_own_times,
    an_empty_submission_is_confirmed_and_an_untimed_one_runs,
    a_watch_counts_its_batches_and_its_phases_add_up,
    an_exception_in_a_batch_leaves_the_device_working,
    a_paced_loop_runs_each_step_once,
)
