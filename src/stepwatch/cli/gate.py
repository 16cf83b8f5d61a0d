"""`stepwatch gate` and `stepwatch compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli.common import FINDING, AsJson, Html, destinations, print_result
from stepwatch.errors import BadArgumentError


def _fields(words: list[str]) -> dict[str, str]:
    if bad := [each for each in words if "=" not in each[1:]]:
        raise BadArgumentError(f"--hardware takes FIELD=VALUE, not {bad[0]!r}")
    return dict(each.split("=", 1) for each in words)


def gate(
    result: Annotated[
        Path,
        typer.Argument(
            help="A perf record, a benchmark tool's output, or a flat object of name to value."
        ),
    ],
    history: Annotated[
        Path,
        typer.Option(metavar="FILE", help="JSON Lines, a CSV of series,index,value, or a data.js."),
    ],
    record: Annotated[bool, typer.Option("--record", help="Add this run to the history.")] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Record it, and make its slowdowns the baseline.")
    ] = False,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Exit 0 on a regression too.")
    ] = False,
    min_slowdown: Annotated[
        float, typer.Option(metavar="PERCENT", help="Nothing under this fails.")
    ] = 2,
    hardware: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Describe the machine yourself."),
    ] = None,
    commit: Annotated[
        str | None, typer.Option(metavar="ID", help="By default, the CI's or git's.")
    ] = None,
    higher_is_better: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Series that fail when they fall: a name, part or glob."
        ),
    ] = None,
    lower_is_better: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Series that fail when they rise, whatever their name."
        ),
    ] = None,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which suite of a data.js to read.")
    ] = None,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Fail on a slowdown that the history's noise does not explain."""
    from stepwatch.gate import gating
    from stepwatch.report.markdown import add_to_job_summary

    if html and html.resolve() == history.resolve():
        raise BadArgumentError(f"the page would replace the history {history}")
    destinations(None, None, html, inputs=[result, history])
    found = gating.gate(
        result,
        history,
        record=record,
        accept=accept,
        min_slowdown=min_slowdown,
        hardware=_fields(hardware or []),
        commit=commit,
        higher_is_better=higher_is_better or (),
        lower_is_better=lower_is_better or (),
        suite=suite,
    )
    print_result(found, as_json)
    add_to_job_summary(found.to_markdown)
    if html:
        found.write_html(html)
    if found.regressions and not report_only:
        raise typer.Exit(FINDING)


def compare(
    base: Annotated[str, typer.Argument(help="A perf record or a trace. With --run, a command.")],
    new: Annotated[str, typer.Argument(help="The same, after the change.")],
    run: Annotated[
        bool,
        typer.Option(
            "--run",
            help="Run two commands in turn. If they write perf records to {perf}, compare steps.",
        ),
    ] = False,
    seconds: Annotated[float, typer.Option(metavar="S", help="The time limit for --run.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Say what changed between two runs, and whether noise explains it."""
    from stepwatch.gate import comparing
    from stepwatch.report.markdown import add_to_job_summary

    found = comparing.compare(base, new, run=run, seconds=seconds)
    print_result(found, as_json)
    add_to_job_summary(found.to_markdown)
    if found.verdict == "slower":
        raise typer.Exit(FINDING)
