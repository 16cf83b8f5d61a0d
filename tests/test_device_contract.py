"""What every device must do. It runs against each one that is present."""

import pytest
from helpers import counts

import stepwatch
from stepwatch.demos import life
from stepwatch.devices.simulated import SimulatedDevice


class SimulatedBoard(life.NumpyBoard):
    def step(self, native):
        super().step(native)
        native.launch("life", 50_000)


@pytest.fixture(params=["cpu", "simulated", "opencl", "webgpu", "cuda"])
def device(request):
    device = (
        SimulatedDevice()
        if request.param == "simulated"
        else request.getfixturevalue(request.param)
    )
    yield device
    device.close()


@pytest.fixture
def board(device):
    if device.backend == "simulated":
        return SimulatedBoard(life.new_board(stepwatch.devices.cpu.CpuDevice(), 64).read())
    return life.new_board(device, 64)


def submit(device, board, steps, timed=True):
    submission = device.open(timed)
    for _ in range(steps):
        board.step(submission.native)
    device.commit(submission)
    return submission


def test_committed_work_has_run_after_a_wait(device, board):
    assert life.matches_numpy(device, board, steps=7)


def test_device_time_is_positive_and_within_the_wall_time_or_else_unknown(device, board):
    began = device.host_clock()
    submission = submit(device, board, 8)
    device.wait(submission)
    wall_ns = device.host_clock() - began
    assert device.is_done(submission) and device.has_run(submission)
    timing = device.timing(submission)
    if device.clock:
        assert 0 < (timing.busy_ns or timing.held_ns) <= timing.held_ns <= wall_ns
    else:
        assert timing is None


def test_submissions_in_flight_together_keep_their_order_and_their_own_times(device, board):
    expected = board.read()
    submissions = [submit(device, board, steps) for steps in (1, 2, 3)]
    device.wait()
    for _ in range(6):
        expected = life.next_generation(expected)
    assert (board.read() == expected).all()
    assert all(device.is_done(each) and device.has_run(each) for each in submissions)
    assert all(bool(device.timing(each)) == bool(device.clock) for each in submissions)


def test_an_empty_submission_is_confirmed_and_an_untimed_one_runs(device, board):
    empty, before = submit(device, board, 0), board.read()
    device.wait(empty)
    assert device.has_run(empty)
    device.wait(submit(device, board, 1, timed=False))
    assert (board.read() == life.next_generation(before)).all()


def test_a_watch_counts_every_dispatch_and_its_phases_add_up(device, board):
    with stepwatch.watch(device=device, kernels="exact") as w:
        for _ in range(5):
            with w.batch(steps=4) as native:
                for _ in range(4):
                    board.step(native)
            with w.phase("drain"):
                w.wait()
    record = w.report().to_dict()
    assert (record["steps"], record["batches"], record["mean_batch"]) == (20, 5, 4)
    assert (record["backend"], record["device"]) == (device.backend, device.name)
    parts = sum(record[f"{name}_us_per_step"] for name in ("cpu_encode", "gpu_wait_spin", "drain"))
    assert parts == pytest.approx(record["total_us_per_step"])
    assert record["gpu_exec_recorded"] == bool(device.clock)
    assert counts(record) == ({"life": 20} if device.clock else {})
    assert (
        (record["gpu_exec_us_per_step"] > 0) == (record["gpu_util_pct"] > 0) == bool(device.clock)
    )


def test_an_exception_in_a_batch_reaches_the_caller_and_the_device_still_works(device, board):
    with pytest.raises(KeyError), stepwatch.watch(device=device) as w, w.batch(steps=4):
        raise KeyError
    assert w.report().to_dict()["steps"] == 0
    assert life.matches_numpy(device, board)
