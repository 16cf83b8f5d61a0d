"""`stepwatch sim` and `stepwatch sweep`."""

from __future__ import annotations

import ast
import re
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwatch.cli.common import (
    FINDING,
    AsJson,
    Html,
    destinations,
    print_json,
    print_message,
    print_text,
)
from stepwatch.errors import BadArgumentError, KernelError
from stepwatch.files.defaults import OUTPUT_FOLDER, TRACE_EVENTS
from stepwatch.files.formats import FORMAT

Kernel = Annotated[
    str,
    typer.Argument(
        help="A built-in such as gemm or triton_gemm, an instruction stream, file.py:function, "
        "file.cpp:entry, or a C++ file of tests."
    ),
]
Machine = Annotated[
    str | None,
    typer.Option(
        metavar="M", help="ascend910b, ideal, h100 (the default for Triton), h200 or a TOML file."
    ),
]
Cores = Annotated[
    int | None, typer.Option(metavar="N", help="By default 1, or those a stream uses.")
]
L2 = Annotated[bool, typer.Option("--l2", help="Model the cache. Otherwise all bytes cross HBM.")]
Warm = Annotated[bool, typer.Option("--warm", help="--l2, with the cache as a launch leaves it.")]
AutoSync = Annotated[
    bool, typer.Option("--auto-sync", help="Insert the flags that the data needs.")
]


def _value(words: str) -> Any:
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(words, words))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return words
    return value if value is None or isinstance(value, int | float | str | list) else words


def _settings(words: list[str] | None) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for each in words or []:
        name, _, values = (part.strip() for part in each.partition("="))
        parts = [part.strip() for part in re.split(r",(?![^[]*\])", values)]  # not inside [...]
        if not name.isidentifier() or not all(parts):
            raise BadArgumentError(f"--set takes NAME=VALUE, not {each!r}")
        if name in found:
            raise BadArgumentError(f"--set gives {name} twice")
        found[name] = list(map(_value, parts))
    return found


def _print_cmake_folder(wanted: bool) -> None:
    if wanted:
        from stepwatch.sim.cpp.building import cmake_folder

        print_text(f"{cmake_folder()}\n")
        raise typer.Exit


def sim(
    kernel: Kernel,
    machine: Machine = None,
    cores: Cores = None,
    l2: L2 = False,
    warm: Warm = False,
    auto_sync: AutoSync = False,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="K=V", help="A parameter.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the trace and the CSV.")] = Path(
        OUTPUT_FOLDER
    ),
    trace_events: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most events in the trace.")
    ] = TRACE_EVENTS,
    save_stream: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the kernel as a stream.")
    ] = None,
    html: Html = None,
    as_json: AsJson = False,
    cmake_dir: Annotated[
        bool,
        typer.Option(
            "--cmake-dir",
            callback=_print_cmake_folder,
            is_eager=True,
            help="Print the folder for CMake's find_package(stepwatch).",
        ),
    ] = False,
) -> None:
    """Simulate a tile kernel: its cycles, why, and any deadlock, race or overflow."""
    from stepwatch.files.writing import Destination, check_folder
    from stepwatch.sim import launching
    from stepwatch.sim.kernel_files import find

    given = _settings(set_)
    if several := [name for name, values in given.items() if len(values) > 1]:
        raise BadArgumentError(f"{several[0]} has several values: use `stepwatch sweep` for that")
    with redirect_stdout(sys.stderr):  # a kernel's own prints are no part of the report
        found = find(kernel, machine, cores)
        settings = launching.settings_for(found, machine, cores, l2, warm, auto_sync)
        inputs = [Path(kernel), Path(kernel.rpartition(":")[0]), Path(machine or "")]
        destinations(None, None, html, inputs)
        check_folder(out)
        if save_stream:
            Destination(save_stream, "stream").refuse_to_replace(inputs)
        results, has_failed = launching.run_all(
            found, settings, {n: each[0] for n, each in given.items()}
        )
    if len(results) > 1 and (html or save_stream):
        raise BadArgumentError(
            f"a page or a stream is of one launch, and there are {len(results)}: "
            "choose a test, as in FILE:Suite.Name"
        )
    for result in results:
        paths = result.write(out, trace_events)
        if html:
            result.write_html(html)
        if save_stream:
            result.save_stream(save_stream)
        if not as_json:
            print_text(
                result.text(shutil.get_terminal_size().columns if sys.stdout.isatty() else None)
            )
            print_message("")
            print_message(
                "; ".join(filter(None, [f"wrote {paths[0]} and {paths[1]}", result.trace_note]))
            )
    if as_json:
        records = [result.to_dict() for result in results]
        print_json(records[0] if len(records) == 1 else {"format": FORMAT, "launches": records})
    if has_failed or any(result.problems for result in results):
        raise typer.Exit(FINDING)


def sweep(
    kernel: Kernel,
    set_: Annotated[
        list[str], typer.Option("--set", metavar="K=V1,V2", help="A parameter's values.")
    ],
    machine: Machine = None,
    cores: Cores = None,
    l2: L2 = False,
    warm: Warm = False,
    auto_sync: AutoSync = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Processes. By default, one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate every combination of some parameters, and rank them."""
    from math import prod

    from stepwatch.report.progress import ProgressBar
    from stepwatch.sim import sweeping
    from stepwatch.sim.output.sweep import sweep_record, sweep_text

    grid = _settings(set_)
    bar = (
        ProgressBar(prod(map(len, grid.values())), "configuration")
        if ProgressBar.is_wanted()
        else None
    )
    try:
        if bar:
            bar.draw(0, draining=False)
        with redirect_stdout(sys.stderr):
            trials = sweeping.sweep(
                kernel,
                grid,
                machine=machine,
                cores=cores,
                l2=l2,
                warm=warm,
                auto_sync=auto_sync,
                jobs=jobs,
                scheduler=scheduler,
                on_progress=(lambda done, _: bar.draw(done, draining=False)) if bar else None,
            )
    finally:
        if bar:
            bar.close()
    if all(trial.problems and trial.problems[0].kind == "invalid" for trial in trials):
        raise KernelError(trials[0].problems[0].message)
    if as_json:
        print_json(sweep_record(trials))
    else:
        print_text(sweep_text(trials))
    if any(trial.problems and trial.time_us is not None for trial in trials):
        raise typer.Exit(FINDING)
