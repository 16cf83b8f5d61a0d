"""`stepwatch demo`."""

from __future__ import annotations

import math
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwatch.cli.common import (
    FINDING,
    Html,
    PerfJson,
    TraceFile,
    destinations,
    print_message,
    print_text,
    write_outputs,
)
from stepwatch.errors import BadArgumentError, DeviceUnavailableError

if TYPE_CHECKING:
    from stepwatch.report.report import Report

_SECONDS = 2.0


class Demo(StrEnum):
    LIFE = "life"
    BOIDS = "boids"
    CENSUS = "census"


def demo(
    name: Annotated[Demo, typer.Argument(help="Which demo.")] = Demo.LIFE,
    device: Annotated[
        str | None, typer.Option(help="A name from `stepwatch devices`. By default, the best here.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="How long to run: 2, or until the window is closed.")
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Show it in a window, on WebGPU.")] = False,
    perf_json: PerfJson = None,
    trace: TraceFile = None,
    html: Html = None,
) -> None:
    """Measure Conway's Life, find the slow line in its census, or pace a flock of boids."""
    from stepwatch.collect.devices import registry, survey
    from stepwatch.demos import boids, census, life

    if seconds is not None and not 0 < seconds < math.inf:
        raise BadArgumentError(f"--seconds must be above 0, not {seconds}")
    destinations(perf_json, trace, html)
    if view:
        return _publish(_view(name, device, seconds, perf_json), trace, html)
    chosen = survey.best_device() if device is None else registry.discover(device)[0]
    run, subject = (boids.run, "flock") if name is Demo.BOIDS else (life.run, "board")
    if name is Demo.CENSUS:
        report, is_right, outcome = census.run(chosen, seconds or _SECONDS, perf_json)
        print_text(f"fix: {outcome}\n")
    else:
        report, is_right = run(chosen, seconds or _SECONDS, perf_json)
    _publish(report, trace, html)
    if not is_right:
        print_message(f"stepwatch: {name.title()} on {chosen.name} does not match NumPy")
        raise typer.Exit(FINDING)
    print_text(f"check: the {subject} matches NumPy\n")
    return None


def _publish(report: Report, trace: Path | None, html: Path | None) -> None:
    from stepwatch.report.markdown import add_to_job_summary

    add_to_job_summary(report.to_markdown)
    write_outputs(report, trace, html)


def _view(name: Demo, device: str | None, seconds: float | None, perf_json: Path | None) -> Report:
    if device not in (None, "webgpu"):
        raise BadArgumentError(f"--view draws with WebGPU, so it cannot use --device {device}")
    needs = {"wgpu": "wgpu", "rendercanvas": "rendercanvas", "glfw": "glfw", "PIL": "pillow"}
    if missing := [package for module, package in needs.items() if not find_spec(module)]:
        raise DeviceUnavailableError(f"--view needs more: pip install {' '.join(missing)}")
    from stepwatch.collect.devices import registry
    from stepwatch.demos import boids, life, window

    chosen = registry.discover("webgpu")[0]
    scene: Any = (
        boids.new_flock(chosen)[0]
        if name is Demo.BOIDS
        else life.new_board(chosen, life.VIEWED_SIZE)
    )
    return window.show(name, chosen, scene, seconds, perf_json)
