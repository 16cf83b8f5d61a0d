"""Options and exit statuses that commands share."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TextIO

import typer

from stepwatch.errors import StepwatchError

if TYPE_CHECKING:
    from stepwatch.files.writing import Destination
    from stepwatch.report.base import RunReport

FINDING, BAD_INPUT = 1, 2

PerfJson = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Write the perf record here, every few seconds and at the end."
    ),
]
Save = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Keep the recording here, for report, whatif, compare and gate."
    ),
]
TraceFile = Annotated[
    Path | None,
    typer.Option("--trace", metavar="FILE", help="Write a Chrome trace here, for Perfetto."),
]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report here, as one offline page.")
]
Shapes = Annotated[bool, typer.Option("--shapes", help="Keep each grid size apart.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]


def destinations(
    perf_json: Path | None,
    trace: Path | None,
    html: Path | None,
    inputs: Iterable[Path] = (),
    save: Path | None = None,
) -> list[Destination | None]:
    from stepwatch.files import writing

    paths = {"perf record": perf_json, "recording": save, "trace": trace, "page": html}
    return writing.destinations(paths, inputs)


def write_outputs(report: RunReport, trace: Path | None, html: Path | None) -> None:
    if html:
        report.write_html(html)
    if trace:
        report.write_trace(trace)


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print_text(str(result))


def print_json(document: dict[str, Any]) -> None:
    print_text(json.dumps(document, indent=2) + "\n")


def _write(stream: TextIO | None, text: str) -> None:
    """A character that the terminal's encoding lacks is no reason to fail."""
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Python would try what is buffered again at exit, and then change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def print_text(text: str) -> None:
    """A reader that has gone, as `head` does, leaves the exit status as it would have been."""
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise StepwatchError(f"standard output cannot be written: {error.strerror}") from None


def print_message(line: str) -> None:
    """One line, on standard error."""
    from stepwatch.report.terminal import text

    with suppress(OSError):
        _write(sys.stderr, text(line).plain + "\n")
