"""`stepwatch report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.common import (
    AsJson,
    Html,
    Shapes,
    TraceFile,
    destinations,
    print_result,
    write_outputs,
)


def report(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="A recording, a profiler's file or a perf record. Several are a job's ranks."
        ),
    ],
    shapes: Shapes = False,
    html: Html = None,
    trace: TraceFile = None,
    as_json: AsJson = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Read a job's files on this Dask cluster.")
    ] = None,
) -> None:
    """Say what holds a run back: its steps, idle time, critical path and kernels."""
    from stepwatch.report import explain
    from stepwatch.report.inputs import files_of

    destinations(None, trace, html, inputs=files_of(files))
    found = explain.report(*files, shapes=shapes, scheduler=scheduler)
    write_outputs(found, trace, html)
    print_result(found, as_json)
