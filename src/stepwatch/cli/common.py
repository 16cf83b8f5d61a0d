"""Options and exit statuses that commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

FINDING, BAD_INPUT = 1, 2

PerfJson = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Write the perf record here, every few seconds and at the end."
    ),
]
