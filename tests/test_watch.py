import gc
import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
import weakref
from unittest.mock import MagicMock

import pytest
from helpers import counts, mean_us, python, results_of, simulate
from hypothesis import given
from hypothesis import strategies as st
from simulated_device import SimulatedDevice, Traits

import stepwatch
from stepwatch.collect.devices.clock import DeviceClock

US, MS = 1_000, 1_000_000
DESIGNED_KEYS = {
    *("format", "backend", "device", "steps", "wall_seconds", "total_us_per_step"),
    *("gpu_exec_us_per_step", "gpu_util_pct", "gpu_exec_recorded", "cpu_encode_us_per_step"),
    *("gpu_wait_spin_us_per_step", "batches", "mean_batch", "gpu_method", "overhead_pct"),
    *("bound", "kernels", "warnings"),
}


def test_the_whole_report(capsys):
    def step(queue, w, i):
        queue.launch("_Z6advectPfi", 30 * US)
        queue.launch("project", 6 * US)
        queue.blocking_copy(2 * US)
        with w.phase("drain"):
            queue.host_work(58 * US)

    simulate(step, 1000, unit="edge")
    assert capsys.readouterr() == (
        "",
        """\
Bound by synchronisation: the host waits for 30% of the time while the GPU is busy 38% \
of the time, so wait and read results back less often.
1,000 edges in 100.0 ms on simulated device (simulated): 100.0 µs per edge

  host                     µs/edge       share
  host work                   12.0       12.0%
  GPU wait                    30.0       30.0%
  drain                       58.0       58.0%
  total                      100.0      100.0%

  GPU execution               38.0  38.0% busy
  idle: the host was late     32.0       32.0%
  idle: after a sync          30.0       30.0%

Critical path, in a window of 997 edges: host 58%, kernels 36%, sync 4%, transfers 2%.
Slowest on it: advect(float*, int) 30%, project 6%, [copy host to device] 2%.

  kernel                 dispatches  GPU time     each  share
  advect                      1,000   30.0 ms  30.0 µs  78.9%
  project                     1,000   6.00 ms  6.00 µs  15.8%
  [copy host to device]       1,000   2.00 ms  2.00 µs   5.3%

edge time: p50 100.0 µs, p90 100.0 µs, p99 100.0 µs, slowest 100.0 µs (edge 1)
warm-up: none seen
method: simulated timestamps, every launch
overhead of measuring: 0.00%
""",
    )


def test_the_record_is_flat_and_without_a_clock_claims_no_gpu_time(tmp_path):
    path = tmp_path / "new folder" / "perf.json"
    assert list(stepwatch.watch("abc", perf_json=path)) == ["a", "b", "c"]
    record = json.loads(path.read_text())
    assert set(record) >= DESIGNED_KEYS | {"fetch_us_per_step"}
    nested = {key for key, value in record.items() if isinstance(value, list | dict)}
    assert nested - {"memory"} == {
        *("findings", "lines", "operators", "modules", "apart", "slow_steps", "kernels", "warnings")
    }
    assert (record["format"], record["steps"], record["backend"], record["bound"]) == (
        1,
        3,
        "cpu",
        "host",
    )
    assert (
        record["gpu_exec_us_per_step"],
        record["gpu_util_pct"],
        record["gpu_exec_recorded"],
    ) == (0, 0, False)


def test_the_unit_replaces_step_in_every_key():
    plain, renamed = (simulate(lambda *_: None, 1, unit=unit) for unit in ("step", "edge"))
    assert list(renamed) == [key.replace("step", "edge") for key in plain]


def test_the_iterable_is_timed_as_fetch_but_not_its_waits():
    device = SimulatedDevice()

    def loader():
        for _ in range(50):
            device.queue.host_work(3 * MS)
            device.queue.finish()
            yield

    for _ in (w := stepwatch.watch(loader(), device=device)):
        device.queue.launch("train", 5 * MS)
    assert w.report().to_dict()["fetch_us_per_step"] == pytest.approx(3000)


@given(
    st.lists(
        st.sampled_from(["a", "b", "end", "work", "launch", "wait", "step", "batch"]), max_size=200
    )
)
def test_any_use_of_phases_adds_up_and_counts_every_step(actions):
    device, open_phases = SimulatedDevice(), []
    with stepwatch.watch(device=device, quiet=True, kernels="exact") as w:
        for action in actions:
            if action in ("a", "b"):
                open_phases.append(w.phase(action))
                open_phases[-1].__enter__()
            elif action == "end" and open_phases:
                open_phases.pop().__exit__()
            elif action == "work":
                device.queue.host_work(70 * US)
            elif action == "launch":
                device.queue.launch("k", 90 * US)
            elif action == "wait":
                w.wait()
            elif action != "end":
                w.step(1 if action == "step" else 64)
    record = w.report().to_dict()
    parts = [
        v
        for k, v in record.items()
        if k.endswith("_us_per_step") and not k.startswith(("total", "gpu_exec"))
    ]
    assert sum(parts) == pytest.approx(record["total_us_per_step"])
    assert min(parts) >= 0
    assert record["steps"] == actions.count("step") + 64 * actions.count("batch")
    assert record["batches"] == actions.count("step") + actions.count("batch")
    assert counts(record).get("k", 0) == actions.count("launch")


def test_a_nested_phase_is_taken_out_of_the_outer_one():
    def step(queue, w, i):
        with w.phase("outer"):
            queue.host_work(1 * MS)
            with w.phase("inner"):
                queue.host_work(2 * MS)

    record = simulate(step, 10)
    assert (record["outer_us_per_step"], record["inner_us_per_step"]) == (1000, 2000)


def test_percentiles_are_of_single_steps_even_when_few_are_timed():
    record = simulate(
        lambda queue, w, i: queue.host_work(80 * US if i % 25 == 7 else 10 * US), 500_000
    )
    assert [record[f"step_p{p}_us"] for p in (50, 90, 99)] == pytest.approx([10, 10, 80], rel=0.003)


def test_a_hiccup_among_steady_steps_is_not_warm_up():
    record = simulate(lambda queue, w, i: queue.host_work(100 * MS if i == 300 else 1 * MS), 1000)
    assert (record["warmup_steps"], record["total_us_per_step"]) == (0, pytest.approx(1099))


def test_work_that_warm_up_left_queued_is_not_charged_to_the_steady_steps():
    def step(queue, w, i):
        queue.host_work(500 * MS * (not i))
        queue.launch("big", 10 * MS)

    record = simulate(step, 10)
    assert (record["warmup_steps"], record["total_us_per_step"]) == (
        1,
        pytest.approx(10_000, rel=0.01),
    )


def test_overlapping_streams_count_once_toward_busy_time():
    def step(queue, w, i):
        queue.launch("left", 100 * US, stream=1)
        queue.launch("right", 100 * US, stream=2)
        queue.finish()

    record = simulate(step, 100)
    assert record["gpu_exec_us_per_step"] == pytest.approx(104)
    assert [mean_us(row) for row in record["kernels"]] == [100, 100]


def test_shapes_keep_grids_apart():
    record = simulate(
        lambda queue, w, i: queue.launch("k", (1 + i % 2) * US, grid=(8, 1 + i % 2)),
        10,
        shapes=True,
    )
    assert list(counts(record).items()) == [("k [8x2]", 5), ("k [8x1]", 5)]


def test_set_up_is_not_scaled_up_and_a_loop_that_changes_gets_a_new_window():
    def step(queue, w, i):
        if not i:
            queue.launch("set_up", 5 * MS)
        queue.launch("early" if i < 20_000 else "late", 2 * US if i < 20_000 else 900 * US)

    record = simulate(step, 25_000, Traits(launch_ns=20 * US, recording_ns=10 * US, queue_depth=8))
    assert counts(record) == {
        "late": pytest.approx(5000, rel=0.05),
        "early": pytest.approx(20_000, rel=0.05),
        "set_up": 1,
    }


def test_host_time_after_the_last_mark_is_not_the_loops():
    device = SimulatedDevice()
    with stepwatch.watch(device=device) as w:
        for _ in range(5000):
            device.queue.host_work(10 * US)
            w.step()
        device.queue.host_work(5000 * MS)
    record = w.report().to_dict()
    assert (record["steps"], record["total_us_per_step"]) == (5000, pytest.approx(10))
    assert record["wall_seconds"] == pytest.approx(5.05)


def test_reports_from_another_thread_only_ever_go_forward():
    seen = []
    with stepwatch.watch() as w:
        reader = threading.Thread(
            target=lambda: seen.extend(w.report().to_dict()["steps"] for _ in range(30))
        )
        reader.start()
        steps = 0
        while reader.is_alive():
            w.step()
            steps += 1
        assert w.report().to_dict()["steps"] == steps
    assert seen == sorted(seen)
    assert len(seen) == 30


def test_marks_from_four_threads_all_count():
    with stepwatch.watch() as w:
        threads = [
            threading.Thread(target=lambda: [w.step() for _ in range(200_000)]) for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert w.report().to_dict()["steps"] == 800_000


def test_a_break_prints_the_steps_that_ended(capsys):
    for step in stepwatch.watch(range(100)):
        if step == 7:
            break
    assert "7 steps in" in capsys.readouterr().err


def test_no_steps_is_a_report_too(capsys):
    assert simulate(None, 0)["bound"] == "unknown"
    assert capsys.readouterr().err.startswith("No verdict: no step was completed.")


ENDLESS = """
import sys, time, stepwatch
for step in stepwatch.watch(range(10**6), perf_json=sys.argv[1]):
    time.sleep(0.001)
    if step == 10:
        print(flush=True)
"""


def endless(path, **options):
    process = subprocess.Popen(
        [sys.executable, "-c", ENDLESS, path], stdout=subprocess.PIPE, **options
    )
    process.stdout.readline()
    return process


def test_ctrl_c_prints_the_report_and_still_interrupts(tmp_path):
    process = endless(tmp_path / "perf.json", stderr=subprocess.PIPE, text=True)
    process.send_signal(signal.SIGINT)
    error = process.communicate()[1]
    assert error.startswith("Bound by the host")
    assert error.endswith("KeyboardInterrupt\n")


def test_a_killed_program_leaves_a_record_and_a_terminal_shows_progress(tmp_path):
    path, (screen, terminal) = tmp_path / "perf.json", pty.openpty()
    with endless(path, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        while not path.exists():
            time.sleep(0.05)
        process.kill()
    assert json.loads(path.read_text())["steps"] > 10
    assert b"/1,000,000" in os.read(screen, 4096)


def test_a_watch_that_is_never_closed_reports_at_exit():
    assert (
        "2 steps in" in python("import stepwatch; w = stepwatch.watch(); w.step(); w.step()").stderr
    )


def test_each_rank_of_a_job_writes_its_own_file(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "8")
    simulate(lambda *_: None, 1, perf_json=tmp_path / "perf.json")
    assert os.listdir(tmp_path) == ["perf.rank3.gpu0.json"]


def test_names_stay_text(capsys):
    def step(queue, w, i):
        with w.phase("[red]x[/red]"):
            queue.launch("[bold]\x1b[2J:smile:\n", 50 * US)

    assert list(counts(simulate(step, 3))) == ["[bold]\x1b[2J:smile:\n"]
    printed = capsys.readouterr().err
    assert "[red]x[/red]" in printed
    assert r"[bold]\x1b[2J:smile:\n" in printed
    assert "\x1b" not in printed


def test_a_fault_in_a_source_ends_the_measuring_and_not_the_loop():
    def step(queue, w, i):
        queue.recorder.collect = None
        queue.launch("k", 1 * MS)

    record = simulate(step, 500)
    assert (record["steps"], record["gpu_exec_recorded"]) == (500, False)
    assert record["warnings"][0].startswith("measuring simulated stopped: TypeError")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"device": "tpu"}, "unknown device 'tpu': choose from cuda"),
        ({"device": 3}, "int is not a device"),
        ({"iterable": 100}, "pass range"),
        ({"unit": ""}, "unit must be a word"),
        ({"unit": "kernel"}, "already has 'kernels'"),
        ({"kernels": "all"}, "'sampled', 'exact' or 'off'"),
        ({"perf_json": "."}, "it is a folder"),
        ({"perf_json": 3}, "needs a path, not 3"),
        ({"total": "x"}, "number of steps"),
        ({"perf_json": "/proc/none/perf.json"}, "folder cannot be made"),
    ],
)
def test_a_bad_argument_is_refused_before_the_loop(arguments, cause):
    with pytest.raises(stepwatch.StepwatchError, match=cause):
        stepwatch.watch(**arguments)


def test_bad_marks_and_phases_are_refused_and_lose_nothing():
    with stepwatch.watch() as w:
        w.step(steps=2)
        w.step(0)
        for steps in (-1, 2.5, "3"):
            with pytest.raises(ValueError, match="whole number"):
                w.step(steps)
        with pytest.raises(ValueError, match="cannot be called 'total'"):
            w.phase("total")
    assert w.report().to_dict()["steps"] == 2


def test_importing_and_watching_start_nothing_that_the_program_has_not():
    seen = results_of("""
        import json, sys, threading, stepwatch
        at_import = ["numpy" in sys.modules, threading.active_count(), stepwatch.kernels.enabled()]
        list(stepwatch.watch(range(3)))
        libraries = sorted({"pyopencl", "wgpu", "torch", "cupy"} & set(sys.modules))
        print(json.dumps([at_import, libraries, stepwatch.kernels.report()]))
    """)
    assert seen == [[False, 1, False], [], []]


def test_a_kernel_that_no_window_saw_is_counted_and_withholds_the_verdict():
    def step(queue, w, i):
        queue.launch("tiny", 1 * US)
        if i == 9000:
            queue.launch("rare", 1 * US)

    record = simulate(step, 10_000, Traits(launch_ns=100 * US, recording_ns=30 * US))
    assert counts(record) == {"tiny": 10_000, "rare": 1}
    assert (record["bound"], record["kernels"][1]["total_ns"]) == ("unknown", 0)
    assert "never timed: rare" in record["warnings"][0]


def test_a_wait_for_work_that_we_never_saw_is_not_called_synchronisation():
    device = SimulatedDevice()
    device.queue.launch("earlier", 500 * MS)
    for _ in (w := stepwatch.watch(range(50), device=device)):
        device.queue.host_work(1 * MS)
        device.queue.launch("tiny", 1 * US)
    record = w.report().to_dict()
    assert record["bound"] == "unknown"
    assert "earlier work" in record["warnings"][0]


def test_work_that_never_ends_does_not_hang_the_program():
    record = simulate(lambda queue, w, i: queue.launch("stuck", 10**15), 3)
    assert record["wall_seconds"] == pytest.approx(10, abs=0.1)
    assert "still working" in record["warnings"][0]


def test_a_long_slow_opening_is_a_change_of_pace_and_not_warm_up():
    record = simulate(lambda queue, w, i: queue.host_work((3 if i < 450 else 2) * MS), 1000)
    assert record["warmup_steps"] <= 50


def test_the_programs_own_lines_are_clear_of_the_progress_bar():
    code = (
        "import time, stepwatch\nfor i in stepwatch.watch(range(2)): time.sleep(0.3); print('loss')"
    )
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-c", code], stdout=terminal, stderr=terminal, env=env, check=True
    )
    assert os.read(screen, 4096).count(b"steps/s\r\r\x1b[Kloss\r\n") == 2


def test_a_watch_has_its_iterables_length():
    assert len(stepwatch.watch("abc")) == 3
    assert list(stepwatch.watch(iter("ab"), quiet=True)) == ["a", "b"]


def test_quick_batches_are_counted_exactly_and_seldom_timestamped():
    device = SimulatedDevice()
    with stepwatch.watch(device=device) as w:
        for _ in range(5000):
            device.queue.launch("k", 60 * US)
            device.queue.host_work(316 * US)
            w.step(64)
    record = w.report().to_dict()
    assert (record["steps"], record["batches"], record["total_us_per_step"]) == (320_000, 5000, 5)
    assert record["step_p50_us"] == pytest.approx(5, rel=0.003)
    assert record["gpu_exec_us_per_step"] == pytest.approx(60 / 64)
    assert w._session.marks.rounds < 150


def test_steps_that_fill_the_queue_after_the_first_window_are_not_warm_up():
    traits = Traits(launch_ns=3 * US, recording_ns=250 * US)
    record = simulate(lambda queue, w, i: queue.launch("graph", 130 * US), 10_000, traits)
    assert record["kernel_coverage_pct"] < 50
    assert record["total_us_per_step"] == pytest.approx(130, rel=0.01)
    assert record["warnings"] == []


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        ({}, "builtin_function_or_method"),
        ({"CC": "none", "XDG_CACHE_HOME": "/proc/none"}, "function"),
    ],
    ids=["with a compiler", "without"],
)
def test_native_and_python_marks_count_alike(env, kind):
    seen = results_of(
        """
        import json, stepwatch
        with stepwatch.watch() as outer, stepwatch.watch() as inner:
            for _ in range(100_000):
                outer.step(), inner.step()
            for w in (outer, inner):
                w.step(64), w.step(steps=2), w.step(1)
        with stepwatch.watch() as later:
            for _ in range(5000):
                later.step(), outer.step()
        watches = (outer, inner, later)
        print(json.dumps([(type(w.step).__name__, w.report().to_dict()["steps"]) for w in watches]))
        """,
        env=env,
    )
    assert seen == [[kind, 100_067], ["function", 100_067], [kind, 5000]]


@pytest.mark.parametrize("has_records", [True, False])
def test_a_report_does_not_wait_for_ever_on_a_lock_that_the_loop_holds(has_records):
    with stepwatch.watch(device=SimulatedDevice(Traits(has_records=has_records))) as w:
        w.step()
        source, seen = w._sources[0], []
        reader = threading.Thread(target=lambda: seen.append(w.report().to_dict()["steps"]))
        with w._session.marks.lock, source.lock if has_records else source._lock:
            reader.start()
            reader.join(timeout=20)
            assert seen == [1]


def test_a_device_that_compiles_behind_the_queue_gives_warm_up_and_not_synchronisation():
    def step(queue, w, i):
        if not i:
            queue.recorder.clock.anchor(queue.now(), queue.now())
            queue._free_at[0] = queue.now() + 230 * MS
        queue.launch("count", 100 * US)

    record = simulate(step, 500)
    assert (record["bound"], record["warmup_steps"]) == ("gpu", 1)
    assert record["total_us_per_step"] == pytest.approx(100, rel=0.01)
    assert record["warmup_us"] == pytest.approx(230_100, rel=0.01)


def test_work_is_never_placed_before_its_launch_however_late_the_first_began():
    clock = DeviceClock(1.0)
    assert clock.convert(9_000, 9_100, launched=1_000) == (1_000, 1_100)
    assert clock.convert(9_500, 9_600, launched=5_000) == (5_000, 5_100)
    assert clock.convert(9_600, 9_700, launched=5_010) == (5_100, 5_200)


def test_marking_steps_twice_or_never_is_pointed_out():
    for _ in (twice := stepwatch.watch(range(5), device="cpu")):
        twice.step()
    with stepwatch.watch(device="cpu") as never:
        pass
    assert "more steps than items" in twice.report().to_dict()["warnings"][0]
    assert "call w.step()" in never.report().to_dict()["warnings"][0]


def test_one_stall_among_quick_steps_is_timed():
    with stepwatch.watch(device="cpu", quiet=True) as w:
        for i in range(1, 50_001):
            time.sleep(0.2) if i == 31_234 else None
            w.step()
    record = w.report().to_dict()
    assert (record["slowest_step"], record["step_max_us"]) == (31_234, pytest.approx(2e5, rel=0.3))
    assert record["step_p99_us"] < 1000


def test_grids_past_the_limit_are_merged_with_a_warning():
    record = simulate(lambda q, w, i: q.launch("k", US, grid=(1 + i,)), 5000, shapes=True)
    assert (len(record["kernels"]), record["kernels"][0]["count"]) == (4097, 904)
    assert "first 4,096 grid sizes" in record["warnings"][0]


def test_many_names_cost_few_ticks():
    device, ticks = SimulatedDevice(), []
    recorder, tick = device.queue.recorder, device.queue.recorder._tick
    recorder._tick = lambda: (ticks.append(1), tick())
    for _ in (w := stepwatch.watch(range(4), device=device, kernels="exact", quiet=True)):
        for name in range(3000):
            device.queue.launch(f"k{name}", US)
    assert set(counts(w.report().to_dict()).values()) == {4}
    assert len(ticks) < 100


@pytest.mark.parametrize("module", ["torch", "mlx.core"])
def test_apples_frameworks_are_said_to_be_unseen(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, MagicMock(version=None))
    list(w := stepwatch.watch(range(3), device="cpu"))
    assert w.report().to_dict()["bound"] == "unknown"
    assert "work is not seen" in w.report().to_dict()["warnings"][0]


def test_a_cached_library_that_is_cut_short_is_built_again(tmp_path):
    code = "import stepwatch\nwith stepwatch.watch(quiet=True) as w: print(type(w.step).__name__)"
    python(code, env={"XDG_CACHE_HOME": str(tmp_path)})
    for library in tmp_path.glob("stepwatch/*.so"):
        os.truncate(library, 5000)
    assert "builtin" in python(code, env={"XDG_CACHE_HOME": str(tmp_path)}).stdout


def test_without_native_code_there_is_one_window_and_a_note():
    record = results_of(
        """
        import json
        from helpers import simulate
        from simulated_device import Traits
        step = lambda queue, w, i: queue.launch("k", 1000)
        print(json.dumps(simulate(step, 30_000, Traits(recording_ns=9000))))
        """,
        env={"CC": "none", "XDG_CACHE_HOME": "/proc/none", "PYTHONPATH": os.path.dirname(__file__)},
    )
    assert (record["gpu_windows"], record["gpu_exec_us_per_step"]) == (1, pytest.approx(1))
    assert "without its native code" in record["warnings"][0]


def test_the_iterator_ends_once_and_keeps_nothing_alive(capsys):
    item = object()
    references = sys.getrefcount(item)
    items = iter(w := stepwatch.watch([item] * 50_000, device="cpu"))
    assert capsys.readouterr().err == ""
    assert (iter(items) is items, sum(each is item for each in items), list(items)) == (
        True,
        50_000,
        [],
    )
    assert capsys.readouterr().err.count("50,000 steps in") == 1
    del items, w
    gc.collect()
    assert sys.getrefcount(item) == references


def test_the_iterator_can_be_closed_and_collected_as_a_generator_can(capsys):
    items = iter(stepwatch.watch(range(9), device="cpu"))
    next(items), next(items), items.close()
    assert (list(items), "1 step in" in capsys.readouterr().err) == ([], True)
    holder = []
    holder.append(iter(w := stepwatch.watch(holder, device="cpu", quiet=True)))
    next(holder[0]), w.close()
    gone = weakref.ref(w)
    del holder, w
    gc.collect()
    assert gone() is None
