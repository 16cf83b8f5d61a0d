"""`stepwatch devices`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from stepwatch.cli.common import FINDING, print_text
from stepwatch.errors import DeviceUnavailableError

if TYPE_CHECKING:
    from stepwatch.collect.devices.survey import Finding

_UNTRIED = "this backend has not run on hardware, only on stand-ins: try stepwatch devices --check"


def _say(line: str, backend: str | None = None) -> None:
    from stepwatch.report.terminal import printable

    print_text(printable(f"{'':9} {line}" if backend is None else f"{backend:7} {line}") + "\n")


def _passes_checks(found: Finding) -> bool:
    from stepwatch.demos.contract.trial import outcomes

    try:
        results = outcomes(found.backend, found.position)
    except DeviceUnavailableError as error:
        _say(f"not checked: {error}")
        return True
    for check, failure in results:
        _say(f"ok      {check}" if failure is None else f"FAILED  {check}: {failure}")
    return all(each.failure is None for each in results)


def devices(
    check: Annotated[
        bool, typer.Option("--check", help="Run Life on each, and check its results and clock.")
    ] = False,
) -> None:
    """List the devices here, the clock of each, and why any is missing."""
    from stepwatch.collect.devices.survey import survey

    all_pass = True
    for found in survey():
        _say(found.name or "missing", found.backend)
        _say(f"clock: {found.detail}" if found.name else found.detail)
        if found.untried:
            _say(_UNTRIED)
        if check and found.name:
            all_pass &= _passes_checks(found)
    if not all_pass:
        raise typer.Exit(FINDING)
