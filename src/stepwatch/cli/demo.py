"""`stepwatch demo`."""

from __future__ import annotations

import math
import sys
from enum import StrEnum
from typing import Annotated

import typer

from stepwatch.cli.common import FINDING, PerfJson
from stepwatch.errors import BadArgumentError


class Demo(StrEnum):
    LIFE = "life"


def demo(
    name: Annotated[Demo, typer.Argument(help="Which demo.")] = Demo.LIFE,
    device: Annotated[
        str | None, typer.Option(help="cuda, webgpu, opencl or cpu. By default, the best one here.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long to run.")] = 2.0,
    perf_json: PerfJson = None,
) -> None:
    """Measure Conway's Life on a device, and check it against NumPy."""
    from stepwatch.demos import life
    from stepwatch.devices import registry, survey

    if not 0 < seconds < math.inf:
        raise BadArgumentError(f"--seconds must be above 0, not {seconds}")
    chosen = survey.best_device() if device is None else registry.discover(device)[0]
    if not life.run(chosen, seconds, perf_json):
        print(f"stepwatch: Life on {chosen.name} does not match NumPy", file=sys.stderr)
        raise typer.Exit(FINDING)
    print("check: the board matches NumPy")
