"""Tells a model's layers from a loop's steps. In a short trace, they are what repeats most."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from stepwatch.analysis.traces.work import Work
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_NUMBERED = re.compile(
    r"(?i:\b(?:\w+_)?(?:layers?|blocks?|h)\.\d+)|^nn\.Module: \w*(?:Layer|Block)_\d+$"
)
_ATTENTION = re.compile(r"flash|fmha|attn|attention|attend|sdpa|softmax_warp", re.IGNORECASE)
_NORM = re.compile(r"norm(?!al)|rsqrt", re.IGNORECASE)
_ONCE_A_STEP = re.compile(
    r"multi_tensor_apply|(?<!h)adam|sgd|loss|cross_?entropy|^(?!.*(rot|rope|pos)).*embed|argmax"
    r"|(?<!up)(?<!down)sampl|multinomial|DtoH|D2H",
    re.IGNORECASE,
)
_FOR_THE_DEVICE = re.compile("(Device|Ctx)Synchronize")
_ATTENTIONS_IN_A_LAYER = 2  # with cross-attention
_FEWEST_KERNELS, _MOST_LAYERS = 3, 200


def _inside_one_graph(work: Work, repeats: Column) -> bool:
    """With work before and after them. A graph of nothing else is a loop, unrolled."""
    call = work.call[repeats[0][0]]
    inside = [own for own in repeats if (work.call[own] == call).all()]
    if call == UNKNOWN or not 2 <= len(inside) <= _MOST_LAYERS or len(inside[0]) < _FEWEST_KERNELS:
        return False
    start = work.start[work.call == call]
    return bool(start.min() < work.start[inside[0][0]] and start.max() > work.start[inside[-1][-1]])


def _numbered_in_turn(trace: Trace, work: Work, repeats: Column) -> bool:
    """Every step passes through the same modules, and each layer through its own."""
    timeline, rows = trace.timeline, trace.rows(Kind.LABEL, Kind.FRAME)
    rows = rows[timeline.named(_NUMBERED, rows)]
    seen = []
    for own in repeats[-4:]:
        threads = timeline.track[work.call[own][work.call[own] != UNKNOWN]]
        since, until = work.issued[own].min(), work.issued[own].max()
        during = rows[(timeline.start[rows] <= until) & (timeline.end[rows] >= since)]
        seen.append(frozenset(timeline.name[during[np.isin(timeline.track[during], threads)]]))
    return all(seen) and len(set(seen)) == len(seen)


def _look_like_layers(trace: Trace, work: Work, repeats: Column) -> bool:
    """One attention and a norm, with nothing that begins or ends a pass."""
    timeline, own, following = trace.timeline, repeats[-2], repeats[-1]
    rows = work.row[own]
    attentions = Counter(timeline.name[rows[timeline.named(_ATTENTION, rows)]].tolist())
    if not attentions or max(attentions.values()) > _ATTENTIONS_IN_A_LAYER:
        return False
    since, until, calls = work.issued[own[0]], work.issued[following[0]], trace.rows(Kind.CALL)
    calls = calls[(timeline.start[calls] >= since) & (timeline.start[calls] <= until)]
    between = work.row[(work.issued > since) & (work.issued < until)]
    return bool(
        timeline.named(_NORM, rows).any()
        and not timeline.named(_ONCE_A_STEP, np.r_[rows, between]).any()
        and not timeline.named(_FOR_THE_DEVICE, calls).any()
    )


def are_layers(trace: Trace, work: Work, repeats: Column) -> bool:
    """A row for each of three or more repeats, one after another, with its kernels in `work`."""
    return trace.origin == "profiler" and (
        _inside_one_graph(work, repeats[: _MOST_LAYERS + 1])
        or _numbered_in_turn(trace, work, repeats)
        or _look_like_layers(trace, work, repeats)
    )
