"""`stepwatch report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.common import AsJson, print_json, print_text


def report(
    file: Annotated[Path, typer.Argument(help="A trace from PyTorch, JAX or rocmProfileData.")],
    as_json: AsJson = False,
) -> None:
    """Give a trace's busy time for each device and stream, and its kernel table."""
    from stepwatch.analysis.trace_summary import summarise_trace
    from stepwatch.outputs.terminal import as_text
    from stepwatch.outputs.trace_report import render_trace, trace_record
    from stepwatch.readers.chrome import read_trace

    summary = summarise_trace(read_trace(file))
    if as_json:
        print_json(trace_record(summary))
    else:
        print_text(as_text(render_trace(summary)))
