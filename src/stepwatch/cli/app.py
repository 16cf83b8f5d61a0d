"""The list of commands, and how their failures end."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from stepwatch import __version__
from stepwatch.cli import calibrate, demo, devices, gate, report, run, sim, top, whatif
from stepwatch.cli.common import BAD_INPUT, print_message, print_text
from stepwatch.errors import StepwatchError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(run.run)
app.command()(top.top)
app.command()(report.report)
app.command()(whatif.whatif)
app.command()(sim.sim)
app.command()(sim.sweep)
app.command()(gate.compare)
app.command()(gate.gate)
app.command()(calibrate.calibrate)
app.command()(devices.devices)


def _print_version(wanted: bool) -> None:
    if wanted:
        print_text(f"stepwatch {__version__}\n")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Say where the time of a step loop on an accelerator goes, without slowing it."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        app(
            ["run", *run.separate(words[1:])] if words[:1] == ["run"] else words,
            prog_name="stepwatch",
        )
    except StepwatchError as error:
        print_message("stepwatch: " + str(error).replace("\n", " "))
        sys.exit(BAD_INPUT)
    except (MemoryError, OSError) as error:
        print_message(f"stepwatch: {str(error) or 'there is not enough memory for this input'}")
        sys.exit(BAD_INPUT)
    sys.exit(0)
