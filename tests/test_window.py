"""The demo's window, under Xvfb, driven as a person would drive it."""

import json
import os
import re
import shutil
import subprocess
import time

import numpy as np
import pytest
from helpers import STEPWATCH, execute


@pytest.fixture
def display(webgpu):
    if missing := [name for name in ("Xvfb", "xdotool") if not shutil.which(name)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {missing}")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "720x816x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


class Viewer:
    def __init__(self, display, *arguments):
        self.display, self.environment = display, {**os.environ, "DISPLAY": display}
        command = [*STEPWATCH, "demo", "--view", *map(str, arguments)]
        self.process = subprocess.Popen(command, env=self.environment)

    def xdotool(self, *words):
        command = ["xdotool", *map(str, words)]
        options = {"env": self.environment, "capture_output": True, "text": True}
        return subprocess.run(command, check=False, **options).stdout

    def until(self, pattern):
        """The title holds the live figures."""
        deadline = time.monotonic() + 60
        while True:
            title = self.xdotool("search", "--name", "stepwatch", "getwindowname")
            if found := re.search(pattern, title.replace(",", "")):
                return found
            assert time.monotonic() < deadline and self.process.poll() is None, title
            time.sleep(0.05)

    def press(self, key):
        self.xdotool("search", "--name", "stepwatch", "windowfocus", "--sync", "key", key)

    def screenshot(self):
        from PIL import ImageGrab

        return ImageGrab.grab(xdisplay=self.display).convert("RGB")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


def test_the_boids_flock_and_every_control_works(display, tmp_path):
    with Viewer(display, "boids", "--perf-json", tmp_path / "perf.json") as viewer:
        viewer.until(r"[1-9][\d.]* frames/s playing at step \d{4}")
        screenshot = viewer.screenshot()
        screenshot.save(tmp_path / "boids.png")
        viewer.press("b")
        viewer.press("plus")
        viewer.until(r"fixed batch \d+ .* blocks the queue")
        viewer.press("b")
        viewer.until("adaptive batch")
        viewer.press("space")
        viewer.until("paused")
        time.sleep(1)
        paused_at = int(viewer.until(r"paused at step (\d+)")[1])
        viewer.xdotool("mousemove", 170, 22, "click", 1)
        viewer.until(f"paused at step {paused_at + 1} ")
        viewer.press("p")
        viewer.press("space")
        viewer.until("playing .* pacing is off")
        viewer.press("Escape")
        assert viewer.process.wait(60) == 0
    record = json.loads((tmp_path / "perf.json").read_text())
    assert {"steer", "fly", "frame"} <= {row["name"] for row in record["kernels"]}
    assert record["delay_max_ms"] > 50
    # Scattered birds would be in nearly every square. Flocks leave much of the sky empty.
    is_bird = np.asarray(screenshot)[96:].max(axis=2) > 100
    assert is_bird.mean() > 0.005
    assert is_bird.reshape(12, 60, 12, 60).any(axis=(1, 3)).mean() < 0.7


def test_life_can_be_viewed_for_a_set_time(display):
    result = execute(*STEPWATCH, "demo", "--view", "--seconds", 1.5, env={"DISPLAY": display})
    assert "delay to other work" in result.stderr and "Traceback" not in result.stderr


def test_with_no_screen_the_message_says_so(webgpu):
    nowhere = {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    result = execute(*STEPWATCH, "demo", "boids", "--view", env=nowhere, status=2)
    assert "no screen" in result.stderr
