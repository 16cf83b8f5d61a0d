"""Options and exit statuses that commands share."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

FINDING, BAD_INPUT = 1, 2

PerfJson = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Write the perf record here, every few seconds and at the end."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2))


def print_text(text: str) -> None:
    """A character that the terminal's encoding lacks is no reason to fail."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="")
