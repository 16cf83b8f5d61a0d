"""`Loop` on each real device that is present."""

import json

import numpy as np
import pytest
from helpers import counts, results_of

import stepwatch
from stepwatch.collect.devices import ceiling
from stepwatch.demos import life, shaders
from stepwatch.demos.frames import Frames


@pytest.fixture(params=["cpu", "opencl", "webgpu", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


def plain_life(device, steps):
    board = life.new_board(device, 64)
    for _ in range(steps):
        ceiling.submit(device, board.step, 1)
        device.wait()
    return board.read()


@pytest.mark.parametrize("batch", [None, 150])
def test_life_after_paced_steps_equals_life_after_plain_ones(device, batch):
    board = life.new_board(device, 64)
    with stepwatch.Loop(board.step, device.native or device.backend, batch=batch) as loop:
        loop.step_once()
        with Frames(device):
            loop.play()
            loop.pause()
        record = loop.run(steps=301).to_dict()
    assert board.read().any()
    assert (board.read() == plain_life(device, loop.status().steps)).all()
    assert json.loads(json.dumps(record))["steps"] == 301
    assert record["paced_by"] == ("device clock" if device.clock else "completion times")
    assert record["transfer_count"] == 0
    assert set(counts(record)) == ({"life"} if device.clock else set())


def test_the_steps_before_an_exception_have_run(device):
    board, left = life.new_board(device, 64), iter(range(25))

    def step(native):
        next(left)
        board.step(native)

    with stepwatch.Loop(step, device, batch=10) as loop, pytest.raises(StopIteration):
        loop.run(steps=100)
    assert (board.read() == plain_life(device, 25)).all()


def test_an_opencl_queue_with_no_clock_is_paced_from_completion_times(opencl):
    import pyopencl as cl

    queue, board = cl.CommandQueue(opencl.native.context), life.new_board(opencl, 64)
    with stepwatch.Loop(board.step, queue) as loop:
        record = loop.run(steps=500).to_dict()
    assert (record["paced_by"], record["gpu_exec_recorded"]) == ("completion times", False)
    assert (board.read() == plain_life(opencl, 500)).all()


def test_blocking_opencl_calls_return_beside_a_loop_that_never_lets_the_queue_empty(opencl):
    import pyopencl as cl

    queue, board, other = opencl.native, life.new_board(opencl, 256), life.new_board(opencl, 64)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 64)
    with stepwatch.Loop(board.step, queue, target_ms=50) as loop:
        loop.play()
        loop.report()
        for value in range(5):
            cl.enqueue_copy(queue, buffer, np.full(16, value, np.int32))
            queue.finish()
            mapped, _ = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, 16, np.int32)
            assert (mapped == value).all() and board.read().any()
            mapped.base.release()
        with stepwatch.Loop(other.step, queue) as second:
            record = second.run(steps=20).to_dict()
        assert loop.status().state == "playing"
    assert (other.read() == plain_life(opencl, 20)).all()
    assert not any("still working" in words for words in record["warnings"])


def test_steps_of_many_passes_get_shorter_submissions(webgpu):
    board = life.new_board(webgpu, 16)

    def step(encoder):
        for _ in range(100):
            board.step(encoder)

    with stepwatch.Loop(step, webgpu.native, batch=12) as loop:
        record = loop.run(steps=12).to_dict()
    assert (record["batches"], record["submission_count"]) == (1, 3)
    with stepwatch.watch(device=webgpu.native) as w, w.batch(steps=6) as encoder:
        for _ in range(6):
            step(encoder)
    assert ceiling.TOO_MANY_PASSES in w.report().to_dict()["warnings"]


@pytest.mark.parametrize("every", [1, 7])
def test_a_step_that_writes_to_the_queue_sees_its_own_value_or_is_warned(webgpu, every):
    gpu, steps = webgpu.native, iter(range(40))
    code = """
        @group(0) @binding(0) var<storage, read_write> cells: array<u32>;
        @compute @workgroup_size(1) fn add() { cells[1] += cells[0]; }
    """
    cells = gpu.create_buffer(size=8, usage="STORAGE|COPY_DST|COPY_SRC")
    pipeline = shaders.compute_pipeline(gpu, code, "add")
    group = shaders.bind(gpu, pipeline, [cells])

    def step(encoder):
        if not (number := next(steps)) % every:
            gpu.queue.write_buffer(cells, 0, np.array([number], np.uint32))
        shaders.dispatch(encoder, pipeline, group, 1)

    with stepwatch.Loop(step, gpu, batch=20) as loop:
        warnings = " ".join(loop.run(steps=40).to_dict()["warnings"])
    assert ("ahead of earlier steps" in warnings) == (every > 1)
    assert every > 1 or gpu.queue.read_buffer(cells).cast("I")[1] == sum(range(40))


def test_a_submission_that_webgpu_silently_drops_is_caught(webgpu, monkeypatch):
    board, queue, calls = life.new_board(webgpu, 64), webgpu.native.queue, []

    def step(encoder):
        calls.append(board.step(encoder))
        if len(calls) == 95:
            monkeypatch.setitem(vars(queue), "submit", lambda buffers: vars(queue).pop("submit"))

    loop = stepwatch.Loop(step, webgpu.native, batch=10)
    with loop, pytest.raises(stepwatch.LostWorkError, match=r"dropped .* is 90$"):
        loop.run(steps=200)
    vars(queue)["submit"] = None  # for monkeypatch to remove


def test_a_destroyed_webgpu_device_is_an_error(webgpu):
    seen = results_of("""
        import json, stepwatch
        from stepwatch.demos import life
        from stepwatch.collect.devices import registry
        device = registry.discover("webgpu")[0]
        loop = stepwatch.Loop(life.new_board(device, 64).step, device.native)
        loop.run(steps=30)
        device.native.destroy()
        try:
            loop.run(steps=30)
        except stepwatch.LostWorkError as error:
            print(json.dumps(error.last_step))
    """)
    assert seen == 30


def test_a_step_that_raises_inside_a_pass_says_which_steps_were_lost(webgpu):
    board, left = life.new_board(webgpu, 64), iter(range(25))

    def step(encoder):
        board.step(encoder)
        unfinished = encoder.begin_compute_pass()
        next(left)
        unfinished.end()

    with stepwatch.Loop(step, webgpu.native, batch=10) as loop:
        with pytest.raises(StopIteration) as caught:
            loop.run(steps=100)
        (note,) = caught.value.__notes__
        assert note.endswith("the last step known to have run is 20")
        assert loop.status().state == "failed"


def test_a_paced_cuda_loop_takes_one_window_and_runs_in_a_row_share_it(fake_cuda):
    seen = results_of(
        """
        import time, stepwatch
        from fake import *
        start()
        def attaches(kernel, runs, seconds):
            before = flag("attaches").value
            with stepwatch.Loop(lambda _: launch(kernel, 1), "cuda") as loop:
                records = [loop.run(seconds=seconds).to_dict() for _ in range(runs)]
            return [flag("attaches").value - before, flag("attached").value, records]
        say(slow=attaches(kernels(slow=500_000), 3, 0.1), tiny=attaches(kernels(tiny=100), 2, 1))
        """,
        env={**fake_cuda, "STEPWATCH_BUDGET": "5"},
    )
    assert (seen["slow"][:2], seen["tiny"][:2]) == ([1, 0], [2, 0])
    for record in seen["slow"][2]:
        assert counts(record) == {"slow": record["steps"]}
    for record in seen["tiny"][2]:
        assert (record["gpu_windows"], record["profiler_attached"]) == (1, False)
