"""A page as HTML that needs nothing from outside."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec

from stepwatch.report.page.model import Page
from stepwatch.report.terminal import printable

if TYPE_CHECKING:
    from jinja2 import Environment

_NOTEBOOK_HEIGHT = 900


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")


@cache
def _templates() -> Environment:
    import jinja2
    from markupsafe import Markup

    return jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
    )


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
    packed = base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode()
    headline, colon, detail = page.verdict.partition(": ")
    scripts = (
        "common.js",
        "tables.js",
        "axes.js",
        "chart.js",
        "plot.js",
        "timeline.js",
        "flames.js",
        "report.js",
    )
    return render_template(
        "report.html",
        scripts,
        page=page,
        data=packed,
        headline=headline,
        detail=colon and detail[:1].upper() + detail[1:],
    )


def in_a_notebook(page_html: str) -> str:
    """In a frame, so that the notebook's styles and scripts and the page's stay apart."""
    return (
        f'<iframe sandbox="allow-scripts" title="stepwatch" srcdoc="{html.escape(page_html)}" '
        f'style="width:100%;height:{_NOTEBOOK_HEIGHT}px;border:0"></iframe>'
    )
