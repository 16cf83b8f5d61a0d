"""Summaries for a CI job's page."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence

from stepwatch.analysis.summary import Summary
from stepwatch.analysis.verdict import verdict
from stepwatch.report import attribution_text, over_time, phrases, terminal
from stepwatch.words import duration

_MOST_ROWS, _LONGEST = 30, 500
# Whatever can start markup, a link, a mention or an emoji. An underscore inside a word cannot.
_SPECIAL = re.compile(
    r"[&<>|`*\[\]\\~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.|@", re.I
)


def escaped(words: str) -> str:
    """Links are also found after entities are read, so a word joiner breaks those."""
    words = terminal.printable(words[:_LONGEST] + ("…" if len(words) > _LONGEST else ""))
    return _SPECIAL.sub(
        lambda found: f"&#{ord(found[0])};" + ("&#8288;" if found[0] in ":.@#" else ""), words
    )


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [line(map(escaped, headings)), line([":--", *["--:"] * (len(headings) - 1)])]
    lines += [line(map(escaped, row)) for row in rows[:_MOST_ROWS]]
    more = f"\n\nAnd {len(rows) - _MOST_ROWS:,} more." if len(rows) > _MOST_ROWS else ""
    return "\n".join(lines) + more if rows else ""


def document(
    headline: str, sentences: Iterable[str], tables: Iterable[str], warnings: Iterable[str]
) -> str:
    blocks = [f"### {escaped(headline)}", *map(escaped, sentences), *tables]
    blocks += [f"> Warning: {escaped(each)}" for each in warnings]
    return "".join(f"{block}\n\n" for block in blocks if block)


def measured(summary: Summary, process: str) -> str:
    rows = [
        *phrases.host_parts(summary),
        ("total", summary.total),
        *([("GPU execution", summary.gpu)] if summary.gpu else []),
    ]
    kernels = summary.table.rows
    findings = [
        (attribution_text.named(each.place), attribution_text.gain(each), each.message)
        for each in summary.attribution.findings
    ]
    tables = (
        table(("where", "gain", "why, and what to try"), findings),
        table(
            ("", f"per {summary.unit}", "share"),
            [
                (name, duration(ns or 0), f"{(ns or 0) / summary.total:.1%}")
                for name, ns in rows
                if summary.total
            ],
        ),
        table(
            ("kernel", "dispatches", "GPU time"),
            [
                (k.label, f"{k.count:,}", ("~" if k.estimated else "") + duration(k.total_ns))
                for k in kernels
            ],
        ),
    )
    notes = "; ".join(phrases.footnotes(summary)[-2:])
    subject, notes = f"{phrases.subject([summary], process)}.", f"{notes[0].upper()}{notes[1:]}."
    sentences = subject, *over_time.sentences(summary), notes
    return document(verdict(summary), sentences, tables, summary.warnings)


def add_to_job_summary(make: Callable[[], str]) -> None:
    """On GitHub Actions. A summary that cannot be written is no reason to fail."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "ab") as file:
                file.write(f"\n{make()}".encode())
        except OSError as error:
            terminal.show(terminal.warning(f"the job summary could not be written: {error}"))
