"""Launches that a program makes by itself, on real OpenCL and WebGPU drivers."""

import time

import pytest
from helpers import counts, python, results_of
from programs import OPENCL, WEBGPU

import stepwatch
from stepwatch.collect.devices.opencl.source import CheckedClock
from stepwatch.demos import life


@pytest.fixture(params=["opencl", "webgpu"])
def program(request):
    request.getfixturevalue(request.param)
    return {"opencl": OPENCL, "webgpu": WEBGPU}[request.param]


@pytest.mark.parametrize("library_first", [True, False])
def test_the_profile_counts_every_kernel_whichever_import_is_first(program, library_first):
    imports, rest = program.split("\n\n", 1)
    order = [imports, "import stepwatch"][:: 1 if library_first else -1]
    code = "\n".join([*order, rest]) + (
        "launch('light'); stepwatch.kernels.reset()\n"
        "for _ in range(5): launch('heavy'), launch('light'), launch('light')\n"
        "import json; print(json.dumps(stepwatch.kernels.report()))"
    )
    rows = results_of(code, env={"STEPWATCH_PROFILE": "1"})
    assert {name: count for name, count, _ in rows} == {"heavy": 5, "light": 10}
    assert rows[0][2] >= rows[1][2] > 0


def test_shapes_are_kept_apart_in_the_table_at_exit(program):
    code = f"import stepwatch\n{program}for size in (64, 128, 128): launch('light', size)"
    lines = python(code, env={"STEPWATCH_PROFILE": "shapes"}).stderr.splitlines()
    assert sorted(line.split()[2] for line in lines if line.startswith("  light [")) == ["1", "2"]


def test_a_profile_setting_that_means_nothing_is_named():
    result = python(
        "import stepwatch; print(stepwatch.kernels.enabled())", env={"STEPWATCH_PROFILE": "yes"}
    )
    assert result.stdout == "False\n"
    assert "must be 0, 1 or shapes, not 'yes'" in result.stderr


def test_without_a_clock_dispatches_are_counted_and_the_remedy_is_named(program):
    record = results_of(
        f"{program}import json, stepwatch\n"
        "for _ in (w := stepwatch.watch(range(4))): launch('light')\n"
        "print(json.dumps(w.report().to_dict()))"
    )
    assert list(counts(record).values()) == [4]
    assert (record["gpu_exec_recorded"], record["bound"]) == (False, "unknown")
    assert "has no clock" in record["warnings"][0]


def test_a_watch_follows_the_program_and_sees_its_waits(program):
    indented = program.replace("\n", "\n    ")
    record = results_of(
        f"import json, stepwatch\nwith stepwatch.watch() as w:\n    {indented}"
        "for _ in range(30):\n"
        "        with w.phase('load'): read()\n"
        "        launch('heavy'); w.step()\n"
        "print(json.dumps(w.report().to_dict()))"
    )
    assert record["backend"] in ("opencl", "webgpu")
    assert counts(record) == {"heavy": 30}
    assert record["load_us_per_step"] < record["gpu_wait_spin_us_per_step"]


@pytest.mark.parametrize("name", ["opencl", "webgpu"])
def test_pauses_of_the_host_are_not_device_time(request, name):
    device = request.getfixturevalue(name)
    board = life.new_board(device, 16)
    assert life.matches_numpy(device, board)
    with stepwatch.watch(device=device.native) as w:
        for _ in range(20):
            time.sleep(0.01)
            with w.batch() as native:
                board.step(native)
    record = w.report().to_dict()
    assert record["bound"] == "host"
    assert record["gpu_exec_recorded"]


def test_the_libraries_are_left_as_they_were_found(opencl, webgpu):
    import pyopencl
    from wgpu.backends import wgpu_native

    def functions():
        return pyopencl._cl.enqueue_nd_range_kernel, dict(vars(wgpu_native.GPUQueue))

    before = functions()
    with stepwatch.watch():
        with stepwatch.watch():
            pass
        assert functions() != before
    assert functions() == before


def test_nested_watches_each_see_their_own_launches(opencl):
    board = life.new_board(opencl, 16)
    for _ in (outer := stepwatch.watch(range(3), device="opencl")):
        board.step(opencl.native)
        for _ in (inner := stepwatch.watch(range(4), device=opencl.native)):
            board.step(opencl.native)
    assert (counts(outer.report().to_dict()), counts(inner.report().to_dict())) == (
        {"life": 15},
        {"life": 4},
    )


def test_dispatches_in_one_pass_share_its_time_and_are_marked(webgpu):
    code = (
        f"import stepwatch, json\nw = stepwatch.watch()\n{WEBGPU}"
        "launch('heavy', also='light'); w.step(); w.close()\n"
        "print(json.dumps(w.report().to_dict()))"
    )
    first, second = results_of(code)["kernels"]
    assert first["estimated"]
    assert second["estimated"]
    assert first["total_ns"] == pytest.approx(second["total_ns"], abs=1)


def test_more_passes_than_one_query_set_holds_and_some_never_submitted(webgpu):
    board = life.new_board(webgpu, 16)
    with stepwatch.watch(device=webgpu.native, kernels="exact") as w:
        for steps in (2500, 1, 300):
            board.step(webgpu.native.create_command_encoder())
            with w.batch(steps) as encoder:
                for _ in range(steps):
                    board.step(encoder)
    record = w.report().to_dict()
    assert (counts(record), record["invalid_records"]) == ({"life": 2801}, 0)


@pytest.mark.parametrize("period", [1, 125 / 3])
def test_an_opencl_clock_that_counts_ticks_is_caught(period):
    clock = CheckedClock()
    for time_ns in (1_000_000, 1_100_000, 9_000_000):
        clock.compare(time_ns, round((time_ns + 5000) / period), time_ns + 10_000)
    assert clock.period_ns == pytest.approx(period, rel=0.01)


def test_the_queue_class_still_behaves_while_it_hands_out_clocks(opencl):
    import pyopencl as cl

    with stepwatch.watch():

        class Queue(cl.CommandQueue):
            def __init__(self, context):
                super().__init__(context)

        made = cl.CommandQueue(opencl.native.context)
        assert made.properties & cl.command_queue_properties.PROFILING_ENABLE
        for queue in (
            made,
            opencl.native,
            Queue(made.context),
            cl.CommandQueue.from_int_ptr(made.int_ptr),
        ):
            assert isinstance(queue, cl.CommandQueue | None)


def test_with_kernels_off_the_device_is_still_named_and_there_is_no_verdict(program):
    record = results_of(
        f"{program}import json, stepwatch\n"
        "for _ in (w := stepwatch.watch(range(4), kernels='off')): launch('heavy'); read()\n"
        "print(json.dumps(w.report().to_dict()))"
    )
    assert record["backend"] in ("opencl", "webgpu")
    assert (record["bound"], record["kernels"]) == ("unknown", [])


def test_an_await_is_a_wait_and_destroying_the_device_loses_nothing(webgpu):
    record = results_of(f"""import asyncio, json, stepwatch
w = stepwatch.watch()
{WEBGPU}
async def main():
    for _ in range(20):
        with w.phase("await"):
            launch("heavy")
            await device.queue.on_submitted_work_done_async()
        w.step()
asyncio.run(main())
device.destroy()
w.close()
print(json.dumps(w.report().to_dict()))
""")
    assert (counts(record), record["warnings"]) == ({"heavy": 20}, [])
    assert record["gpu_wait_spin_us_per_step"] > record["gpu_exec_us_per_step"] / 4


def test_a_shader_that_is_compiled_again_keeps_its_name_and_another_gets_its_own(webgpu):
    gpu, shader = webgpu.native, "@compute @workgroup_size({}) fn main() {{}}"
    with stepwatch.watch(device=gpu) as w:
        for size in (1, 1, 2):
            stage = {
                "module": gpu.create_shader_module(code=shader.format(size)),
                "entry_point": "main",
            }
            with w.batch() as encoder:
                compute = encoder.begin_compute_pass()
                compute.set_pipeline(gpu.create_compute_pipeline(layout="auto", compute=stage))
                compute.dispatch_workgroups(1)
                compute.end()
    found = counts(w.report().to_dict())
    assert (found["main"], sorted(found.values())) == (2, [1, 2])
