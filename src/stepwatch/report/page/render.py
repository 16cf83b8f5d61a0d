"""A page as HTML that needs nothing from outside."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec

from stepwatch.analysis.names import abridged, abridged_apart, with_words_abridged
from stepwatch.report.page.model import Page, Query
from stepwatch.report.page.parts import whole_name
from stepwatch.report.terminal import printable

if TYPE_CHECKING:
    from jinja2 import Environment

_NOTEBOOK_HEIGHT = 900
# Perfetto opens in a tab of its own, and a trace can be saved for it.
_SANDBOX = "allow-scripts allow-popups allow-popups-to-escape-sandbox allow-downloads"
_SCRIPTS = (
    *("common.js", "tables.js", "axes.js", "chart.js", "plot.js", "flames.js"),
    *("slices.js", "viewport.js", "timeline.js", "timeline_painter.js", "overview.js"),
    *("pointer.js", "keys.js", "search.js", "details.js", "perfetto.js", "report.js"),
)


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")


@cache
def _templates() -> Environment:
    import jinja2
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )
    environment.filters |= {
        "abridged": abridged,
        "abridged_apart": abridged_apart,
        "prose": with_words_abridged,
        "query": _query_json,
        "whole_name": whole_name,
    }
    return environment


def _all_printable(value: object) -> object:
    """As the templates write text, so that a table's row and its slices have the same name."""
    if isinstance(value, dict):
        return {key: _all_printable(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and not (value and _are_numbers(value)):
        return list(map(_all_printable, value))
    if isinstance(value, msgspec.Struct):
        return _all_printable(msgspec.to_builtins(value))
    return printable(value) if isinstance(value, str) and not value.isprintable() else value


def _query_json(query: Query) -> str:
    fields = {key: printable(text) for key, text in query._asdict().items() if text}
    return msgspec.json.encode(fields).decode()


def _are_numbers(values: Sequence[object]) -> bool:
    return isinstance(values[0], int | float) and isinstance(values[-1], int | float)


def render_template(name: str, scripts: tuple[str, ...], **values: object) -> str:
    """The page's policy lets only these scripts run, and nothing be fetched."""
    script = "\n".join(map(asset, scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _templates().get_template(name)
    return template.render(style=asset("page.css"), script=script, script_hash=digest, **values)


def render_page(page: Page) -> str:
    data = {
        "timeline": page.timeline,
        "chart": page.chart and page.chart._asdict(),
        "plots": [
            plot._asdict() | {"lines": [line._asdict() for line in plot.lines]}
            for plot in page.plots
        ],
    }
    encoded = msgspec.json.encode(_all_printable(data))
    packed = base64.b64encode(gzip.compress(encoded, 6, mtime=0)).decode()
    headline, colon, detail = page.verdict.partition(": ")
    return render_template(
        "report.html",
        _SCRIPTS,
        page=page,
        data=packed,
        headline=headline,
        detail=colon and detail[:1].upper() + detail[1:],
    )


def in_a_notebook(page_html: str) -> str:
    """In a frame, so that the notebook's styles and scripts and the page's stay apart."""
    return (
        f'<iframe sandbox="{_SANDBOX}" title="stepwatch" srcdoc="{html.escape(page_html)}" '
        f'style="width:100%;height:{_NOTEBOOK_HEIGHT}px;border:0"></iframe>'
    )
