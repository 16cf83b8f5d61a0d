"""`stepwatch top`."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from stepwatch.cli.common import print_json
from stepwatch.errors import BadArgumentError

_REFRESH_SECONDS = 1


def top(
    pid: Annotated[
        int | None, typer.Argument(help="A measured program, or its `run`. By default, list them.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Print it once, and exit.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the perf record, or the list, once.")
    ] = False,
) -> None:
    """Show a running `run` or `watch` from another terminal."""
    from rich.console import Console
    from rich.live import Live

    from stepwatch.live import reading, view

    console = Console(highlight=False, markup=False, emoji=False)
    if pid is None:
        rows = view.programs()
        return print_json({"programs": rows}) if as_json else console.print(view.listing(rows))
    ranks = reading.summaries_of(pid := reading.publisher_of(pid))
    if as_json:
        if not ranks:
            raise BadArgumentError(f"process {pid} has measured nothing yet")
        return print_json(view.record_of(ranks))
    if once or not sys.stdout.isatty():
        return console.print(view.screen(pid, ranks))
    ended = suppress(KeyboardInterrupt, reading.HasEndedError)
    with ended, Live(view.screen(pid, ranks), console=console, auto_refresh=False) as live:
        while True:
            live.refresh()
            time.sleep(_REFRESH_SECONDS)
            live.update(view.screen(pid, reading.summaries_of(pid)))
    return None
