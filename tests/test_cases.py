"""Failures that similar tools have shown, on the simulated device. The CUDA ones are also in
test_cuda_sampler.py and gpu/. Case 11 is about holding a stream, which stepwatch never does."""

import pytest
from helpers import counts, mean_us, python, simulate
from simulated_device import SimulatedDevice, Traits

import stepwatch

US, MS = 1_000, 1_000_000


def test_the_wait_in_a_blocking_copy_is_not_blamed_on_loading():
    def step(queue, w, i):
        with w.phase("load"):
            queue.host_work(1 * MS)
            queue.blocking_copy(10 * US)
        queue.launch("train", 9 * MS)

    record = simulate(step, 200)
    assert record["bound"] == "gpu"
    assert record["gpu_exec_us_per_step"] == pytest.approx(9010)
    assert record["load_us_per_step"] == pytest.approx(1004)
    assert record["gpu_wait_spin_us_per_step"] == pytest.approx(8000, rel=0.01)


def test_a_short_kernel_after_a_pause_is_host_bound():
    def step(queue, w, i):
        queue.host_work(200 * US)
        queue.launch("short", 5 * US)

    record = simulate(step, 2000)
    assert (record["bound"], record["gpu_exec_us_per_step"]) == ("host", pytest.approx(5))
    assert record["gpu_util_pct"] == pytest.approx(100 * 5 / 204, rel=0.01)


def test_events_alone_claim_no_gpu_time_for_it():
    def step(queue, w, i):
        queue.host_work(200 * US)
        queue.launch("short", 5 * US)

    record = simulate(step, 2000, Traits(has_records=False))
    assert (record["gpu_exec_recorded"], record["gpu_util_pct"]) == (False, 0)
    assert record["bound"] == "unknown"
    assert "at least 0%" in record["warnings"][0]


def test_float32_milliseconds_are_still_right_after_an_hour():
    def step(queue, w, i):
        if not i:
            queue.host_work(3600_000 * MS)
        queue.launch("step", 20 * US)

    record = simulate(step, 20_000, Traits(has_records=False))
    assert record["warmup_us"] > 3600e6
    assert record["gpu_exec_us_per_step"] == pytest.approx(20, abs=1)


@pytest.mark.parametrize("steps", [100, 5000])
def test_warm_up_is_shown_apart(steps):
    def step(queue, w, i):
        queue.launch("step", 11_196 * US if i < 14 else 8_796 * US)
        queue.finish()

    record = simulate(step, steps)
    assert (record["steps"], record["warmup_steps"]) == (steps, 14)
    assert record["warmup_us"] == pytest.approx(14 * 11_200)
    assert record["total_us_per_step"] == pytest.approx(8800)
    assert record["gpu_exec_us_per_step"] == pytest.approx(8796, rel=0.002)
    assert record["step_p99_us"] == pytest.approx(8800, rel=0.003)


def test_recording_stays_within_the_budget_and_ends_with_the_watch():
    device = SimulatedDevice(Traits(launch_ns=100 * US, recording_ns=30 * US))
    for _ in (w := stepwatch.watch(range(100_000), device=device)):
        device.queue.launch("tiny", 1 * US)
    record = w.report().to_dict()
    slowdown = record["wall_seconds"] / 10 - 1
    assert 0 < slowdown < 0.01
    assert record["overhead_pct"] == pytest.approx(100 * slowdown, rel=0.1)
    assert counts(record) == {"tiny": 100_000}
    assert "sampled" in record["gpu_method"]
    before = device.host_clock()
    device.queue.launch("tiny", 1 * US)
    assert device.host_clock() - before == 100 * US


@pytest.mark.parametrize(
    ("traits", "invalid", "dropped"),
    [(Traits(zero_every=10), 100, 0), (Traits(drop_every=10), 0, 100)],
)
def test_lost_records_are_counted_and_left_out_of_averages(traits, invalid, dropped, capsys):
    record = simulate(lambda queue, w, i: queue.launch("step", 50 * US), 1000, traits)
    assert (record["invalid_records"], record["dropped_records"]) == (invalid, dropped)
    assert record["kernels_incomplete"]
    assert mean_us(record["kernels"][0]) == pytest.approx(50)
    assert record["gpu_exec_us_per_step"] == pytest.approx(50)
    assert "incomplete" in capsys.readouterr().err


def test_ten_million_steps_and_then_an_exception():
    result = python(
        """
        import resource, stepwatch

        def peak_kib():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        for step in stepwatch.watch(range(20_000_000)):
            if step == 100_000:
                early = peak_kib()
            if step == 10_000_000:
                raise KeyError(peak_kib() - early)
        """,
        status=1,
    )
    assert "10,000,000 steps" in result.stderr
    kind, _, grown_kib = result.stderr.splitlines()[-1].partition(": ")
    assert kind == "KeyError"
    assert int(grown_kib) < 2048


def test_ticks_are_multiplied_by_the_period():
    def step(queue, w, i):
        queue.launch("pass", 1 * MS, timestamps=(1 + 20_000 * i, 12_001 + 20_000 * i))

    assert simulate(step, 10, Traits(tick_ns=83.333))["gpu_exec_us_per_step"] == pytest.approx(
        1000, abs=0.01
    )
    unknown = simulate(step, 10, Traits(tick_ns=83.333, period_is_known=False))
    assert not unknown["gpu_exec_recorded"]
    assert (unknown["gpu_exec_us_per_step"], unknown["kernels"][0]["total_ns"]) == (0, 0)


def test_zero_and_reversed_timestamps_are_invalid():
    pairs = [(100, 200), (0, 0), (300, 250), (0, 900)]
    record = simulate(lambda queue, w, i: queue.launch("pass", 100, timestamps=pairs[i]), 4)
    assert record["invalid_records"] == 3
    assert mean_us(record["kernels"][0]) == pytest.approx(0.1)


@pytest.mark.parametrize("has_records", [True, False])
def test_a_queue_that_stays_full_is_gpu_bound(has_records):
    record = simulate(
        lambda queue, w, i: queue.launch("big", 1700 * US), 3000, Traits(has_records=has_records)
    )
    assert record["bound"] == "gpu"
    assert record["gpu_util_pct"] >= 97
    assert record["total_us_per_step"] == pytest.approx(1700, rel=0.001)
