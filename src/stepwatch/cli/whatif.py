"""`stepwatch whatif`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.common import AsJson, print_result
from stepwatch.errors import BadArgumentError


def _factors(words: list[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for each in words:
        name, _, factor = each.rpartition("=")
        if name in found:
            raise BadArgumentError(f"--scale gives {name} twice")
        try:
            found[name] = float(factor if name else "")
        except ValueError:
            raise BadArgumentError(
                f"--scale takes NAME=FACTOR, as in gemm=0.5, not {each!r}"
            ) from None
    return found


def whatif(
    trace: Annotated[Path, typer.Argument(help="A recording, or a trace from torch.profiler.")],
    graph: Annotated[bool, typer.Option("--graph", help="Launch from CUDA graphs.")] = False,
    no_sync: Annotated[
        bool, typer.Option("--no-sync", help="Do not wait for the GPU or read values back.")
    ] = False,
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FACTOR", help="Multiply the time of the kernels with this name or part."
        ),
    ] = None,
    step_us: Annotated[
        float | None,
        typer.Option(metavar="T", help="A traced loop's time per step with no profiler."),
    ] = None,
    fix: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Fix the report's finding N. Repeat it to fix several."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Predict a step's time after a change. With none named, rank the likely ones."""
    from stepwatch.whatif import predict

    factors = _factors(scale or [])
    print_result(
        predict.whatif(
            trace, graph=graph, no_sync=no_sync, scale=factors, step_us=step_us, fix=fix or ()
        ),
        as_json,
    )
