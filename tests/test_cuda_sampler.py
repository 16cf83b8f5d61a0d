"""The real sampler against a fake driver. tests/gpu runs it against the real one."""

import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import STEPWATCH, counts, execute, mean_us, python, record_of_run, results_of, script

import stepwatch
from stepwatch.collect.native import build
from stepwatch.recording.file import read_recording

PRELUDE = """
from fake import *
import stepwatch
tiny, slow = kernels(tiny=1_000), kernels(slow=500_000)
"""
LAUNCH_BOUND = """
start()
with stepwatch.watch() as w:
    for _ in range(60_000):
        launch(tiny)
        w.step()
    attached_in_loop = flag("attached").value
say(record=w.report().to_dict(), in_loop=attached_in_loop, after=flag("attached").value)
"""


@pytest.fixture
def on_fake(fake_cuda):
    def run(code, **env):
        return results_of(PRELUDE + textwrap.dedent(code), env=fake_cuda | env)

    return run


def test_a_launch_bound_loop_is_sampled_and_left_detached(on_fake):
    seen = on_fake(LAUNCH_BOUND)
    record = seen["record"]
    assert seen["after"] == 0
    assert not record["profiler_attached"]
    assert record["gpu_exec_us_per_step"] == pytest.approx(1)
    assert (record["backend"], record["device"], record["bound"]) == ("cuda", "Fake GPU", "host")
    assert counts(record) == {"tiny": 60_000}
    assert 0 < record["kernel_coverage_pct"] < 60


def test_a_full_queue_is_never_detached_from(on_fake):
    seen = on_fake("""
        start()
        for _ in (w := stepwatch.watch(range(2500))):
            launch(slow)
        say(record=w.report().to_dict(), attaches=flag("attaches").value)
    """)
    assert seen["attaches"] == 1
    assert seen["record"]["bound"] == "gpu"
    assert seen["record"]["gpu_exec_us_per_step"] == pytest.approx(500)
    assert counts(seen["record"]) == {"slow": 2500}


def test_a_queue_that_fills_between_windows_is_thinned_before_the_next(on_fake):
    seen = on_fake(
        """
        start()
        with stepwatch.watch() as w:
            while flag("attached").value:
                launch(tiny), w.step()
            worst = 0
            while not flag("attached").value:
                began = time.perf_counter()
                launch(slow), w.step()
                worst = max(worst, time.perf_counter() - began)
        say(worst=worst)
        """,
        STEPWATCH_SOAK_MS="100",
    )
    assert seen["worst"] < 1024 * 500e-6 / 2


def test_a_blocking_call_is_wait_in_any_phase(on_fake):
    record = on_fake("""
        start()
        work = kernels(work=9_000_000)
        for _ in (w := stepwatch.watch(range(30))):
            with w.phase("load"):
                finish()
            launch(work)
        say(**w.report().to_dict())
    """)
    assert record["gpu_exec_us_per_step"] == pytest.approx(9000)
    assert record["load_us_per_step"] < record["gpu_wait_spin_us_per_step"] / 10


def test_zero_timestamps_are_counted_and_left_out(on_fake):
    record = on_fake("""
        start()
        flag("zero_every").value = 10
        for _ in (w := stepwatch.watch(range(100), kernels="exact")):
            launch(slow)
        say(**w.report().to_dict())
    """)
    assert (record["invalid_records"], record["kernels_incomplete"]) == (10, True)
    assert mean_us(record["kernels"][0]) == pytest.approx(500)


def test_another_tool_is_left_alone_and_events_claim_no_busy_gpu(on_fake):
    seen = on_fake('flag("other_tool").value = 1' + LAUNCH_BOUND)
    record = seen["record"]
    assert record["steps"] == 60_000
    assert "another tool" in record["warnings"][0]
    assert "events" in record["gpu_method"]
    assert (record["gpu_exec_recorded"], record["gpu_util_pct"]) == (False, 0)


def fake_profiler(folder, module, function):
    for package in module.split("."):
        (folder := folder / package).mkdir()
        (folder / "__init__.py").touch()  # or an installed package would win
    (folder / "__init__.py").write_text(
        f"import fake\ndef {function}(): return fake.flag('attached').value"
    )


@pytest.mark.parametrize(
    ("module", "function"),
    [("triton.profiler", "start"), ("torch.profiler._cupti_monitor", "start_collection")],
)
def test_cupti_is_handed_to_a_profiler_that_starts_later(
    on_fake, tmp_path, fake_cuda, module, function
):
    fake_profiler(tmp_path, module, function)
    seen = on_fake(
        f"""
        start()
        for step in (w := stepwatch.watch(range(200))):
            launch(slow)
            if step == 100:
                import {module}
                was_attached = {module}.{function}()
        say(was_attached=was_attached, record=w.report().to_dict())
        """,
        PYTHONPATH=f"{tmp_path}:{fake_cuda['PYTHONPATH']}",
    )
    assert seen["was_attached"] == 0
    assert "handed over" in seen["record"]["warnings"][0]
    assert seen["record"]["gpu_exec_us_per_step"] == pytest.approx(500)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"CC": "no-such-compiler", "XDG_CACHE_HOME": "/proc/none"}, "no C compiler"),
        ({"CC": "false", "XDG_CACHE_HOME": "/proc/none"}, "could not be built"),
        ({"STEPWATCH_CUPTI": "/no/libcupti.so"}, "CUPTI was not found"),
        ({"CUDA_INJECTION64_PATH": "/opt/nsight.so"}, "another tool"),
    ],
)
def test_without_the_sampler_events_time_a_stream_that_never_runs_dry(on_fake, env, reason):
    record = on_fake(
        """
        start()
        for _ in (w := stepwatch.watch(range(1500))):
            launch(slow)
        say(**w.report().to_dict())
        """,
        **env,
    )
    assert reason in record["warnings"][0]
    assert record["gpu_exec_us_per_step"] == pytest.approx(500, rel=0.05)
    assert (record["bound"], record["kernels"]) == ("gpu", [])


def test_a_graph_from_before_gives_exact_rows(on_fake):
    seen = on_fake(
        """
        start()
        graph = kernels(a=3000, b=2000, c=1000)
        for _ in range(100):
            replay(graph)
        say(rows=stepwatch.kernels.report())
        """,
        STEPWATCH_PROFILE="1",
    )
    assert seen["rows"] == [["a", 100, 300e-6], ["b", 100, 200e-6], ["c", 100, 100e-6]]


@pytest.mark.parametrize(
    ("other_tool", "begin"),
    [
        (0, "cuStreamBeginCapture_v2"),
        (1, "cuStreamBeginCapture_v2"),
        (0, "cuStreamBeginRecaptureToGraph"),
    ],
)
def test_captures_stay_valid(on_fake, other_tool, begin):
    seen = on_fake(
        f"""
        flag("other_tool").value = {other_tool}
        start()
        for _ in stepwatch.watch(range(300)):
            for _ in range(40):
                launch(tiny)
            driver.{begin}()
            for _ in stepwatch.watch(range(2), quiet=True):
                launch(tiny), spin(0.0005)
            driver.cuStreamEndCapture()
        say(broken=flag("capture_broken").value)
        """,
        STEPWATCH_SOAK_MS="1",
    )
    assert seen == {"broken": 0}


def test_four_threads_survive_many_windows(on_fake):
    seen = on_fake(
        """
        import threading
        start()
        def work():
            while flag("attaches").value < 20:
                launch(tiny)
        with stepwatch.watch() as w:
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
            while flag("attaches").value < 20:
                time.sleep(0.001), w.step()
        say(**w.report().to_dict())
        """,
        STEPWATCH_SOAK_MS="1",
    )
    assert seen["gpu_windows"] >= 15
    assert seen["invalid_records"] == 0
    assert mean_us(seen["kernels"][0]) == pytest.approx(1)


def test_every_thread_that_launches_joins_a_detach(on_fake):
    seen = on_fake("""
        import threading
        flag("finalize_awaits").value = 4
        start()
        def work():
            while flag("attached").value:
                launch(tiny)
        with stepwatch.watch() as w:
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
            while flag("attached").value:
                time.sleep(0.001), w.step()
            joined = flag("finalizers").value
        say(joined=joined)
    """)
    assert seen["joined"] >= 4


@pytest.mark.parametrize(("version", "asked"), [(26, 1), (130001, 0)])
def test_threads_get_their_own_buffers_where_that_is_not_the_default(on_fake, version, asked):
    seen = on_fake(f"""
        flag("cupti_version").value = {version}
        start()
        with stepwatch.watch():
            launch(tiny)
        say(asked=flag("per_thread_buffers").value)
    """)
    assert seen == {"asked": asked}


def test_graph_nodes_with_another_calls_id_are_not_joined_to_that_call(on_fake, tmp_path):
    path = tmp_path / "run.stepwatch"
    on_fake(f"""
        flag("graph_correlation").value = -1
        start()
        graph = kernels(node=1000)
        for _ in stepwatch.watch(range(50), kernels="exact", save="{path}"):
            launch(tiny), replay(graph), finish()
        say()
    """)
    spans = read_recording(path).evidence.work[0].sampler.sample().spans
    is_node = spans.name == spans.names.index("node")
    launched = spans.extra["launched"]
    assert is_node.sum() >= 40
    assert set(launched[is_node]).isdisjoint(launched[~is_node])


def test_a_driver_that_starts_inside_the_loop_is_followed_from_its_first_launch(on_fake):
    seen = on_fake("""
        import os
        with stepwatch.watch(kernels="exact") as w:
            untouched = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
            start()
            for _ in range(50):
                launch(slow), w.step()
        left = os.environ.get("CUDA_INJECTION64_PATH")
        say(untouched=untouched, left=left, **w.report().to_dict())
    """)
    assert (seen["untouched"], seen["left"]) == (3, None)
    assert (counts(seen), seen["kernel_coverage_pct"]) == ({"slow": 50}, 100)


def test_a_forked_child_prints_nothing_and_exits(fake_cuda):
    code = """
        import os, sys
        start()
        for step in stepwatch.watch(range(3)):
            launch(slow)
            if step == 1 and not os.fork():
                sys.exit()
        print(os.wait()[1])
    """
    result = python(PRELUDE + textwrap.dedent(code), env=fake_cuda)
    assert result.stdout == "0\n"
    assert result.stderr.count(" steps in ") == 1


@pytest.mark.parametrize(
    ("steps", "kernel_ns", "sync_every", "bound"),
    [(100_000, 1_000, 0, "host"), (1500, 400_000, 0, "gpu"), (40_000, 8_000, 1, "sync")],
)
def test_run_counts_the_steps_of_an_executable(
    fake_cuda, tmp_path, steps, kernel_ns, sync_every, bound
):
    record = record_of_run(tmp_path, "--", "program", steps, kernel_ns, sync_every, env=fake_cuda)
    assert (record["steps"], record["step_count_exact"]) == (steps, True)
    assert record["gpu_exec_us_per_step"] == pytest.approx(kernel_ns / 1e3 + 0.5, rel=0.01)
    assert counts(record)["advect"] == pytest.approx(steps, abs=2)
    assert record["bound"] == bound or (bound == "sync" and record["gpu_wait_spin_us_per_step"] > 3)


def test_run_counts_the_steps_inside_graphs(fake_cuda, tmp_path):
    program = script(
        tmp_path,
        """
        from fake import *
        start()
        graph = (Kernel * 17)(*[(b"a", 1000), (b"b", 2000)] * 8)
        for _ in range(20_000):
            replay(graph)
        finish()
        """,
    )
    record = record_of_run(tmp_path, program, env=fake_cuda)
    assert record["steps"] == 160_000
    assert record["gpu_exec_us_per_step"] == pytest.approx(3, rel=0.01)
    assert record["kernel_coverage_pct"] < 100


def test_run_says_when_launches_cannot_be_counted(fake_cuda, tmp_path):
    program = script(
        tmp_path,
        """
        from fake import *
        driver.cuInit(0)
        tiny = kernels(tiny=1000)
        for _ in range(100_000):
            driver.cuLaunchKernel(tiny, 1)
        """,
    )
    record = record_of_run(tmp_path, program, env=fake_cuda)
    assert not record["step_count_exact"]
    assert "--kernels exact" in record["warnings"][0]
    assert record_of_run(tmp_path, "--kernels", "exact", program, env=fake_cuda)["steps"] == 100_000


def test_the_programs_own_addresses_are_put_back(on_fake):
    seen = on_fake("""
        start()
        runtime.is_hooked.restype = ctypes.c_bool
        with stepwatch.watch() as w:
            in_window = runtime.is_hooked()
            while runtime.is_hooked():
                launch(tiny), w.step()
        with stepwatch.watch():
            again = runtime.is_hooked()
        say(in_window=in_window, again=again, after=runtime.is_hooked())
    """)
    assert seen == {"in_window": True, "again": True, "after": False}


def test_a_loop_that_overlaps_host_and_gpu_work_gets_its_window_without_being_held(on_fake):
    seen = on_fake("""
        start()
        big = kernels(big=20_000_000)
        with stepwatch.watch() as w:
            while flag("attached").value:
                launch(tiny), w.step()
            for _ in range(60):
                launch(big), [launch(tiny) for _ in range(8)], time.sleep(0.018), finish(), w.step()
        say(**w.report().to_dict())
    """)
    assert seen["gpu_windows"] >= 2
    assert (seen["kernels"][0]["name"], seen["bound"]) == ("big", "gpu")


def test_run_finds_a_loop_in_a_library_that_is_loaded_between_windows(fake_cuda, tmp_path):
    program = script(
        tmp_path,
        f"""
        import shutil
        from fake import *
        start()
        tiny, late = kernels(tiny=1000), kernels(late=200_000)
        while flag("attached").value:
            launch(tiny)
        original = "{fake_cuda["LD_LIBRARY_PATH"]}/libfakeruntime.so"
        second = ctypes.CDLL(shutil.copy(original, "{tmp_path}/libsecond.so"))
        second.start()
        for _ in range(8000):
            second.launch(late), second.finish()
        """,
    )
    record = record_of_run(tmp_path, program, env=fake_cuda)
    assert record["kernels"][0]["name"] == "late"
    assert record["steps"] == 8000 or not record["step_count_exact"]
    assert record["steps"] == pytest.approx(8000, rel=0.25)


def test_a_signal_handler_may_ask_for_a_report(on_fake):
    seen = on_fake(
        """
        import signal
        start()
        reports = []
        with stepwatch.watch() as w:
            def report(*_):
                reports.append(w.report())
                signal.setitimer(signal.ITIMER_REAL, 0.002 * (len(reports) < 200))
            signal.signal(signal.SIGALRM, report)
            report()
            while len(reports) < 200:
                launch(tiny), w.step(2)
        say(reports=len(reports))
        """,
        STEPWATCH_CUPTI="/none",
    )
    assert seen == {"reports": 200}


def test_under_run_cupti_is_handed_to_the_programs_own_profiler(fake_cuda, tmp_path):
    fake_profiler(tmp_path, "triton.profiler", "start")
    program = script(
        tmp_path,
        """
        from fake import *
        import triton.profiler
        start()
        slow = kernels(slow=500_000)
        for _ in range(50):
            launch(slow)
        assert (flag("attached").value, triton.profiler.start()) == (1, 0)
        """,
    )
    assert "handed over" in record_of_run(tmp_path, program, env=fake_cuda)["warnings"][0]


@pytest.mark.parametrize(
    ("version", "cause"), [(999, "could not initialise"), (130600, "newer than the record layouts")]
)
def test_a_cupti_that_is_broken_or_unknown_gives_a_note_and_events(on_fake, version, cause):
    seen = on_fake(f'flag("cupti_version").value = {version}' + LAUNCH_BOUND)
    assert cause in seen["record"]["warnings"][0]
    assert "events" in seen["record"]["gpu_method"]


def test_a_cuda_12_driver_is_given_no_newer_cupti_and_its_own_advice(on_fake, fake_cuda, tmp_path):
    (newer := tmp_path / "libcupti.so.13").symlink_to(fake_cuda["STEPWATCH_CUPTI"])
    code = 'flag("driver_version").value = 12040' + LAUNCH_BOUND
    seen = on_fake(code, STEPWATCH_CUPTI=str(newer))
    assert "install nvidia-cuda-cupti-cu12," in seen["record"]["warnings"][0]


def test_an_old_cupti_that_graphs_keep_attached_is_said_to_be(fake_cuda, tmp_path):
    code = """
        from fake import *
        flag("cupti_version").value = 22
        start()
        graph = kernels(a=1000, b=1000)
        for _ in range(30_000):
            replay(graph), finish()
    """
    record = record_of_run(tmp_path, script(tmp_path, code), env=fake_cuda)
    assert record["profiler_attached"]
    assert "stayed attached" in record["warnings"][0]


@pytest.mark.parametrize(("kernels", "is_patched"), [("off", False), ("sampled", True)])
def test_run_patches_addresses_only_for_kernels_and_logs_each(
    fake_cuda, tmp_path, kernels, is_patched
):
    code = """
        from fake import *
        start()
        time.sleep(0.2), launch(kernels(a=1000)), time.sleep(0.3)
        print(runtime.is_hooked() & 1)
    """
    command = (*STEPWATCH, "run", "--kernels", kernels, script(tmp_path, code))
    result = execute(*command, env=fake_cuda | {"STEPWATCH_LOG": "1"})
    assert int(result.stdout) == is_patched == ("patched cuLaunchKernel at 0x" in result.stderr)


def test_the_offsets_that_are_read_are_those_in_nvidias_headers(tmp_path):
    if not (triton := find_spec("triton")):
        pytest.skip("Triton has the headers")
    fields = {
        "Kernel9": "KERNEL_DEVICE deviceId KERNEL_STREAM streamId KERNEL_GRID gridX "
        "KERNEL_NAME name KERNEL_CORRELATION correlationId KERNEL_GRAPH graphId",
        "Memcpy6": "COPY_DIRECTION copyKind COPY_FROM srcKind COPY_TO dstKind",
    }
    shared = "COPY_DEVICE deviceId COPY_STREAM streamId COPY_CORRELATION correlationId"
    fields |= {"Memcpy6": f"{fields['Memcpy6']} {shared}", "Memset4": shared}
    facts = [
        f"{ours} == offsetof(CUpti_Activity{record}, {theirs})"
        for record, text in fields.items()
        for words in [f"{text} ACTIVITY_START start ACTIVITY_END end".split()]
        for ours, theirs in zip(words[::2], words[1::2], strict=True)
    ]
    facts += [
        "CUPTI_KERNEL == (int)CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL",
        "CUPTI_COPY == (int)CUPTI_ACTIVITY_KIND_MEMCPY",
        "CUPTI_FILL == (int)CUPTI_ACTIVITY_KIND_MEMSET",
        "CUPTI_PAGEABLE == (int)CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE",
        "PER_THREAD_BUFFERS == (int)CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER",
    ]
    lines = ["#include <stddef.h>", "#include <cupti_activity.h>", '#include "layouts.h"']
    (source := tmp_path / "check.c").write_text(
        "\n".join(lines + [f'_Static_assert({f}, "");' for f in facts])
    )
    theirs = Path(triton.origin).with_name("backends") / "nvidia/include"
    ours = Path(build.__file__).with_name("sampler")
    assert execute("cc", "-fsyntax-only", "-I", theirs, "-I", ours, source).stdout == ""


RANGES = """
from fake import *
import sys
start()
work = kernels(solve=200_000)
with nvtx("set-up"):
    spin(0.05)

def step(i):
    with nvtx(f"iteration {i}"):
        with nvtx("load"):
            spin(0.002)
            with nvtx("total"):
                spin(0.002)
        with nvtx("solve"):
            [launch(work) for _ in range(1 + i * i % 3)], finish()
"""


def assert_spun(record, **phases):
    """A busy host only adds time. Counting a nested range twice would double it at least."""
    for name, us in phases.items():
        assert 0.9 * us <= record[f"{name}_us_per_step"] < 2 * us


def test_an_nvtx_range_is_the_step_and_the_others_are_its_phases(fake_cuda, tmp_path):
    program, saved = (
        script(tmp_path, RANGES + "[step(i) for i in range(300)]"),
        tmp_path / "r.stepwatch",
    )
    record = record_of_run(tmp_path, "--step", "iteration", "--save", saved, program, env=fake_cuda)
    assert (record["steps"], record["step_count_exact"]) == (300, True)
    assert record["step_source"] == "the NVTX range 'iteration'"
    assert_spun(record, load=2000)
    assert_spun(record, **{"total (range)": 2000})
    assert record["solve_us_per_step"] < record["gpu_wait_spin_us_per_step"] / 2
    assert record["gpu_exec_us_per_step"] == pytest.approx(200 * 5 / 3, rel=0.05)
    assert "set-up_us_per_step" not in record
    assert stepwatch.report(saved).to_dict().items() >= record.items()
    window = read_recording(saved).evidence.work[0].sampler.sample()
    assert {window.spans.names[each] for each in window.spans.extra["context"]} == {"solve"}
    assert stepwatch.whatif(saved, no_sync=True).predicted_us_per_step == pytest.approx(
        record["total_us_per_step"] - record["gpu_wait_spin_us_per_step"], rel=0.05
    )


def test_numbered_ranges_are_one_phase_and_a_step_that_never_comes_is_named(fake_cuda, tmp_path):
    program = script(tmp_path, RANGES + "[step(3 * i) for i in range(200)]")
    record = record_of_run(tmp_path, "--step", "epoch", program, env=fake_cuda)
    assert record["steps"] == 200
    assert_spun(record, load=2000)
    assert [key for key in record if key.startswith("iteration")] == ["iteration #_us_per_step"]
    assert "no NVTX range called 'epoch'" in record["warnings"][0]


def test_a_programs_own_phases_and_its_ranges_nest(fake_cuda, tmp_path):
    code = """
import stepwatch
with stepwatch.watch(quiet=True) as w:
    for i in range(100):
        with w.phase("outer"):
            spin(0.002), step(i)
        with nvtx("around"), w.phase("inner"):
            spin(0.003)
        w.step()
"""
    record = record_of_run(tmp_path, script(tmp_path, RANGES + code), env=fake_cuda)
    assert (record["steps"], record["step_source"]) == (100, "marks")
    assert_spun(record, outer=2000, load=2000, inner=3000)
    assert record["around_us_per_step"] < record["inner_us_per_step"] / 3


@pytest.mark.parametrize("kernels", ["sampled", "exact"])
def test_work_after_the_last_step_is_not_the_steps(fake_cuda, tmp_path, kernels):
    code = """
        from fake import *
        start()
        work, later = kernels(solve=200_000), kernels(later=2_000_000_000)
        for _ in range(2000):
            with nvtx("step"):
                with nvtx("step1"):
                    launch(work), finish()
        launch(later), finish()
    """
    command = ("--kernels", kernels, "--step", "step", script(tmp_path, code))
    record = record_of_run(tmp_path, *command, env=fake_cuda)
    assert (counts(record), record["step1_us_per_step"] > 0) == ({"solve": 2000}, True)
    assert record["total_us_per_step"] < 1000


def test_ranges_that_another_thread_ends_cost_no_steps(fake_cuda, tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from fake import *
        start()
        work, other = kernels(solve=1000), ThreadPoolExecutor(1)
        for _ in range(200):
            with nvtx("step"):
                launch(work)
                other.submit(runtime.end_range, runtime.start_range(b"request")).result()
    """
    assert (
        record_of_run(tmp_path, "--step", "step", script(tmp_path, code), env=fake_cuda)["steps"]
        == 200
    )
