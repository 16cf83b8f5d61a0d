"""Pacing, on the simulated device."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated_device import SimulatedDevice, Traits

import stepwatch
from stepwatch.collect.devices.protocol import Timing
from stepwatch.pace.controller import Controller

MS = 1_000_000


class Rig(SimulatedDevice):
    """Keeps what an observer of the queue would see."""

    def __init__(self, step_ns, passes=1, host_ns=0, defers=False, **traits):
        super().__init__(replace(Traits(queue_depth=1 << 20, launch_ns=1000), **traits))
        self.step_ns, self.passes, self.host_ns, self.defers = step_ns, passes, host_ns, defers
        self.ends, self.backlogs, self.sizes, self.submissions, self.recorded = [], [], [], [], []

    def step(self, queue):
        queue.host_work(self.host_ns)
        number = len(self.ends) + len(self.recorded)
        self.recorded.append(self.step_ns(number) if callable(self.step_ns) else self.step_ns)
        if not self.defers:
            self._launch()

    def _launch(self):
        for ns in self.recorded:
            for _ in range(self.passes):
                self.queue.launch("work", ns // self.passes)
            self.ends.append(self.queue.idle_at())
            self.backlogs.append(self.ends[-1] - self.queue.time)
        self.recorded = []

    def commit(self, submission):
        self._launch()
        self.submissions.append(submission.passes)
        super().commit(submission)

    def loop(self, **options):
        return stepwatch.Loop(self.step, self, **options)

    def run(self, steps, **options):
        with self.loop(after_batch=self.sizes.append, **options) as loop:
            self.record = loop.run(steps=steps).to_dict()
        return loop.status()

    def most_steps_queued(self):
        launched = [end - backlog for end, backlog in zip(self.ends, self.backlogs, strict=True)]
        return max(
            sum(end > time for end in self.ends[max(0, i - 100) : i + 1])
            for i, time in enumerate(launched)
        )


class Stream(Rig):
    """Like CUDA's: its timestamps include the time for which it waited for the host."""

    has_checkpoints, counts_passes = True, False

    def open(self, timed=True):
        submission = super().open(timed)
        submission.start, submission.passed_at = self.queue.idle_at(), []
        return submission

    def checkpoint(self, submission):
        submission.passed_at.append(self.queue.idle_at())

    def checkpoints_passed(self, submission):
        return sum(time <= self.queue.time for time in submission.passed_at)

    def commit(self, submission):
        super().commit(submission)
        submission.was_behind = submission.start > self.queue.time

    def timing(self, submission):
        span = submission.fence - submission.start
        return Timing(span, span if submission.was_behind else None)


both_kinds = pytest.mark.parametrize("defers", [False, True], ids=["stream", "encoder"])


@both_kinds
def test_two_ms_steps_start_at_one_and_never_queue_more_than_four(defers):
    rig = Rig(2 * MS, defers=defers)
    status = rig.run(4096)
    assert (len(rig.sizes[0]), status.batch, rig.most_steps_queued()) == (1, 2, 4)
    assert [step for batch in rig.sizes for step in batch] == list(range(4096))
    assert len(rig.ends) == rig.record["steps"] == status.steps == 4096
    assert rig.record["gpu_util_pct"] > 99.9
    assert (rig.record["batches"], rig.record["warnings"]) == (len(rig.sizes), [])
    assert rig.record["delay_max_ms"] == pytest.approx(max(rig.backlogs) / MS, abs=0.05)
    assert status.gpu_us_per_step == pytest.approx(2000)


@both_kinds
def test_with_39_ms_steps_the_budget_is_unreachable(defers):
    rig = Rig(39 * MS, defers=defers)
    status = rig.run(40)
    assert (status.batch, rig.most_steps_queued(), rig.record["mean_batch"]) == (1, 1, 1)
    assert status.budget_unreachable and rig.record["budget_unreachable"]
    words = "budget unreachable: one step takes about 39 ms, and the target is 8 ms"
    assert words in str(status) and rig.record["warnings"] == [words]
    assert rig.record["gpu_util_pct"] > 98


step_times = st.floats(0, 1).map(lambda x: round(5_000 * 1500**x))  # 5 µs to 7.5 ms


@given(step_times, st.floats(0, 0.6), st.booleans())
def test_the_target_holds_and_the_device_stays_busy(step_ns, host_share, defers):
    rig = Rig(step_ns, host_ns=round(min(host_share * step_ns, 0.4 * MS)), defers=defers)
    rig.run(max(40, 60 * MS // step_ns))
    assert max(rig.backlogs) <= 8 * MS
    later = rig.ends[len(rig.ends) // 2 :]
    assert later[-1] - later[0] == (len(later) - 1) * step_ns


@given(step_times, st.integers(0, 500 * MS), st.integers(), st.booleans())
def test_the_size_settles_within_ten_batches(step_ns, first_ns, seed, defers):
    def noisy(number):
        return round(step_ns * random.uniform(0.97, 1.03)) if number else first_ns

    random = Random(seed)
    rig = Rig(noisy, defers=defers)
    rig.run(max(30, 100 * MS // step_ns))
    sizes = [len(batch) for batch in rig.sizes[9:-1]]
    assert max(sizes) - min(sizes) <= max(1, 0.1 * max(sizes))
    assert min(sizes) >= int(0.36 * 8 * MS / step_ns)


@given(st.integers(10_000, 700_000), st.floats(0.3, 0.6), st.booleans(), st.booleans())
def test_three_batches_after_steps_become_ten_times_slower_it_is_on_target(
    step_ns, when, defers, has_clock
):
    steps = 150 * MS // step_ns
    change = round(when * steps)
    rig = Rig(
        lambda n: step_ns * (10 if n >= change else 1), defers=defers, period_is_known=has_clock
    )
    rig.run(steps)
    first_slow = next(i for i, batch in enumerate(rig.sizes) if change in batch)
    assert max(rig.backlogs[rig.sizes[first_slow + 3].start :]) <= 8 * MS


def test_steps_that_become_cheaper_get_large_batches_again():
    rig = Rig(lambda n: MS if n < 100 else MS // 20)
    rig.run(3000)
    first_cheap = next(i for i, batch in enumerate(rig.sizes) if 100 in batch)
    assert len(rig.sizes[first_cheap + 10]) == 72


def test_the_size_comes_from_device_time_and_not_from_the_hosts():
    status = Rig(5_000, host_ns=200_000).run(5000)
    assert status.gpu_us_per_step == pytest.approx(5)
    assert status.batch > 200 and not status.budget_unreachable


def test_a_batch_on_a_stream_goes_on_only_while_the_stream_keeps_up():
    rig = Stream(lambda n: 2_000 if n < 9000 else 40_000, host_ns=15_000)
    rig.run(12_000, max_batch=1000)
    assert max(map(len, rig.sizes)) == 1000
    assert max(rig.backlogs) < 13 * MS  # a whole batch of slow steps would leave 25 ms
    assert max(rig.backlogs[10_000:]) <= 8 * MS
    assert len(rig.sizes[-2]) == pytest.approx(90, abs=10)
    assert rig.record["submission_count"] >= 12_000 / 64


def test_a_slow_host_does_not_make_a_streams_budget_unreachable():
    status = Stream(5_000, host_ns=12 * MS).run(200)
    assert not status.budget_unreachable and status.gpu_us_per_step == pytest.approx(5)


def test_checkpoints_say_how_far_a_lost_stream_came():
    rig = Stream(2_000, host_ns=15_000)

    def commit(submission):
        raise RuntimeError("illegal address")

    rig.commit = commit
    rig.checkpoints_passed = lambda submission: 500 // 64
    with pytest.raises(stepwatch.LostWorkError, match=r"illegal address.* is 448$"):
        rig.loop(batch=1000).run(steps=1000)


def test_one_slow_batch_is_heeded_at_once_and_then_forgotten():
    controller, sizes = Controller(8 * MS), []
    for ns in [100_000] * 10 + [300_000] + [100_000] * 3:
        sizes.append(controller.size())
        controller.observe(sizes[-1], sizes[-1] * ns)
    assert sizes == [1, 8, *[36] * 9, 12, 36, 36]


def test_a_fixed_size_says_what_it_costs_and_a_change_of_mode_loses_nothing():
    rig = Rig(3_400_000)
    with rig.loop(batch=4096, after_batch=rig.sizes.append) as loop:
        record = loop.run(steps=8192).to_dict()
        assert "a batch of 4,096 blocks the queue for about 14 s" in str(loop.status())
        assert (record["batches"], record["submission_count"]) == (2, 128)
        assert set(rig.submissions) == {64} and record["gpu_util_pct"] > 99.9
        assert record["gpu_exec_us_per_step"] == pytest.approx(3400)
        loop.batch, loop.target_ms = None, 100
        loop.run(steps=100)
    assert len(rig.sizes[2]) == 13


def test_small_fixed_batches_keep_to_the_target_until_pacing_is_turned_off():
    rig = Rig(MS // 2)
    with rig.loop(batch=1) as loop:
        loop.run(steps=1000)
        assert 7 * MS < max(rig.backlogs) <= 8 * MS
        loop.target_ms = None
        record = loop.run(steps=1000).to_dict()
    assert record["delay_max_ms"] == pytest.approx(128, abs=1)
    assert (record["target_ms"], record["warnings"][0]) == (None, "pacing is off")


def test_with_no_device_clock_it_paces_from_completion_times_and_says_so():
    rig = Rig(MS // 4, period_is_known=False)
    status = rig.run(4000)
    assert max(rig.backlogs) <= 8 * MS and status.batch >= 12
    assert (status.gpu_us_per_step, status.device_clock) == (None, False)
    assert "paced from completion times" in str(status)
    assert (rig.record["paced_by"], rig.record["gpu_exec_recorded"]) == ("completion times", False)


def test_with_no_kernel_records_gpu_time_comes_from_the_submissions():
    rig = Rig(100_000, host_ns=300_000)
    rig.run(500, kernels="off")
    assert rig.record["gpu_exec_us_per_step"] == pytest.approx(100)
    assert "submission" in rig.record["gpu_method"]


@given(st.integers(1, 2600), st.integers(1, 300), st.integers(0, 150), st.integers(1, 2600))
def test_a_device_that_drops_long_submissions_is_never_tripped_or_is_caught(
    passes, batch, change, later_passes
):
    rig = Rig(MS, passes, most_passes=2000)
    steps = min(200, 6000 // min(passes, later_passes) + 2, 12_000 // max(passes, later_passes) + 2)

    def step(queue):
        rig.passes = passes if len(rig.ends) < change else later_passes
        rig.step(queue)

    with stepwatch.Loop(step, rig, batch=batch, kernels="off") as loop:
        try:
            loop.run(steps=steps)
            assert max(rig.submissions) <= 2000 and loop.status().steps == steps
        except stepwatch.LostWorkError as error:
            assert max(passes, later_passes) > 2000 - 512
            dropped = next(i for i, count in enumerate(rig.submissions) if count > 2000)
            ran = error.last_step
            assert sum(rig.submissions[:dropped]) == (
                min(ran, change) * passes + max(0, ran - change) * later_passes
            )


def test_a_dropped_submission_is_an_error_and_never_a_fast_step():
    rig = Rig(MS, most_passes=2000)

    def step(queue):
        rig.passes = 2500 if len(rig.ends) == 205 else 1
        rig.step(queue)

    loop = stepwatch.Loop(step, rig, batch=10)
    with pytest.raises(stepwatch.LostWorkError) as caught:
        loop.run(steps=1000)
    assert str(caught.value) == (
        "the device dropped a submission of 6 steps and 2,505 passes: "
        "the last step known to have run is 200"
    )
    status, record = loop.status(), loop.report().to_dict()
    assert (status.state, status.steps, record["steps"]) == ("failed", 200, 200)
    assert status.gpu_us_per_step == pytest.approx(1000)
    assert str(caught.value) in record["warnings"]
    with pytest.raises(stepwatch.LostWorkError, match="is 200"):
        loop.play()
    loop.close()


def test_a_lost_device_names_the_last_step_that_ran():
    rig, ran = Rig(MS), []

    def step(queue):
        queue.is_lost = len(rig.ends) >= 50
        ran.append(sum(end <= queue.time for end in rig.ends))
        rig.step(queue)

    with stepwatch.Loop(step, rig, batch=1) as loop, pytest.raises(stepwatch.LostWorkError) as lost:
        loop.run(steps=1000)
    assert lost.value.last_step == ran[-1] > 40
    assert "the device was lost (the simulated device was unplugged)" in str(lost.value)


@pytest.mark.parametrize("method", ["is_done", "has_run"])
def test_a_device_that_cannot_say_what_has_run_is_lost(method):
    rig = Rig(MS)
    setattr(rig, method, lambda submission: 1 / 0)
    with pytest.raises(stepwatch.LostWorkError, match="lost"):
        rig.run(100)


def test_a_time_limit_cuts_a_long_batch_short():
    with Rig(1000, host_ns=10 * MS).loop(batch=5000) as loop:
        assert loop.run(seconds=0.2).to_dict()["steps"] <= 26


def test_the_hook_follows_each_batch_with_one_more_in_flight_and_is_a_phase():
    rig, ahead = Rig(100_000), []

    def drain(steps):
        assert rig.ends[steps[-1]] <= rig.queue.time
        ahead.append(len(rig.ends) - steps.stop)
        rig.queue.host_work(MS)

    with rig.loop(after_batch=drain, phase="ring", max_batch=20, unit="edge") as loop:
        record = loop.run(steps=10_000).to_dict()
    assert max(ahead) == 20 and record["gpu_util_pct"] > 99
    assert record["ring_us_per_edge"] == pytest.approx(50, rel=0.02)
    parts = ("ring", "cpu_encode", "gpu_wait_spin")
    total = sum(record[f"{name}_us_per_edge"] for name in parts)
    assert total == pytest.approx(record["total_us_per_edge"])


def test_seconds_end_a_run_and_each_run_has_its_own_report():
    rig = Rig(MS)
    with rig.loop() as loop:
        first, second = loop.run(seconds=0.5), loop.run(steps=7, seconds=9)
        assert loop.run(steps=0).to_dict()["steps"] == 0
    assert first.to_dict()["steps"] == pytest.approx(505, abs=5)
    assert second.to_dict()["steps"] == 7
    assert "delay to other work: p50" in str(first)


def test_paused_time_and_what_others_launch_in_it_are_left_out():
    rig = Rig(MS)
    with rig.loop() as loop:
        for _ in range(20):
            loop.step_once()
            rig.queue.launch("frame", 50 * MS)
            rig.queue.host_work(1000 * MS)
    record = loop.report().to_dict()
    assert (record["steps"], [row["name"] for row in record["kernels"]]) == (20, ["work"])
    assert record["wall_seconds"] == pytest.approx(0.02, rel=0.05)
    assert record["gpu_exec_us_per_step"] == pytest.approx(1000)
    assert all(b - a > 1000 * MS for a, b in pairwise(rig.ends))
