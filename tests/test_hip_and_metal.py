"""The real hip-python on a stand-in runtime, and a stand-in for PyObjC's Metal."""

import ast
import re
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import counts, results_of

needs_hip = pytest.mark.skipif(not find_spec("hip"), reason="needs hip-python")
BOTH = [pytest.param("hip", marks=needs_hip), "metal"]
PRELUDE = """
import json, time
import numpy as np
import stepwatch
from stepwatch.demos import boids, life, portable
from stepwatch.collect.devices import registry

device = registry.discover({backend!r})[0]
# A thread in 64 sleeps, so that the device's time is known however busy the host is.
program = portable.program(
    device,
    dict(slow="if (!index) usleep(3000);", add="if (!index) first[0] += second[0];"),
    np.zeros(64, np.uint32),
)
def say(*values):
    print(json.dumps(values))
"""


@pytest.fixture
def run(stand_ins):
    def run(backend, code, **variables):
        program = PRELUDE.format(backend=backend) + textwrap.dedent(code)
        return results_of(program, env=stand_ins | variables)

    return run


@pytest.mark.parametrize(
    ("backend", "split"),
    [pytest.param("hip", "0", marks=needs_hip), ("metal", "0"), ("metal", "1")],
)
def test_the_contract_holds(run, backend, split):
    code = "from stepwatch.demos.contract.trial import outcomes; say(*outcomes(device.backend, 0))"
    assert [failure for _, failure in run(backend, code, STEPWATCH_METAL_SPLIT=split)] == [None] * 7


@pytest.mark.parametrize("backend", BOTH)
def test_both_demos_match_numpy(run, backend):
    code = """
        life._GPU_SIZE, boids._GPU_BIRDS = 256, 512
        say(*[[r.to_dict(), ok] for r, ok in (m.run(device, 0.3, None) for m in (life, boids))])
    """
    for record, is_right in run(backend, code):
        assert is_right and record["backend"] == backend and record["steps"]


@needs_hip
def test_hip_follows_the_programs_stream_and_claims_only_what_events_know(run):
    code = """
        from hip import hip
        before = hip.hipStreamSynchronize
        hip.hipSetDevice(1)
        stream = hip.hipStreamCreateWithFlags(0)[1]
        hip.hipSetDevice(0)
        def measured(kernel, pause):
            for _ in (w := stepwatch.watch(range(80))):
                time.sleep(pause)
                for _ in range(3):
                    program.launch(stream, kernel, 64)
                hip.hipStreamSynchronize(stream)
            return w.report().to_dict()
        busy = measured("slow", 0)
        if busy["bound"] == "unknown":  # as it should be, if the host was held up
            busy = measured("slow", 0)
        records = busy, measured("add", 0.003)
        say(*records, hip.hipStreamSynchronize is before, hip.hipGetDevice()[1])
    """
    busy, idle, is_restored, current = run("hip", code)
    assert (busy["backend"], busy["device"], busy["kernels"]) == ("hip", "stand-in AMD GPU 1", [])
    assert busy["bound"] == "gpu" and busy["gpu_exec_us_per_step"] > 8_000
    assert (idle["bound"], idle["gpu_exec_recorded"]) == ("unknown", False)
    assert "events cannot tell GPU time from idle time" in idle["warnings"][0]
    assert is_restored and current == 0


@needs_hip
def test_hip_leaves_a_capture_valid_and_forgets_a_destroyed_stream(run):
    code = """
        from hip import hip
        stream = hip.hipStreamCreateWithFlags(1)[1]
        with stepwatch.watch() as w:
            def steps(launch):
                for _ in range(4):
                    launch and program.launch(stream, "slow", 64)
                    time.sleep(0.003)
                    w.step()
            steps(True)
            hip.hipStreamBeginCapture(stream, hip.hipStreamCaptureMode.hipStreamCaptureModeGlobal)
            steps(True)
            status = hip.hipStreamEndCapture(stream)[0]
            hip.hipStreamDestroy(stream)
            steps(False)
        say(status, w.report().to_dict()["warnings"])
    """
    status, warnings = run("hip", code)
    assert status == 0 and not any("stopped" in words for words in warnings)


@needs_hip
def test_hip_leaves_another_threads_capture_valid(run):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from hip import hip
        ours, theirs = (hip.hipStreamCreateWithFlags(1)[1] for _ in range(2))
        mode, other = hip.hipStreamCaptureMode.hipStreamCaptureModeGlobal, ThreadPoolExecutor(1)
        other.submit(hip.hipStreamBeginCapture, theirs, mode).result()
        for _ in stepwatch.watch(range(8), device=ours):
            program.launch(ours, "slow", 64)
            time.sleep(0.003)
        say(other.submit(hip.hipStreamEndCapture, theirs).result()[0])
    """
    assert run("hip", code) == [0]


@needs_hip
def test_a_hip_fault_names_the_last_step_that_ran(run):
    code = """
        import ctypes
        loop = stepwatch.Loop(lambda stream: program.launch(stream, "add", 64), device.native)
        loop.run(steps=30)
        ctypes.CDLL("libamdhip64.so").stand_in_fault()
        try:
            loop.run(steps=30)
        except stepwatch.LostWorkError as error:
            say(str(error), error.last_step)
    """
    words, last_step = run("hip", code)
    assert "hipErrorLaunchFailure" in words and last_step == 30


MIXED_BUFFER = """
    total, fired = program.buffers[0], []
    with stepwatch.watch(device=device.native) as w:
        for _ in range(10):
            with w.batch() as commands:
                commands.addCompletedHandler_(lambda _: fired.append(total._memory[4]))
                encoder, number = commands.computeCommandEncoder(), np.zeros(1, np.uint32)
                encoder.setBuffer_offset_atIndex_(total, 0, 0)
                encoder.setBufferOffset_atIndex_(4, 0)
                for name, value in (("add", 1), ("slow", 5), ("add", 2)):
                    encoder.setLabel_(name)
                    encoder.setComputePipelineState_(program._pipelines[name])
                    number[0] = value
                    encoder.setBytes_length_atIndex_(number, 4, 1)
                    number[0] = 99
                    encoder.dispatchThreadgroups_threadsPerThreadgroup_((1, 1, 1), (64, 1, 1))
                encoder.endEncoding()
    say(w.report().to_dict(), int(program.read()[1]), list(map(ord, fired)))
"""


@pytest.mark.parametrize("split", [False, True])
def test_metal_shares_a_buffers_time_or_gives_each_dispatch_a_buffer(run, split):
    record, total, seen_by_handlers = run("metal", MIXED_BUFFER, STEPWATCH_METAL_SPLIT="1" * split)
    rows = {row["name"]: row for row in record["kernels"]}
    assert total == 30 and seen_by_handlers == list(range(3, 31, 3))
    assert counts(record) == {"add": 20, "slow": 10}
    assert rows["slow"]["estimated"] != split
    assert any("inflated" in words for words in record["warnings"]) == split
    assert sum(row["total_ns"] for row in rows.values()) >= 10 * 3_000_000
    if split:
        assert rows["slow"]["total_ns"] >= 10 * 3_000_000
    else:
        assert rows["add"]["total_ns"] == pytest.approx(2 * rows["slow"]["total_ns"], rel=1e-3)


def test_metal_survives_what_would_abort_or_hang_it(run):
    code = """
        errors = set()
        with stepwatch.watch(device=device.native) as w:
            for _ in range(70):
                for misuse in ("commit", "waitUntilCompleted"):
                    try:
                        with w.batch() as commands:
                            commands.computeCommandEncoder()
                            getattr(commands, misuse)()
                    except stepwatch.StepwatchError as error:
                        errors.add(str(error))
            with w.batch() as commands:
                assert type(commands.__pyobjc_object__).__module__ == "Metal"
            commands.waitUntilCompleted()
        with stepwatch.Loop(lambda c: program.launch(c, "add", 64), "metal", None, batch=1) as loop:
            say(sorted(errors), w.report().to_dict(), loop.run(steps=300).to_dict())
    """
    errors, watched, unpaced = run("metal", code)
    assert [words.rpartition(" ")[2] for words in errors] == ["commit()", "waitUntilCompleted()"]
    assert counts(watched) == {"[encoded by another library]": 1}
    assert counts(unpaced) == {"add": 300}


@pytest.mark.parametrize(("fate", "cause"), [("error", "GPU Timeout"), ("dropped", "dropped")])
def test_a_failed_or_dropped_metal_buffer_is_never_a_fast_step(run, fate, cause):
    code = f"""
        import Metal
        Metal.fate["doomed"], numbers = {fate!r}, iter(range(100))
        def step(commands):
            program.launch(commands, "add", 64)
            if next(numbers) == 35:
                commands.setLabel_("doomed")
        try:
            stepwatch.Loop(step, device.native, batch=10).run(steps=100)
        except stepwatch.LostWorkError as error:
            say(str(error), error.last_step)
    """
    words, last_step = run("metal", code)
    assert cause in words and last_step == 30


def test_a_watch_says_that_it_cannot_see_a_programs_own_metal_buffers(run):
    code = "w = stepwatch.watch(range(3)); list(w); say(*w.report().to_dict()['warnings'])"
    assert "only through w.batch" in run("metal", code)[0]


def test_every_selector_of_the_stand_in_is_one_of_pyobjcs():
    metadata = Path(sys.prefix) / "macos" / "Metal" / "_metadata.py"
    if not metadata.exists():
        pytest.skip("needs PyObjC's wheel for macOS, which `make test` unpacks")
    real = set(re.findall(r'b"NSObject",\s*b"([\w:]+)"', metadata.read_text()))
    source = ast.parse((Path(__file__).with_name("stand_ins") / "Metal.py").read_text())
    methods = [
        method
        for each in source.body
        if isinstance(each, ast.ClassDef)
        for method in each.body
        if isinstance(method, ast.FunctionDef) and not method.name.startswith("_")
    ]
    assert len(methods) > 20
    for method in methods:
        assert method.name.replace("_", ":") in real
        assert method.name.count("_") == len(method.args.args) - 1
