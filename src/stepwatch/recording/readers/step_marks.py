"""Chooses the slices of the host that mark a trace's steps."""

from __future__ import annotations

import re

import numpy as np

from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import Kind, Trace

IS_A_STEP = -2  # in place of a correlation
_PROFILER_STEP = re.compile(r"^ProfilerStep ?#\d+$")
# Outermost first, since one engine's step may hold another's.
_ENGINE_STEPS = [
    re.compile(each)
    for each in (
        # vLLM, which also marks steps that have nothing to do
        r"^execute_(?!(\d+_)?context_0\(\w*\)_generation_0\(|new_0_cached_0$)"
        r"(\d+_)?(context|new)_\d",
        r"^step\[[A-Z_]+\b.*\]$",  # SGLang and TensorRT-LLM
        r"^\[Executor\] _forward_step \d",  # TensorRT-LLM's NVTX
    )
]
_ENGINE_FRAMES = re.compile(
    r"vllm/(v1/)?worker/(gpu_)?model_runner\.py\(\d+\): execute_model$"
    r"|sglang/srt/managers/scheduler\.py\(\d+\): run_batch$"
)
_OWN_STEP = re.compile(
    r"^:?(?:(?:train|training|global)[ _-]?)?(?:step|iter|iteration|batch)(?=[ _#:=-]*\d*$)",
    re.IGNORECASE,
)


def _own_ranges(trace: Trace) -> Column:
    """Ranges such as `iteration 7`. Of several kinds, the one that covers most time."""
    timeline, rows = trace.timeline, trace.rows(Kind.LABEL)
    rows = rows[timeline.named(_OWN_STEP, rows)]
    if len(rows) < 2:
        return rows[:0]
    stems = [timeline.names[name].rstrip("0123456789") for name in timeline.name[rows].tolist()]
    stem = np.unique(stems, return_inverse=True)[1]
    lengths = (timeline.end[rows] - timeline.start[rows]).astype(float)
    rows = rows[stem == np.bincount(stem, lengths).argmax()]
    launches = timeline.start[timeline.dependencies[:, 0]]
    are_among = (launches >= timeline.start[rows].min()) & (launches <= timeline.end[rows].max())
    return np.asarray(rows if len(rows) > 1 and 2 * are_among.sum() >= len(launches) else rows[:0])


def _outermost(trace: Trace, marks: Column) -> Column:
    timeline, kept = trace.timeline, [marks[:0]]
    marks = marks[np.lexsort((-timeline.end[marks], timeline.start[marks]))]
    for track in np.unique(timeline.track[marks]).tolist():
        own = marks[timeline.track[marks] == track]
        reached = np.maximum.accumulate(timeline.end[own])[:-1]
        is_inner = (timeline.end[own[1:]] <= reached) & (timeline.start[own[1:]] < reached)
        kept.append(own[np.r_[True, ~is_inner]])
    return np.concatenate(kept)


def mark_steps(trace: Trace, is_declared: Mask) -> None:
    """The profiler's own marks come first, unless there is just one round an engine's steps."""
    timeline, hosts = trace.timeline, trace.rows(Kind.HOST, Kind.LABEL)
    marks = hosts[timeline.named(_PROFILER_STEP, hosts) | is_declared[hosts]]
    if trace.origin == "profiler" and len(marks) < 2 and not len(trace.rows(Kind.STEP)):
        labels, frames = trace.rows(Kind.LABEL), trace.rows(Kind.FRAME)
        choices = [
            *(labels[timeline.named(each, labels)] for each in _ENGINE_STEPS),
            frames[timeline.named(_ENGINE_FRAMES, frames)],
            marks,
            _own_ranges(trace),
        ]
        marks = next((each for each in choices if len(each)), marks)
    if trace.origin == "profiler":
        marks = _outermost(trace, marks)
    timeline.extra["kind"][marks] = Kind.STEP
