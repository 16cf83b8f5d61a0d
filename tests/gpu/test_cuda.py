"""The cases that need a real NVIDIA GPU. CUPTI has one owner, so each gets its own process."""

import json
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import STEPWATCH, counts, execute, mean_us, record_of_run, results_of, script

import stepwatch

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not (find_spec("cupy") and find_spec("torch")), reason="needs CuPy and PyTorch"
    ),
    pytest.mark.usefixtures("cuda"),
]

SPIN = r'''
import json, time
import cupy, numpy

_spin = cupy.RawKernel(r"""
extern "C" __global__ void spin(long long ns) {
    long long began, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - began < ns);
}""", "spin")

def spin(us):
    _spin((1,), (1,), (numpy.int64(us * 1000),))

def pause(us):
    end = time.perf_counter() + us / 1e6
    while time.perf_counter() < end:
        pass

def say(**results):
    print(json.dumps(results))

spin(1)
cupy.cuda.Device().synchronize()
'''
TORCH = """
import json, time, torch, stepwatch

def say(**results):
    print(json.dumps(results))
"""
SOAK = {"STEPWATCH_SOAK_MS": "1"}


def with_cupy(code, **env):
    return results_of(f"{SPIN}import stepwatch\n{textwrap.dedent(code)}", env=env)


def with_torch(code, **env):
    return results_of(TORCH + textwrap.dedent(code), env=env)


def test_the_wait_in_a_blocking_copy_is_not_blamed_on_loading():
    record = with_torch("""
        batch = torch.ones(1000)
        batch.cuda(), torch.cuda._sleep(1)
        for _ in (w := stepwatch.watch(range(100))):
            with w.phase("load"):
                time.sleep(0.001)
                batch.cuda()
            torch.cuda._sleep(18_000_000)
        say(**w.report().to_dict())
    """)
    assert record["bound"] == "gpu"
    assert record["gpu_exec_us_per_step"] == pytest.approx(record["total_us_per_step"], rel=0.03)
    assert record["load_us_per_step"] < 1500 < 6000 < record["gpu_wait_spin_us_per_step"]


def test_a_short_kernel_after_a_pause_is_host_bound():
    record = with_cupy("""
        for _ in (w := stepwatch.watch(range(3000))):
            pause(200), spin(5)
        say(**w.report().to_dict())
    """)
    assert record["bound"] == "host"
    assert record["gpu_exec_us_per_step"] == pytest.approx(5.5, abs=1)


def test_we_detach_so_a_later_profiler_works_and_then_we_leave_it_alone():
    seen = with_torch("""
        x = torch.ones(256, device="cuda")

        def loop(steps):
            for _ in (w := stepwatch.watch(range(steps))):
                x.add_(1)
            return w.report().to_dict()

        def kernels(profile):
            return sum(e.count for e in profile.key_averages() if "elementwise" in e.key)

        before = loop(20_000)
        with stepwatch.watch(kernels="exact") as outer:
            x.add_(1), outer.step()
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as first:
                for _ in range(100):
                    x.add_(1), outer.step()
                torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as second:
            during = loop(1000)
            torch.cuda.synchronize()
        say(before=before, outer=outer.report().to_dict(), during=during, after=loop(1000),
            traced=[kernels(first), kernels(second)])
    """)
    assert seen["traced"] == [100, 1000]
    assert seen["before"]["gpu_exec_recorded"]
    assert not seen["before"]["profiler_attached"]
    assert "handed over" in seen["outer"]["warnings"][0]
    for record in (seen["during"], seen["after"]):
        assert "another tool" in record["warnings"][0]
        assert (record["steps"], record["gpu_util_pct"]) == (1000, 0)


def test_under_run_the_programs_own_trace_is_intact(tmp_path):
    program = script(
        tmp_path,
        """
        import torch
        x = torch.ones(256, device="cuda")
        for _ in range(200):
            x.add_(1)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(100):
                x.add_(1)
            torch.cuda.synchronize()
        assert sum(e.count for e in profile.key_averages() if "elementwise" in e.key) == 100
        """,
    )
    record = record_of_run(tmp_path, program)
    assert record["steps"] == 300
    assert "handed over" in record["warnings"][0]


def test_a_graph_captured_before_we_attach_gives_three_rows_of_100():
    record = with_torch("""
        x, graph = torch.ones(256, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.add_(1), x.sin_(), x.neg_()
        for _ in (w := stepwatch.watch(range(100), kernels="exact")):
            graph.replay()
        say(**w.report().to_dict())
    """)
    assert list(counts(record).values()) == [100, 100, 100]


def test_the_profile_starts_before_the_library_is_imported():
    code = (
        "import stepwatch"
        + SPIN
        + "[spin(10) for _ in range(99)]; say(rows=stepwatch.kernels.report())"
    )
    rows = results_of(code, env={"STEPWATCH_PROFILE": "shapes"})["rows"]
    assert rows == [["spin [1x1x1]", 100, pytest.approx(0.00105, rel=0.1)]]


CAPTURES = """
    x, stream, graphs, rounds = cupy.zeros(64), cupy.cuda.Stream(non_blocking=True), [], 0
    x += 0
    with stream, stepwatch.watch() as w:
        while {more}:
            for _ in range(20):
                stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
                for _ in range(10):
                    x += 1
                    w.step()
                graphs = [*graphs[-40:], stream.end_capture()]
                graphs[-1].launch(), graphs[0].launch()
                stream.synchronize()
                rounds += 1
                w.step()
    say(rounds=rounds, total=float(x[0]), **w.report().to_dict())
"""


def test_graphs_are_captured_and_replayed_through_200_windows():
    seen = with_cupy(CAPTURES.format(more='w.report().to_dict()["gpu_windows"] < 200'), **SOAK)
    assert seen["total"] == 20 * seen["rounds"]
    assert seen["invalid_records"] == 0


def test_captures_stay_valid_when_events_do_the_timing():
    seen = with_cupy(CAPTURES.format(more="rounds < 1000"), STEPWATCH_CUPTI="/none")
    assert seen["total"] == 20 * seen["rounds"]


def test_four_threads_launch_through_200_windows():
    seen = with_torch(
        """
        import threading
        stop, results = threading.Event(), []

        def work():
            with torch.cuda.stream(torch.cuda.Stream()):
                x, launches = torch.zeros(64, dtype=torch.int64, device="cuda"), 0
                while not stop.is_set():
                    x.add_(1)
                    launches += 1
                results.append(x[0].item() == launches)

        torch.cuda.init()
        threads = [threading.Thread(target=work) for _ in range(4)]
        with stepwatch.watch() as w:
            [thread.start() for thread in threads]
            while w.report().to_dict()["gpu_windows"] < 200:
                for _ in range(100):
                    time.sleep(0.002), w.step()
            stop.set()
            [thread.join() for thread in threads]
        say(results=results, **w.report().to_dict())
        """,
        **SOAK,
    )
    assert seen["results"] == [True] * 4
    assert seen["invalid_records"] == 0
    assert 0.5 < mean_us(seen["kernels"][0]) < 3


FULL_QUEUE = """
worst = 0
for _ in {steps}:
    began = time.perf_counter()
    spin(1000)
    worst = max(worst, time.perf_counter() - began)
"""
A_QUEUES_LENGTH = 1024 * 1000e-6


@pytest.mark.parametrize(
    "env",
    [{}, {"STEPWATCH_CUPTI": "/none"}, {"CC": "none", "XDG_CACHE_HOME": "/proc/none"}],
    ids=["records", "no CUPTI", "no compiler"],
)
def test_a_full_queue_is_gpu_bound_and_no_launch_waits_for_it(env):
    loop = FULL_QUEUE.format(steps="(w := stepwatch.watch(range(2000)))")
    seen = with_cupy(loop + "say(worst=worst, **w.report().to_dict())", **env)
    assert (seen["bound"], seen["gpu_util_pct"] >= 97) == ("gpu", True)
    assert seen["total_us_per_step"] == pytest.approx(1000, rel=0.03)
    assert seen["worst"] < A_QUEUES_LENGTH / 4


def test_under_run(tmp_path):
    check = f"assert worst < {A_QUEUES_LENGTH / 4}"
    record = record_of_run(
        tmp_path, script(tmp_path, SPIN + FULL_QUEUE.format(steps="range(1999)") + check)
    )
    assert (record["bound"], record["gpu_util_pct"] >= 97, record["steps"]) == ("gpu", True, 2000)


def test_when_the_queue_fills_between_windows():
    loop = textwrap.indent(FULL_QUEUE.format(steps="range(2500)") + "    w.step()\n", "    ")
    opening = "with stepwatch.watch() as w:\n    for _ in range(10_000):\n        spin(0), w.step()"
    seen = with_cupy(
        opening + loop + "say(worst=worst, **w.report().to_dict())", STEPWATCH_BUDGET="3"
    )
    assert seen["worst"] < A_QUEUES_LENGTH / 4
    assert seen["gpu_windows"] >= 2
    assert seen["bound"] == "gpu"


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_batch_runs_on_the_users_stream(library):
    seen = with_cupy(f"""
        import {library} as library
        stream = library.cuda.Stream()
        x = cupy.ones(64) if library is cupy else library.ones(64, device="cuda")
        x += 0
        current = getattr(library.cuda, "current_stream", None) or library.cuda.get_current_stream
        with stepwatch.watch(device=stream) as w:
            for _ in range(10):
                with w.batch(steps=8) as native:
                    assert native == stream == current()
                    for _ in range(8):
                        x += 1
                w.wait()
        say(restored=current() != stream, **w.report().to_dict())
    """)
    assert seen["restored"]
    assert (seen["steps"], seen["batches"], list(counts(seen).values())) == (80, 10, [80])


def test_a_graph_that_ends_in_a_copy_survives_a_window():
    seen = results_of(
        SPIN
        + textwrap.dedent("""
        import stepwatch
        x, y, z = (cupy.zeros(256, "f") for _ in range(3))
        def step():
            cupy.add(x, 1, out=y), cupy.add(y, 1, out=z)
            x[...] = z
        with cupy.cuda.Stream(non_blocking=True) as stream:
            with stepwatch.watch(kernels="exact"):
                step(), stream.synchronize()
                stream.begin_capture(), step()
                graph = stream.end_capture()
                graph.launch(), stream.synchronize()
            graph.launch(), stream.synchronize()
            say(x=float(x[0]))
        """)
    )
    assert seen == {"x": 6}


@pytest.mark.xfail(reason="Proton loads a second copy of CUPTI, whose subscribe returns error 39")
def test_proton_started_inside_a_watch_gets_its_profile(tmp_path):
    seen = with_torch(f"""
        import triton.profiler as proton
        x = torch.ones(256, device="cuda")
        with stepwatch.watch(kernels="exact") as w:
            x.add_(1), w.step()
            proton.start("{tmp_path}/profile")
            for _ in range(100):
                x.add_(1), w.step()
            proton.finalize()
        say(**w.report().to_dict())
    """)
    assert "handed over" in seen["warnings"][0]
    (kernel,) = json.loads((tmp_path / "profile.hatchet").read_text())[0]["children"]
    assert kernel["metrics"]["count"] == 100


def test_the_jax_profiler_started_inside_a_watch_gets_its_trace(tmp_path):
    pytest.importorskip("jax")
    code = f"""
        import json, jax, stepwatch
        step, x = jax.jit(jax.numpy.cos), jax.numpy.ones(64)
        with stepwatch.watch(kernels="exact") as w:
            step(x), w.step()
            with jax.profiler.trace("{tmp_path}"):
                for _ in range(100):
                    step(x).block_until_ready(), w.step()
        print(json.dumps(w.report().to_dict()))
    """
    record = results_of(code, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    assert "handed over" in record["warnings"][0]
    assert b"kernel_details" in next(tmp_path.rglob("*.xplane.pb")).read_bytes()


def test_run_gives_each_spawned_rank_its_record_also_for_triton_kernels(tmp_path):
    program = script(
        tmp_path,
        """
        import os, torch, triton, triton.language as tl

        @triton.jit
        def bump(x):
            tl.store(x, tl.load(x) + 1)

        def worker(rank):
            os.environ["RANK"] = str(rank)
            x = torch.zeros(1, device="cuda")
            for _ in range(30_000 + rank):
                bump[(1,)](x)
            assert x.item() == 30_000 + rank

        if __name__ == "__main__":
            torch.multiprocessing.spawn(worker, nprocs=2)
        """,
    )
    execute(*STEPWATCH, "run", "--perf-json", tmp_path / "perf.json", program)
    steps = {path.name: json.loads(path.read_text())["steps"] for path in tmp_path.glob("*.json")}
    assert steps == {"perf.rank0.gpu0.json": 30_000, "perf.rank1.gpu0.json": 30_001}


def test_a_data_loader_forks_its_workers_inside_a_watch():
    record = with_torch("""
        loader = torch.utils.data.DataLoader(torch.ones(400, 8), batch_size=4, num_workers=2)
        total = torch.zeros(4, 8, device="cuda")
        for batch in (w := stepwatch.watch(loader)):
            total += batch.cuda()
        say(**w.report().to_dict())
    """)
    assert (record["steps"], record["bound"], list(counts(record).values())) == (100, "host", [100])
    assert record["fetch_us_per_step"] > 0


def test_a_cpp_programs_ranges_give_its_steps_and_phases(tmp_path):
    source, saved = (
        Path(__file__).parents[2] / "benchmarks/programs/ranges.cu",
        tmp_path / "r.stepwatch",
    )
    execute("nvcc", "-arch=native", source, "-o", tmp_path / "ranges")
    result = execute(
        *STEPWATCH, "run", "--step", "timestep", "--save", saved, "--", tmp_path / "ranges"
    )
    truth, found = json.loads(result.stdout), stepwatch.report(saved)
    assert str(found) == result.stderr
    record = found.to_dict()
    assert (record["steps"], record["step_count_exact"]) == (truth["steps"], True)
    for name in ("total", "assemble", "output"):
        assert record[f"{name}_us_per_step"] == pytest.approx(truth[name], rel=0.03)


def test_a_recording_knows_each_syncs_stream_and_event(tmp_path):
    path = tmp_path / "run.stepwatch"
    with_cupy(f"""
        main, side = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
        for _ in stepwatch.watch(range(50), save={str(path)!r}, kernels="exact"):
            with side:
                spin(900)
            main.wait_event(side.record())
            with main:
                spin(300)
            main.synchronize()
        say()
    """)
    trace = stepwatch.report(path)._trace()
    streams = {track for wait in trace.waits.values() for track in wait[:2] if track >= 0}
    assert streams == set(trace.timeline.track[trace.work].tolist())
    assert stepwatch.whatif(path, scale={"spin": 2}).predicted_us_per_step == pytest.approx(
        2430, rel=0.04
    )


def test_compiled_work_keeps_its_passes_and_lines_through_a_recompilation(tmp_path):
    code = """
        import torch
        layers = [(torch.nn.Linear(2048, 2048), torch.nn.GELU()) for _ in range(3)]
        model = torch.nn.Sequential(*sum(layers, ()))
        optimizer = torch.optim.SGD(model.to("cuda", torch.bfloat16).parameters(), 1e-3)
        run = torch.compile(model, dynamic=False)
        for step in range(600):
            rows = 16384 if step < 300 else 14000
            loss = run(torch.ones(rows, 2048, device="cuda", dtype=torch.bfloat16)).mean()
            loss.backward(), optimizer.step(), optimizer.zero_grad()
        torch.cuda.synchronize()
    """
    record = record_of_run(tmp_path, script(tmp_path, code))
    assert (record["steps"], record["step_count_exact"]) == (600, True)
    assert [each["steps"] for each in record["apart"] if each["kind"] == "compilation"] == [[301]]
    products = [each for each in record["operators"] if each["name"].endswith("mm")]
    backward = sum(each["backward_us"] for each in products) / sum(e["gpu_us"] for e in products)
    assert backward == pytest.approx(5 / 8, abs=0.08)  # the first layer's input has no gradient
    assert max(record["lines"], key=lambda line: line["gpu_us"])["line"] == 9


def test_a_leak_has_its_rate_and_its_line_and_the_gpu_its_health(tmp_path):
    code = """
        import time, torch
        model = torch.nn.Linear(1024, 1024).cuda()
        optimizer, kept = torch.optim.SGD(model.parameters(), 0.01), []
        for _ in range(500):
            output = model(torch.ones(1024, 1024, device="cuda"))
            kept.append(output.detach().clone())
            output.sum().backward(), optimizer.step(), time.sleep(0.01)
        assert not torch._C._cuda_isHistoryEnabled()
    """
    record = record_of_run(tmp_path, script(tmp_path, code))
    memory, health = record["memory"], record["gpu_health"]
    assert (memory["growth_bytes"], memory["line"]) == (pytest.approx(4 << 20, rel=0.05), 7)
    assert 500 << 22 < memory["allocated_bytes"] <= memory["reserved_bytes"] <= memory["peak_bytes"]
    assert 0 < health["clock_mhz"] <= health["max_clock_mhz"] and health["power_w"] > 0
