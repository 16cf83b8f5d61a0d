"""Memory, and the GPU's state."""

import json
import sys

import numpy as np
import pytest
from helpers import STEPWATCH, execute, script

import stepwatch
from stepwatch.analysis.health import Curve, steady_growth
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.vitals import VitalsLog

GB = 10**9
ON_A_GPU = """
import json, os, stepwatch
from fake import *
def nvml(clock=1980, reasons=0, used=10**9, others=0, hidden=0, **more):
    own = os.getpid() + hidden
    running = [dict(pid=own, usedGpuMemory=used), *[dict(pid=7, usedGpuMemory=1)] * bool(others)]
    shares = [dict(pid=own, smUtil=100 - others), dict(pid=7, smUtil=others)]
    with open("draft", "w") as file:
        json.dump(dict(ClockInfo=clock, MaxClockInfo=1980, CurrentClocksThrottleReasons=reasons,
            ComputeRunningProcesses=running, ProcessUtilization=shares,
            MemoryInfo=dict(free=8 * 10**10 - used, total=8 * 10**10), **more), file)
    os.replace("draft", os.environ["FAKE_NVML"])
start()
solve, search = kernels(solve=0), kernels(search=0)
for step in stepwatch.watch(range(200), quiet=True):
    solve[0].ns = 10**7
    {}
    launch(solve), finish()
"""


def on_a_gpu(folder, fake_cuda, body):
    (folder / "nvml.json").write_text("{}")
    command = ("run", "--save", "r.stepwatch", "--perf-json", "p.json")
    environment = fake_cuda | {"FAKE_NVML": str(folder / "nvml.json")}
    program = script(folder, ON_A_GPU.format(body))
    execute(*STEPWATCH, *command, program, env=environment, cwd=folder)
    return stepwatch.report(folder / "r.stepwatch")


def findings(report, cause):
    return [each for each in report.to_dict()["findings"] if each["cause"] == cause]


def test_a_gpu_at_its_usual_power_cap_is_healthy_and_what_nvml_lacks_is_null(fake_cuda, tmp_path):
    report = on_a_gpu(tmp_path, fake_cuda, "nvml(1400, 4)")
    memory, health = (report.to_dict()[key] for key in ("memory", "gpu_health"))
    assert (memory["peak_bytes"], memory["capacity_bytes"], memory["growth_bytes"]) == (
        GB,
        80 * GB,
        0,
    )
    assert (health["clock_mhz"], health["throttle_reasons"]) == (1400, ["power cap"])
    assert (health["power_w"], health["sm_active_pct"]) == (None, None)
    assert findings(report, "memory") == findings(report, "device") == []
    for each in (report, stepwatch.report(tmp_path / "p.json")):
        assert "GPU memory: peak 1.00 GB of 80.0 GB, level" in str(each)
    assert "The GPU&#39;s clock, by step" in report.to_html()


@pytest.mark.parametrize(("hidden", "whose"), [(0, "process (PID 7) has"), (10**6, "process has")])
def test_a_competitor_is_priced_also_from_a_container(hidden, whose, fake_cuda, tmp_path):
    (found,) = findings(
        on_a_gpu(tmp_path, fake_cuda, f"nvml(others=40, hidden={hidden})"), "device"
    )
    assert f"{whose} this GPU for 40%" in found["message"]
    assert found["gain_us"] == pytest.approx(4000, rel=0.3)
    assert "finding 1 is fixed: the GPU is" in str(
        stepwatch.whatif(tmp_path / "r.stepwatch", fix=1)
    )


def test_a_leak_on_the_gpu_has_its_rate_and_the_steps_left(fake_cuda, tmp_path):
    report = on_a_gpu(tmp_path, fake_cuda, "nvml(used=(step + 1) * 10**8)")
    memory = report.to_dict()["memory"]
    assert (memory["growth_bytes"], memory["steps_left"]) == pytest.approx((1e8, 600), rel=0.1)
    assert "GPU memory grows by" in findings(report, "memory")[0]["message"]


def test_throttling_explains_slow_steps(fake_cuda, tmp_path):
    body = "hot = step in (90, 91, 92); nvml(*(300, 0x40) * hot); solve[0].ns *= 20 if hot else 1"
    report = on_a_gpu(tmp_path, fake_cuda, body)
    slow = {row["index"]: row["kind"] for row in report.to_dict()["slow_steps"]}
    assert [slow.get(step) for step in (91, 92, 93)] == ["throttling"] * 3
    assert "(heat)" in findings(report, "device")[0]["message"]


def test_drift_names_the_kernel_that_grew_and_its_line(fake_cuda, tmp_path):
    report = on_a_gpu(tmp_path, fake_cuda, "search[0].ns = step * 10**5; launch(search)")
    drift = report.to_dict()["drift"]
    assert (drift["kernel"], drift["line"]) == ("search", 17)


@pytest.mark.parametrize(("kept", "growth"), [(1000, 2e6), (1, 0)], ids=["leak", "level"])
def test_a_watch_follows_the_hosts_memory(kept, growth, tmp_path):
    code = f"""
        import collections, json, time, stepwatch
        kept = collections.deque(maxlen={kept})
        for _ in (w := stepwatch.watch(range(200))):
            kept.append(b"x" * 2_000_000), time.sleep(0.012)
        print(json.dumps([w.report().to_dict(), w.metrics()]))
    """
    record, metrics = json.loads(execute(sys.executable, script(tmp_path, code)).stdout)
    memory, causes = record["memory"], [each["cause"] for each in record["findings"]]
    assert (memory["of"], memory["growth_bytes"]) == ("host", pytest.approx(growth, rel=0.1))
    assert ("memory" in causes) == bool(growth) and record["gpu_health"] is None
    assert 200 * growth < memory["peak_bytes"] == metrics["host_memory_peak_bytes"]


@pytest.mark.parametrize("readings", [6, 12, 40, 250])
def test_only_what_keeps_rising_is_growth(readings):
    random, steps = np.random.default_rng(readings), np.linspace(0, 1000, readings)

    def growth(values):
        return steady_growth(Curve(steps, values.astype(np.int64)), 16 << 20)

    assert growth(GB + 1e6 * steps) == pytest.approx(1e6, rel=0.01)
    assert growth(GB * np.minimum(1, steps / 400)) == growth(GB * (steps > 500)) == 0
    for shaped in (lambda noise: noise, np.maximum.accumulate):
        assert sum(growth(shaped(GB * random.random(readings))) > 0 for _ in range(200)) <= 1


def test_three_days_of_readings_stay_few_and_even_and_keep_their_peak():
    log, seconds = VitalsLog(), 72 * 3600
    for second in range(0, seconds, 2):
        log.add(
            second * 10**9,
            0,
            {Gauge.OWN_MEMORY: 9 if second == 1234 else 1, Gauge.RETRIES: second // 60},
        )
    times, _, peak = log.vitals().series[0, Gauge.OWN_MEMORY]
    assert len(times) <= 256 and np.diff(times).max() < seconds * 1e9 / 60 and peak == 9
    assert times[-1] == (seconds - 2) * 10**9 and len(log.vitals().episodes) == 200
