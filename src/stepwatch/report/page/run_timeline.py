"""The timeline of a run, measured or imported."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from stepwatch.analysis.names import abridged, brief, demangled
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.clocks import shifted
from stepwatch.analysis.traces.detail import Detail, Steady
from stepwatch.analysis.traces.window import whole_trace
from stepwatch.recording.trace import Kind, Trace
from stepwatch.report.page import bands
from stepwatch.report.page.model import Tone
from stepwatch.report.page.origins import origins_of
from stepwatch.report.page.parts import KernelStyles, grid_text, whole_name
from stepwatch.report.page.timeline_data import timeline_data
from stepwatch.report.page.timeline_model import Label

_WINDOW = (
    "This is one stretch in which every launch was recorded, which slows small launches. The "
    "figures above are of the whole run."
)
_HOST_TONES: dict[int, Tone] = {Kind.HOST: "operator", Kind.FRAME: "frame", Kind.CALL: "call"}
_HOST_TONES |= {Kind.LABEL: "label", Kind.STEP: "label"}
_SLICES_IN_VIEW, _STEPS_IN_VIEW = 30, 3


def _label(trace: Trace, styles: KernelStyles, row: int) -> Label:
    timeline = trace.timeline
    name, kind = timeline.names[timeline.name[row]], int(timeline.extra["kind"][row])
    if kind in _HOST_TONES:
        short = abridged(name) if kind == Kind.FRAME else brief(name)
        is_instant = trace.origin == "measured" and kind == Kind.CALL and name == "launch"
        full_name = whole_name(name) if name != short else ""
        return Label(short, _HOST_TONES[kind], full_name, is_instant=is_instant)
    short, full_name = styles.name(name), whole_name(demangled(name, from_a_file=True))
    return Label(
        short,
        styles.colour(name),
        full_name if full_name != short else "",
        grid_text(trace.grids[timeline.extra["grid"][row]]) if trace.grids else "",
        is_estimated=name in styles.estimated,
    )


def _first_view(detail: Detail, steady: Steady) -> tuple[int, int]:
    """A few steps from the middle of the run."""
    if len(times := detail.step_ends) <= _STEPS_IN_VIEW + 1:
        return steady.since, steady.until
    activities = sum(tally.dispatches for tally in steady.kernels.values()) / (len(times) - 1)
    steps = int(min(len(times) - 1, max(1 + (activities < 200), _SLICES_IN_VIEW / activities)))
    middle = times.searchsorted(times[0] + (times[-1] - times[0]) // 2)
    first = int(np.clip(middle - steps // 2, 0, len(times) - 1 - steps))
    return int(times[first]), int(times[first + steps])


def run_timeline(summary: Summary, styles: KernelStyles) -> dict[str, Any] | None:
    detail, steady = summary.detail, summary.steady
    if not (trace := summary.trace or (whole_trace(summary) if summary.log else None)):
        return None
    path = steps = view = None
    if detail and steady:
        trace, view = shifted(trace, detail.clock_shift_ns), _first_view(detail, steady)
        path = bands.path_band(trace, steady)
        if summary.is_trace and detail.steps:
            steps = bands.step_band(detail, bands.step_edges(trace, detail))
    label_of, origins = partial(_label, trace, styles), partial(origins_of, summary, trace)
    data = timeline_data(trace, label_of, origins, path, steps, view)
    if data and steady and not summary.is_trace:
        data["notes"] += [_WINDOW, *(f"{each.capitalize()}." for each in trace.warnings)]
    return data
