"""`stepwatch calibrate`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.common import print_message, print_text

_HOPPER = 9


def calibrate(
    out: Annotated[Path, typer.Option(metavar="MACHINE.toml", help="The machine file to write.")],
    timings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep what was measured, as JSON Lines.")
    ] = None,
) -> None:
    """Measure this GPU with Triton kernels, and write a machine file for it."""
    from stepwatch.files.writing import Destination
    from stepwatch.report import terminal
    from stepwatch.sim.calibration import kernels, machine_file, measuring

    machine, kept = Destination(out, "machine file"), timings and Destination(timings, "timings")
    torch, triton = measuring.libraries()
    properties, cases = torch.cuda.get_device_properties(), kernels.cases()
    if properties.major != _HOPPER:
        terminal.show(
            terminal.warning(
                f"the model is of Hopper's pipes, and the {properties.name} has others"
            )
        )
    print_message(f"timing {len(cases)} launches on the {properties.name}: keep it otherwise idle")
    measured = [
        (c, round(us, 2)) for c, us in zip(cases, measuring.measure(cases), strict=True) if us
    ]
    if kept:
        kept.write_one(
            f"{json.dumps(case._asdict() | {'us': us})}\n".encode() for case, us in measured
        )
    gpu, error = machine_file.calibrated(machine_file.described(properties), measured)
    words = (
        f"fitted to {len(measured)} launches under Triton {triton.__version__}, with a median "
        f"error of {error:.1%}"
    )
    machine.write_one(machine_file.as_toml(gpu, f"By stepwatch calibrate: {words}.").encode())
    print_text(f"wrote {out}, {words}\n")
