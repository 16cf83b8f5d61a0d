"""From a kernel to the call, operator and line that launched it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import structs

from stepwatch.analysis.attribution.device import Share, device_shares
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.of_a_run import host_evidence
from stepwatch.analysis.attribution.of_a_trace import evidence_of_trace
from stepwatch.analysis.attribution.places import NOWHERE, Place, callers, inside, place_of
from stepwatch.analysis.names import abridged
from stepwatch.analysis.summary import Summary
from stepwatch.recording.stacks import IS_MODULE, IS_RANGE
from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import Kind, Trace
from stepwatch.report.attribution_text import in_a_library
from stepwatch.report.page.timeline_model import Origin, SourceLine

_MOST_CALLERS, _LONGEST_LINE = 3, 240
_FIRST_LINE = "A trace gives only the function's first line."
_FORWARD_LINE = "Backward pass: this is its forward operator's line."
_INFERRED_FORWARD_LINE = "Backward pass: this is its forward operator's line, inferred likewise."
_NO_FORWARD = "Backward pass, with no forward operator in the trace."
_NO_FRAMES = "No launch in this trace has a Python stack. PyTorch records them with_stack=True."
_NO_STACK = "No line of Python was recorded for this launch."
_BY_POSITION = "Inferred from the same launch in the one step that was recorded with operators."
_BY_KERNEL = "Inferred from this kernel's launches in the step that was recorded with operators."
_BY_SAMPLES = "Inferred: it is where the program calls backward."


class _Launch(NamedTuple):
    """Several operators or stacks mean that it is one of them."""

    operators: tuple[str, ...] = ()  # each a name, and maybe a tab and its inputs' sizes
    stacks: tuple[int, ...] = ()
    operator_note: str = ""
    line_note: str = ""
    is_backward: bool = False  # so its stack is its forward operator's


def _containing(trace: Trace, rows: Column, inner: Column) -> Mask:
    """Whether any of the inner slices starts in each, on whichever thread."""
    timeline, times = trace.timeline, np.sort(trace.timeline.start[inner])
    before = times.searchsorted(timeline.start[rows])
    return np.asarray(before < times.searchsorted(timeline.end[rows], "right"))


def _with_their_context(trace: Trace, work: Column, calls: Column) -> Column:
    """This work, its calls and the slices round those. Reading all of a large trace takes long."""
    host = trace.rows(Kind.HOST, Kind.FRAME, Kind.LABEL)
    inner = calls
    if (sequence := trace.timeline.extra.get("sequence")) is not None:
        numbers = sequence[host[_containing(trace, host, calls)]]
        inner = np.r_[calls, host[np.isin(sequence[host], numbers[numbers >= 0])]]
    marks = trace.rows(Kind.STEP)
    return np.unique(np.r_[work, calls, marks, host[_containing(trace, host, inner)]])


def _imported(trace: Trace, work: Column, calls: Column) -> tuple[Evidence, dict[int, _Launch]]:
    rows = _with_their_context(trace, work, calls)
    evidence = evidence_of_trace(replace(trace, timeline=trace.timeline.select(rows), waits={}))
    if not (labelled := evidence.labelled) or labelled.rows is None:
        return evidence, {}
    has_frames, found = len(trace.rows(Kind.FRAME)) > 0, {}
    no_line = _NO_STACK if has_frames or trace.origin == "measured" else _NO_FRAMES
    has_line = cache(lambda stack: bool(place_of(evidence.stacks[stack]).file))
    for row, operator, stack, is_backward, is_borrowed in zip(
        rows[labelled.rows].tolist(),
        labelled.operators,
        labelled.stack.tolist(),
        labelled.backward.tolist(),
        labelled.has_borrowed_stack,
        strict=True,
    ):
        if is_borrowed:
            found[row] = _Launch((operator,), line_note=_NO_FORWARD if has_frames else no_line)
        else:
            note = f"{_FORWARD_LINE} {_FIRST_LINE}" if is_backward else _FIRST_LINE
            note = note if has_line(stack) else no_line
            found[row] = _Launch((operator,), (stack,), "", note, bool(is_backward))
    return evidence, found


def _repeats_of_the_labelled_step(evidence: Evidence, trace: Trace) -> Iterator[tuple[int, int]]:
    """Rows, each with its launch in that step, wherever all its kernels and lines come again."""
    if not (labelled := evidence.labelled) or not len(own := np.flatnonzero(labelled.weight == 1)):
        return
    timeline, work = trace.timeline, trace.work  # a window's work is in launch order
    numbers = {name: number for number, name in enumerate(timeline.names)}
    wanted = np.array([numbers.get(labelled.kernels[at], -1) for at in own.tolist()])
    names = np.array([numbers[name] for name in timeline.names])[timeline.name[work]]
    place = cache(lambda stack: place_of(evidence.stacks[stack]))
    forward = np.flatnonzero(labelled.backward[own] == 0)
    places, free = list(map(place, labelled.stack[own[forward]].tolist())), 0
    for first in np.flatnonzero(names == wanted[0]).tolist():
        if first < free or not np.array_equal(names[first : first + len(own)], wanted):
            continue
        seen = map(place, timeline.extra["stack"][work[first + forward]].tolist())
        if all(one in (other, NOWHERE) for one, other in zip(seen, places, strict=True)):
            free = first + len(own)
            yield from zip(work[first:free].tolist(), own.tolist(), strict=True)


def _like(shares: Sequence[Share], own_stack: int) -> _Launch:
    operators = tuple(dict.fromkeys(each.operator for each in shares if each.operator))
    note = _BY_KERNEL if operators else ""
    stacks = tuple(dict.fromkeys(each.stack for each in shares))
    if own_stack or not any(stacks):
        return _Launch(operators, (own_stack,), note, "" if own_stack else _NO_STACK)
    is_stand_in = not operators and all(each.is_backward for each in shares)
    return _Launch(operators, stacks, note, _BY_SAMPLES if is_stand_in else _BY_KERNEL)


def _measured(evidence: Evidence, trace: Trace, work: Column) -> dict[int, _Launch]:
    """A launch has its own stack. Only one step has operators, so the others' are inferred."""
    stacks, shares = trace.timeline.extra["stack"], defaultdict[int, list[Share]](list)
    has_place = cache(lambda stack: place_of(evidence.stacks[stack]) != NOWHERE)
    own = {row: int(stacks[row]) if has_place(int(stacks[row])) else 0 for row in work.tolist()}
    for share in device_shares(replace(evidence, trace=trace), work, 1, 1):
        for row in () if share.rows is None else share.rows.tolist():
            shares[row].append(share)
    found = {row: _like(shares[row], stack) for row, stack in own.items()}
    for row, at in _repeats_of_the_labelled_step(evidence, trace):
        labelled = evidence.labelled
        if row in own and labelled and labelled.operators[at].strip():
            note = "" if own[row] else _BY_POSITION
            note = _INFERRED_FORWARD_LINE if labelled.backward[at] else note
            stack = int(labelled.stack[at])  # it has the modules too
            if has_place(stack):
                operators, is_backward = (labelled.operators[at],), bool(labelled.backward[at])
                found[row] = _Launch(operators, (stack,), _BY_POSITION, note, is_backward)
    return found


def _source_line(evidence: Evidence, place: Place) -> SourceLine:
    text = evidence.text_at(place.file, place.line)[:_LONGEST_LINE]
    return SourceLine(abridged(str(place)), abridged(place.file or ""), text)


def _only(values: Iterable[str]) -> str:
    """What all of them agree on, if they do."""
    distinct = set(values)
    return abridged(distinct.pop()) if len(distinct) == 1 else ""


def _on_one_line(sizes: str) -> str:
    """They are the trace's own JSON, which may be indented."""
    return "".join(sizes.split()).replace(",", ", ")


def _origin(evidence: Evidence, launch: _Launch) -> Origin:
    stacks = [evidence.stacks[node] for node in launch.stacks]
    places = [place for place in dict.fromkeys(map(place_of, stacks)) if place.file]
    operators = [each.partition("\t") for each in launch.operators]
    modules = ([f for f in stack if f.flags & IS_MODULE] for stack in stacks)
    ranges = ([f for f in stack if f.flags & IS_RANGE] for stack in stacks)
    label, context = _only(each[-1].function if each else "" for each in ranges), []
    if len(stacks) == 1 and places:
        context = [in_a_library(place)] if (place := inside(stacks[0])).file else []
        context += [f"from {each}" for each in callers(stacks[0])[:_MOST_CALLERS]]
    return Origin(
        operators=tuple(abridged(name) for name, _, _ in operators if name),
        inputs=_only(_on_one_line(sizes) for _, _, sizes in operators),
        module=_only(each[-1].file or each[-1].function if each else "" for each in modules),
        label=f"{label}, round its forward operator" if label and launch.is_backward else label,
        lines=tuple(_source_line(evidence, place) for place in places),
        callers=tuple(map(abridged, context)),
        operator_note=launch.operator_note,
        line_note=launch.line_note,
    )


def origins_of(summary: Summary, trace: Trace, work: Column) -> list[Origin]:
    """For these rows of the summary's trace."""
    timeline = trace.timeline
    pairs = timeline.dependencies[np.isin(timeline.dependencies[:, 1], work)]
    if trace.origin == "simulated" or not len(pairs):
        return [Origin()] * len(work)
    if evidence := host_evidence(summary):
        launches = _measured(evidence, trace, work)
    else:
        evidence, launches = _imported(trace, work, pairs[:, 0])
    calls = dict(zip(pairs[:, 1].tolist(), timeline.name[pairs[:, 0]].tolist(), strict=True))

    @cache
    def origin(launch: _Launch, call: int) -> Origin:
        return structs.replace(_origin(evidence, launch), call=abridged(timeline.names[call]))

    return [
        origin(launches.get(row, _Launch()), calls[row]) if row in calls else Origin()
        for row in work.tolist()
    ]
