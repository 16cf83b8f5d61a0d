"""What `stepwatch top` shows."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rich.console import Group, RenderableType

from stepwatch.analysis.ranks import leading_rank
from stepwatch.analysis.recent import metrics_of, recent
from stepwatch.analysis.summary import Summary
from stepwatch.errors import StepwatchError
from stepwatch.live.reading import command_of, measured_processes, summaries_of
from stepwatch.report import attribution_text, health_text, terminal
from stepwatch.report.record import perf_record
from stepwatch.report.report_json import report_json
from stepwatch.report.text import opening
from stepwatch.words import counted, duration

_LONGEST_COMMAND = 70


def programs() -> list[dict[str, Any]]:
    def row(pid: int) -> dict[str, Any]:
        try:
            ranks = summaries_of(pid, with_findings=False)
        except StepwatchError:
            ranks = []
        return {"pid": pid, "command": command_of(pid), **(metrics_of(ranks[0]) if ranks else {})}

    with ThreadPoolExecutor(8) as pool:  # each may take a second to answer
        return list(pool.map(row, measured_processes()))


def listing(rows: Sequence[dict[str, Any]]) -> RenderableType:
    if not rows:
        return terminal.text("None of your programs is being measured. Try `stepwatch run`.")
    table = terminal.grid("command", "PID", "steps", "recent step", "GPU busy")
    for row in rows:
        table.add_row(
            terminal.text(row["command"][-_LONGEST_COMMAND:]),
            str(row["pid"]),
            f"{row.get('steps', 0):,.0f}",
            duration(1e9 * row["step_seconds"]) if "step_seconds" in row else "-",
            f"{row['gpu_busy_ratio']:.0%}" if "gpu_busy_ratio" in row else "-",
        )
    return table


def record_of(ranks: Sequence[Summary]) -> dict[str, Any]:
    """The perf record, and for a job its ranks."""
    job = report_json(ranks) if len(ranks) > 1 else {}
    return perf_record(leading_rank(ranks)) | {
        key: job[key] for key in ("verdict", "ranks", "slowest_rank") if job
    }


def screen(pid: int, ranks: Sequence[Summary]) -> RenderableType:
    parts: list[RenderableType] = [terminal.text(f"{pid}: {command_of(pid)}", "dim")]
    if not ranks:
        return Group(*parts, "Nothing has been measured yet.")
    lead = leading_rank(ranks)
    if latest := recent(lead):
        busy = "" if lead.gpu is None else f". GPU busy {lead.busy:.0%}"
        parts += [
            terminal.text(
                f"Now: {duration(latest.step_ns)} per {lead.unit} over the last "
                f"{counted(latest.steps, lead.unit)}, "
                f"the slowest {duration(latest.slowest_ns)}{busy}",
                "bold",
            ),
            *map(terminal.text, health_text.lines(lead)),
            "",
        ]
    warnings = map(terminal.warning, lead.warnings)
    return Group(*parts, *opening(ranks), *attribution_text.tables(lead), *warnings)
