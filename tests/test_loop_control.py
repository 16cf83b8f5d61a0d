"""Controlling a `Loop`: from any thread, from asyncio, by Ctrl-C, and when things raise."""

import asyncio
import contextvars
import gc
import json
import os
import pty
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import python, results_of
from hypothesis import given
from hypothesis import strategies as st
from simulated_device import SimulatedDevice

import stepwatch


class Steps:
    def __init__(self, fails_at=None, error=KeyError, **options):
        self.calls, self.threads, self.hooked = 0, set(), []
        self.fails_at, self.error, self.device = fails_at, error, SimulatedDevice()
        self.loop = stepwatch.Loop(
            self.step, self.device, after_batch=self.hooked.extend, **options
        )

    def step(self, queue):
        if self.calls == self.fails_at:
            self.fails_at = None
            raise self.error("from the step")
        self.threads.add(threading.get_ident())
        queue.launch("work", 300_000)
        self.calls += 1
        time.sleep(0)

    def assert_each_ran_once(self):
        assert self.hooked == list(range(self.calls))
        assert self.loop.status().steps == self.calls
        assert self.device.queue.idle_at() == self.device.queue.time
        assert len(self.threads) <= 1


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


orders = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["play", "wait", "status", "report"])),
        st.tuples(st.sampled_from(["pause", "step_once", "stop"]), st.booleans()),
        st.tuples(st.just("run"), st.integers(0, 150)),
        st.tuples(st.just("__setattr__"), st.just("batch"), st.none() | st.integers(1, 150)),
        st.tuples(st.just("__setattr__"), st.just("target_ms"), st.none() | st.floats(0.01, 50)),
    ),
    max_size=10,
)


@given(orders)
def test_each_step_runs_exactly_once_under_any_order_of_controls(orders):
    steps, is_still = Steps(), True
    with steps.loop as loop:
        for name, *arguments in orders:
            before, result = steps.calls, getattr(loop, name)(*arguments)
            if name == "run":
                assert result.to_dict()["steps"] == arguments[0]
            if name in ("run", "pause", "stop", "step_once") and arguments[0] is not False:
                loop.wait()
                added = arguments[0] if name in ("run", "step_once") else 0
                assert steps.calls == before + added or not is_still
                steps.assert_each_ran_once()
                is_still = True
            elif name in ("play", "step_once"):
                is_still = False
    steps.assert_each_ran_once()


@given(st.lists(orders, min_size=2, max_size=3), st.integers(0, 3))
def test_controls_from_several_threads_at_once_lose_no_step(scripts, closes_after_ms):
    steps = Steps()

    def follow(script):
        for name, *arguments in script:
            try:
                getattr(steps.loop, name)(*arguments)
            except stepwatch.StepwatchError as error:
                assert "already in a run" in str(error) or "is closed" in str(error)

    with ThreadPoolExecutor(3) as pool:
        following = [pool.submit(follow, script) for script in scripts]
        time.sleep(3 * closes_after_ms / 1e3)
        steps.loop.close()
        steps.assert_each_ran_once()
    assert [each.result() for each in following] == [None] * len(scripts)
    assert steps.loop.status().state == "closed"


def test_pause_holds_a_run_up_and_stop_ends_it():
    steps = Steps()
    with ThreadPoolExecutor(1) as pool, steps.loop as loop:
        running = pool.submit(loop.run)
        until(lambda: steps.calls > 100)
        loop.pause()
        paused_at = steps.calls
        loop.step_once()
        assert (steps.calls, running.done()) == (paused_at + 1, False)
        loop.play()
        until(lambda: steps.calls > paused_at + 100)
        assert loop.status().steps_per_second > 0
        loop.stop()
        assert running.result(30).to_dict()["steps"] == steps.calls


@pytest.mark.parametrize("order", ["stop", "close"])
def test_the_hook_can_end_its_own_loop(order):
    def hook(steps):
        if 500 in steps:
            getattr(loop, order)()

    loop = stepwatch.Loop(lambda q: q.launch("k", 10**6), SimulatedDevice(), after_batch=hook)
    assert 500 < loop.run(steps=10**6).to_dict()["steps"] < 510


@pytest.mark.parametrize("device", [SimulatedDevice(), "cpu"])
def test_a_step_that_stops_its_loop_is_the_last(device):
    calls = []

    def step(_):
        calls.append(1)
        if len(calls) == 1000:
            loop.stop()

    with stepwatch.Loop(step, device) as loop:
        assert loop.run().to_dict()["steps"] == len(calls) == 1000


def test_controls_work_in_a_signal_handler_that_interrupts_other_controls():
    assert results_of("""
        import signal, stepwatch
        loop, handled = stepwatch.Loop(lambda _: None, "cpu"), []
        def handler(*_):
            handled.append(loop.pause())
            signal.setitimer(signal.ITIMER_REAL, 0.0003 * (len(handled) < 1000))
        signal.signal(signal.SIGALRM, handler)
        handler()
        while len(handled) < 1000:
            loop.step_once(), loop.status()
        loop.close()
        print("true")
    """)


@pytest.mark.parametrize("error", [KeyError, SystemExit, StopIteration])
@pytest.mark.parametrize("fails_at", [0, 77])
def test_an_exception_in_a_step_reaches_the_caller_and_the_loop_can_go_on(fails_at, error):
    steps = Steps(fails_at, error)
    with steps.loop as loop:
        with pytest.raises(error, match="from the step"):
            loop.run(steps=1000)
        assert steps.calls == loop.report().to_dict()["steps"] == fails_at
        steps.assert_each_ran_once()
        loop.run(steps=10)
    assert steps.calls == fails_at + 10
    steps.assert_each_ran_once()


@pytest.mark.parametrize("order", ["wait", "pause", "play", "step_once", "close", "run"])
def test_an_exception_while_playing_is_raised_once_by_the_next_control(order):
    steps = Steps(fails_at=30)
    steps.loop.play()
    until(lambda: steps.loop.status().error)
    assert "KeyError: 'from the step'" in str(steps.loop.status())
    with pytest.raises(KeyError):
        getattr(steps.loop, order)()
    steps.loop.close()
    assert steps.calls == 30


def test_an_exception_that_nobody_collects_is_printed_at_exit():
    result = python("""
        import time, stepwatch
        loop = stepwatch.Loop(lambda _: 1 / 0, "cpu")
        loop.play()
        while not loop.status().error:
            time.sleep(0.01)
    """)
    assert "ZeroDivisionError" in result.stderr


def test_an_exception_in_the_hook_reaches_the_caller():
    loop = stepwatch.Loop(lambda _: None, SimulatedDevice(), after_batch=lambda steps: 1 / 0)
    with loop, pytest.raises(ZeroDivisionError):
        loop.run(steps=100)


def test_it_can_be_awaited_and_cancelled_while_other_tasks_run():
    steps = Steps()

    async def main():
        async with steps.loop as loop:
            assert (await loop.run_async(steps=50)).to_dict()["steps"] == 50
            running = asyncio.create_task(loop.run_async())
            while steps.calls < 200:
                await asyncio.sleep(0.001)
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            steps.assert_each_ran_once()
            before = steps.calls
            loop.step_once(wait=False)
            await loop
            assert loop.status().steps == before + 1

    asyncio.run(main())
    assert steps.loop.status().state == "closed"


def test_the_step_sees_its_callers_context_variables():
    setting, seen = contextvars.ContextVar("setting"), []
    with stepwatch.Loop(lambda _: seen.append(setting.get()), "cpu") as loop:
        for value in "ab":
            setting.set(value)
            loop.run(steps=1)
    assert seen == ["a", "b"]


def test_a_forgotten_loop_ends_its_thread():
    threads = []
    stepwatch.Loop(lambda _: threads.append(threading.current_thread()), "cpu").run(steps=1)
    gc.collect()
    until(lambda: not threads[0].is_alive())


@pytest.mark.parametrize(("limit", "outcome"), [("seconds=100", "raised"), ("", "returned")])
def test_ctrl_c_stops_cleanly(tmp_path, limit, outcome):
    seen = results_of(f"""
        import json, os, signal, time, stepwatch
        calls, hooked = [], []
        def step(_):
            calls.append(time.sleep(0.001))
            if len(calls) == 50:
                os.kill(os.getpid(), signal.SIGINT)
        loop = stepwatch.Loop(step, after_batch=hooked.extend, perf_json="{tmp_path}/perf.json")
        try:
            outcome = loop.run({limit}) and "returned"
        except KeyboardInterrupt:
            outcome = "raised"
        print(json.dumps([outcome, loop.status().state, len(calls), len(hooked)]))
    """)
    stored = json.loads((tmp_path / "perf.json").read_text())["steps"]
    assert seen == [outcome, "paused", stored, stored]


def test_run_shows_a_progress_bar_on_a_terminal():
    ours, theirs = pty.openpty()
    code = "import stepwatch, time; stepwatch.Loop(lambda _: time.sleep(0.005)).run(steps=100)"
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "/100" in shown and "steps/s" in shown and shown.endswith("\r\x1b[K")


def test_a_graph_on_another_device_says_so_and_carries_on(capsys):
    steps = Steps(graph=True)
    record = steps.loop.run(steps=5).to_dict()
    assert record["warnings"] == ["running without a graph: simulated has none"]
    assert capsys.readouterr().err == f"warning: {record['warnings'][0]}\n"
    assert (record["graph"], steps.calls) == (False, 5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"step": 3}, "step must be a function"),
        ({"step": asyncio.sleep}, "cannot be async"),
        ({"step": lambda _: (yield)}, "cannot be a generator"),
        ({"target_ms": 0}, "target_ms must be a number above 0"),
        ({"target_ms": float("nan")}, "target_ms"),
        ({"target_ms": "8"}, "target_ms"),
        ({"batch": 2.5}, "batch must be a whole number"),
        ({"batch": 0}, "batch"),
        ({"max_batch": -1}, "max_batch"),
        ({"period": 65, "graph": True}, "64 at most"),
        ({"graph": "yes"}, "graph must be"),
        ({"phase": "total"}, "cannot be called"),
        ({"device": "tpu"}, "unknown device"),
    ],
)
def test_a_bad_argument_names_its_cause(options, cause):
    with pytest.raises(stepwatch.StepwatchError, match=cause):
        stepwatch.Loop(**{"step": print, "device": "cpu", **options})


def test_a_closed_loop_refuses_to_step_and_bad_limits_are_refused():
    with Steps().loop as loop:
        for limits in ({"steps": -1}, {"steps": 1.5}, {"seconds": -1}):
            with pytest.raises(stepwatch.StepwatchError, match="must be"):
                loop.run(**limits)
    with pytest.raises(stepwatch.StepwatchError, match="closed"):
        loop.play()


def test_a_run_that_is_cancelled_twice_makes_way_for_the_next():
    async def main():
        async with stepwatch.Loop(lambda _: time.sleep(0.002), "cpu", quiet=True) as loop:
            for _ in range(10):
                running = asyncio.create_task(loop.run_async(seconds=10))
                await asyncio.sleep(0.01)
                for _ in range(2):
                    running.cancel()
                    await asyncio.sleep(0)
                await asyncio.gather(running, return_exceptions=True)
                assert (await loop.run_async(steps=1)).to_dict()["steps"] == 1

    asyncio.run(main())
