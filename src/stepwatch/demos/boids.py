"""A flock on a torus, and what pacing it does for frames on the same queue."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from math import sqrt
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from rich.console import Group

from stepwatch.collect.devices import ceiling
from stepwatch.collect.devices.protocol import Device
from stepwatch.demos import implementation
from stepwatch.demos.frames import Frames
from stepwatch.errors import BadArgumentError
from stepwatch.pace.loop import Loop
from stepwatch.report import terminal
from stepwatch.report.report import Report
from stepwatch.words import duration

Birds = NDArray[np.float32]  # a row is a position in the unit square, then a unit heading
GROUP, KINDS, SOFTENING = 64, 8, 0.001
_GPU_BIRDS, _CPU_BIRDS = 8192, 384
_CHECKED_BIRDS = 256
_TARGET_MS = 8


class Rules(NamedTuple):
    """A bird follows its own kind, and avoids all. Each rule fades out smoothly with distance."""

    reach: float  # 1 / the radius within which birds see each other
    speed: float
    align: float
    gather: float
    avoid: float
    crowding: float = 25.0  # birds avoid each other within the radius / sqrt of this

    @classmethod
    def of(cls, birds: int, pace: float = 1) -> Rules:
        radius = 2.6 / sqrt(birds)
        return cls(1 / radius, 0.012 * radius * pace, 0.1 * pace, 0.12 * pace, 0.05 * pace)

    def constants(self) -> dict[str, float]:
        """For a kernel's source."""
        return {**self._asdict(), "softening": SOFTENING, "kinds": KINDS, "group": GROUP}


class Flock(Protocol):
    def step(self, native: Any) -> None:
        """Records two kernels: `steer` finds the new headings, and `fly` follows them."""

    def read(self) -> Birds: ...


def next_birds(birds: Birds, rules: Rules, first: int) -> Birds:
    """One step in NumPy, for the `first` birds."""
    position, heading = birds[:, :2].astype(float), birds[:, 2:].astype(float)
    offset = position[None] - position[:first, None]
    offset = (offset - offset.round()) * rules.reach
    distance = (offset**2).sum(axis=2, keepdims=True)
    near, close = np.maximum(0, 1 - distance), np.maximum(0, 1 - rules.crowding * distance)
    kind = np.arange(len(birds)) % KINDS
    near *= (kind[:first, None] == kind)[..., None]
    close /= np.sqrt(distance + SOFTENING)
    pull = (near * (rules.align * heading + rules.gather * offset)).sum(1) / near.sum(1)
    turned = heading[:first] + pull - rules.avoid * (close * offset).sum(1)
    turned /= np.linalg.norm(turned, axis=1, keepdims=True)
    return np.hstack([(position[:first] + rules.speed * turned) % 1, turned]).astype(np.float32)


def new_flock(device: Device) -> tuple[Flock, Rules]:
    if device.backend == "cpu":
        raise BadArgumentError("boids needs a device with a queue, and the cpu has none")
    count = _GPU_BIRDS if device.is_gpu else _CPU_BIRDS
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, count)
    birds = np.c_[random.random((count, 2)), np.cos(angle), np.sin(angle)].astype(np.float32)
    rules = Rules.of(count, pace=0.2 if device.is_gpu else 1)
    return implementation("boids", "Flock", device)(device, birds, rules), rules


def matches_numpy(device: Device, flock: Flock, rules: Rules) -> bool:
    expected = next_birds(flock.read(), rules, _CHECKED_BIRDS)
    ceiling.submit(device, flock.step, 1)
    device.wait()
    error = flock.read()[:_CHECKED_BIRDS] - expected
    error[:, :2] -= error[:, :2].round()
    return bool(np.abs(error).max() < 1e-3)


def run(
    device: Device, seconds: float, perf_json: str | os.PathLike[str] | None
) -> tuple[Report, bool]:
    """Prints the paced report and both runs' frame waits. Returns it, and whether NumPy agrees."""
    flock, rules = new_flock(device)
    right = matches_numpy(device, flock, rules)
    table = terminal.grid("a frame's wait", "median", "p99", "worst", "frames", "steps/s")
    for name, target_ms in ((f"paced to {_TARGET_MS} ms", _TARGET_MS), ("not paced", None)):
        with Loop(
            flock.step, device, target_ms, perf_json=perf_json if target_ms else None
        ) as loop:
            loop.report()  # starts measuring, which on CUDA holds the queue up once
            loop.play()
            with Frames(device) as frames:
                time.sleep(seconds)
                loop.pause()
        report = loop.report()
        record, waits = report.to_dict(), np.percentile(frames.waits_ns, [50, 99, 100])
        rate = record["steps"] / record["wall_seconds"]
        table.add_row(name, *map(duration, waits), f"{len(frames.waits_ns)}", f"{rate:,.0f}")
        if target_ms:
            paced = report
            terminal.show(Group(report, ""))
    with suppress(BrokenPipeError):
        print(terminal.as_text(table), end="")
    return paced, right and matches_numpy(device, flock, rules)
