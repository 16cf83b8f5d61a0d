"""A running program, seen through `top`, Prometheus and `w.metrics()`."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

import pytest
from helpers import STEPWATCH, execute, script, status_of
from prometheus_client.parser import text_string_to_metric_families
from simulated_device import SimulatedDevice

import stepwatch
from stepwatch.collect.publishing import prefix
from stepwatch.live.reading import measured_processes

ODD_NAME = 'a "quoted"\nname\\'
ON_THE_FAKE = f"""
    import os, sys
    from fake import *
    start()
    work = kernels(**{{{ODD_NAME!r}: 1_000_000}})
    print(os.getpid(), flush=True)
    while True:
        time.sleep(0.004)
        launch(work), finish()
"""
WATCHED = """
    import itertools, os, time, stepwatch
    for step in stepwatch.watch(itertools.count(), quiet=True):
        time.sleep(0.004)
        if step == 200: print(os.getpid(), flush=True)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetched(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}", timeout=20) as page:
        return page.read().decode()


def soon(find, seconds=40):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := find():
                return found
        time.sleep(0.2)
    pytest.fail("it never came")


@contextmanager
def running(*command, env=None, **options):
    command, env = list(map(str, command)), os.environ | (env or {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def top(*arguments):
    return execute(*STEPWATCH, "top", *arguments).stdout


def test_top_shows_a_watch_whatever_other_readers_do_and_a_kill_leaves_nothing(tmp_path):
    with running(sys.executable, script(tmp_path, WATCHED)) as process:
        pid, stalled = int(process.stdout.readline()), socket.socket(socket.AF_UNIX)
        stalled.connect(f"\0{prefix()}{pid}")
        for _ in range(10):
            with socket.socket(socket.AF_UNIX) as dying:
                dying.connect(f"\0{prefix()}{pid}")
        record = json.loads(top(pid, "--once", "--json"))
        assert (record["steps"] > 200, record["findings"][0]["line"]) == (True, 4)
        assert "Now: " in (shown := top(pid, "--once")) and "program.py:4 <module>" in shown
        (row,) = [each for each in json.loads(top("--json"))["programs"] if each["pid"] == pid]
        assert row["command"].endswith("program.py") and row["steps"] >= record["steps"]
        stalled.close()
    assert pid not in measured_processes()
    assert status_of("top", pid) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_nothing(tmp_path):
    with running(sys.executable, script(tmp_path, WATCHED)) as process:
        name = f"\0{prefix()}{int(process.stdout.readline())}"
        code = f"""import os, socket
os.setuid(65534)
(reader := socket.socket(socket.AF_UNIX)).connect({name!r})
print(socket.recv_fds(reader, 1, 9)[:2])"""
        assert execute(sys.executable, "-c", code).stdout == "(b'', [])\n"


def test_prometheus_scrapes_a_run_and_top_finds_it_by_its_program(fake_cuda, tmp_path):
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Prometheus is not installed")
    ours, theirs = free_port(), free_port()
    job = {"job_name": "job", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error")
    with (
        running("prometheus", f"--web.listen-address=127.0.0.1:{theirs}", *flags, cwd=tmp_path),
        running(
            *STEPWATCH, "run", "--metrics", ours, script(tmp_path, ON_THE_FAKE), env=fake_cuda
        ) as run,
    ):
        program = int(run.stdout.readline())
        query = "api/v1/query?query=stepwatch_steps_total"
        (series,) = soon(lambda: json.loads(fetched(theirs, query))["data"]["result"])
        assert float(series["value"][1]) > 0
        execute("promtool", "check", "metrics", input=(text := fetched(ours, "metrics")))
        families = {each.name: each.samples for each in text_string_to_metric_families(text)}
        assert [s.labels["kernel"] for s in families["stepwatch_kernel_time_ratio"]] == [ODD_NAME]
        record = json.loads(top(program, "--json"))
        assert (record["backend"], record["gpu_exec_us_per_step"]) == (
            "cuda",
            pytest.approx(1000, rel=0.05),
        )


def test_a_port_in_use_is_reported_before_the_program_starts(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert status_of("run", "--metrics", port, "--", "touch", tmp_path / "ran") == 2
        with pytest.raises(stepwatch.StepwatchError, match="already in use"):
            stepwatch.watch(metrics=port)
    assert "already in use" in capsys.readouterr().err and not (tmp_path / "ran").exists()
    assert status_of("run", "--metrics", "http", "--", "true") == 2


def test_a_watch_gives_its_recent_figures_and_frees_its_port():
    device, port = SimulatedDevice(), free_port()
    with stepwatch.watch(device=device, metrics=port, quiet=True) as w:
        for ns in [100_000_000] * 100 + [200_000_000] * 100:
            device.queue.launch("k", ns // 2), w.wait(), device.queue.host_work(ns // 2), w.step()
        found = w.metrics()
        assert 'stepwatch_steps_total{gpu="0",rank="0"} 200.0' in fetched(port, "metrics")
    wanted = {"steps": 200, "step_seconds": 0.2, "steps_per_second": 5, "gpu_busy_ratio": 0.5}
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=0.02)
    socket.create_server(("127.0.0.1", port)).close()
