"""What a page shows. Every string is plain text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Tone = Literal[
    "device", "host", "sync", "link", "gap", "rest", "operator", "frame", "call", "label"
]


class Figure(NamedTuple):
    label: str
    value: str
    note: str = ""


class Share(NamedTuple):
    label: str
    amount: float
    text: str
    tone: Tone | int  # a number is one of the kernels' colours


class Breakdown(NamedTuple):
    title: str
    shares: Sequence[Share]
    note: str = ""


class Chart(NamedTuple):
    """Point i stands for the stretch from `edges[i]` to `edges[i + 1]`."""

    title: str
    noun: str  # what the edges count
    edges: Sequence[int]
    values: Sequence[float]
    unit: str
    median: tuple[float, str]  # and how the rest of the page writes it
    worst: Sequence[float] = ()  # if each value is a mean
    left_out: int = 0  # the points at the start that the figures ignore
    note: str = ""
    marks: Sequence[tuple[int, str]] = ()  # slow steps, each with its explanation


class PlotLine(NamedTuple):
    label: str
    steps: Sequence[float]
    values: Sequence[float]


class Plot(NamedTuple):
    title: str
    noun: str  # what the steps count
    unit: str
    lines: Sequence[PlotLine]


class Query(NamedTuple):
    """The slices in the timeline that a table's row stands for. An empty field matches any."""

    name: str = ""
    grid: str = ""
    operator: str = ""
    line: str = ""


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what it sorts by, if not its text
    hint: str = ""
    bar: float | None = None
    colour: int | None = None
    suffix: str = ""  # never abridged
    finds: Query | None = None


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    sorted_by: int | None = None
    note: str = ""


class FindingRow(NamedTuple):
    cause: str
    gain: str
    share: float  # of a step
    where: Sequence[str]
    message: str
    anchor: str  # its line in a listing, if that is shown


class ListingRow(NamedTuple):
    number: int
    text: str
    times: Sequence[tuple[str, float]]  # host, wait, GPU and idle, each with its share of a step
    anchor: str
    follows_a_gap: bool


class Listing(NamedTuple):
    file: str
    rows: Sequence[ListingRow]


class FlameBox(NamedTuple):
    name: str
    text: str
    share: float  # of its parent
    is_own: bool
    children: Sequence[FlameBox]


@dataclass(frozen=True)
class Page:
    verdict: str
    subject: str
    figures: Sequence[Figure]
    breakdowns: Sequence[Breakdown]
    chart: Chart | None
    timeline: dict[str, Any] | None
    tables: Sequence[Table]
    warnings: Sequence[str] = ()
    advice: Sequence[str] = ()
    notes: Sequence[str] = ()
    no_timeline: str = ""  # why there is none
    events: Sequence[str] = ()  # slow steps and drift
    plots: Sequence[Plot] = ()
    findings: Sequence[FindingRow] = ()
    listings: Sequence[Listing] = ()
    flames: Sequence[FlameBox] = ()
    whose: str = ""  # the rank that the page is about, if there are several
    per_step: str = ""  # " per step" or the like, if there are steps
