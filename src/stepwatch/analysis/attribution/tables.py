"""Lines, operators, modules and flame graphs, from samples and shares of device time."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of
from stepwatch.analysis.attribution.device import Share
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.places import (
    NOWHERE,
    Place,
    own_frames,
    place_at,
    place_of,
    telling_frames,
)
from stepwatch.analysis.attribution.roofline import MULTIPLIES, Peaks, precision_of
from stepwatch.analysis.attribution.rows import Flame, Line, Operator
from stepwatch.analysis.names import shortened
from stepwatch.recording.host_log import WAITS, Samples
from stepwatch.recording.stacks import IS_MODULE, Frame, Stacks

_MOST_ROWS, _ALIKE, _ENOUGH_KNOWN = 200, 1.5, 0.8


def time_by_stack(samples: Samples, ns_per_weight: float) -> dict[int, float]:
    nodes, which = np.unique(samples.stack, return_inverse=True)
    return dict(
        zip(
            nodes.tolist(),
            (np.bincount(which, samples.weight) * ns_per_weight).tolist(),
            strict=True,
        )
    )


def lines_of(evidence: Evidence, shares: Sequence[Share], idle: Mapping[int, float]) -> list[Line]:
    """`idle` is the device's idle time, by the host's stack."""
    sums = defaultdict[Place, np.ndarray](lambda: np.zeros(5))
    waits = evidence.samples.flags & WAITS > 0
    host, wait = (
        time_by_stack(evidence.samples.select(own), evidence.ns_per_weight)
        for own in (~waits, waits)
    )
    for column, times in ((0, host), (1, wait), (3, idle)):
        for node, ns in times.items():
            sums[place_of(evidence.stacks[node])][column] += ns
    for share in shares:
        sums[place_of(evidence.stacks[share.stack])][[2, 4]] += share.ns, share.launches
    lines = [Line(place, *amounts.tolist()) for place, amounts in sums.items()]
    lines.sort(key=lambda line: -max(line.host_ns + line.wait_ns, line.gpu_ns))
    return lines[:_MOST_ROWS] if set(sums) - {NOWHERE} else []


def least_ns(share: Share, peaks: Peaks) -> float:
    """By the roofline."""
    peak = peaks.flops_per_ns(precision_of(share.kernel))
    return max(share.flops / peak if peak else 0, share.bytes / (1e3 * peaks.terabytes_per_s))


def _row(
    name: str, shares: Sequence[Share], calls: float, stacks: Stacks, peaks: Peaks | None
) -> Operator:
    known = [each for each in shares if each.flops or each.bytes]
    known_ns = sum(each.ns for each in known)
    return Operator(
        name,
        sum(each.ns for each in shares),
        calls,
        sum(each.ns for each in shares if each.is_backward),
        sum(each.ns for each in shares if activity_of(stacks[each.stack]) is Activity.OPTIMIZER),
        sum(each.flops for each in known) or None,
        sum(each.bytes for each in known) or None,
        min(1, sum(least_ns(each, peaks) for each in known) / known_ns)
        if peaks and known_ns
        else None,
        known_ns,
    )


def _slowest_first(rows: Iterable[Operator]) -> list[Operator]:
    return sorted(rows, key=lambda row: -row.gpu_ns)[:_MOST_ROWS]


def operators_of(stacks: Stacks, shares: Sequence[Share], peaks: Peaks | None) -> list[Operator]:
    """Where some are known, a kernel that has none stands for itself."""
    groups = defaultdict[str, list[Share]](list)
    for share in shares if any(each.operator for each in shares) else ():
        groups[share.operator or shortened(share.kernel, True)].append(share)
    return _slowest_first(
        _row(
            name,
            own,
            sum(each.calls if each.operator else each.launches for each in own),
            stacks,
            peaks,
        )
        for name, own in groups.items()
    )


def _module_name(path: str, kind: str) -> str:
    path = path.replace("_orig_mod.", "").removesuffix("_orig_mod").rstrip(".")  # torch.compile's
    return kind if not path else path if path.startswith(f"{kind}_") else f"{path} ({kind})"


def modules_of(stacks: Stacks, shares: Sequence[Share], peaks: Peaks | None) -> list[Operator]:
    """Numbered modules that are alike, as a model's layers are, make one row with a `*`."""
    inside, calls = defaultdict[Frame, list[Share]](list), defaultdict[Frame, float](float)
    for share in shares:
        modules = [frame for frame in stacks[share.stack] if frame.flags & IS_MODULE]
        for module in set(modules):
            inside[module].append(share)
        for module in modules[len(modules) - min(share.entered, len(modules)) :]:
            calls[module] += share.launches
    families = defaultdict[tuple[str, str], list[Frame]](list)
    for module in (each for each in inside if each.function != "OptimizedModule"):
        families[re.sub(r"(?<![^._])\d+(?![^.])", "*", module.file), module.function].append(module)
    rows = []
    for (path, kind), family in families.items():
        times = [sum(each.ns for each in inside[module]) for module in family]
        are_alike = len(family) > 1 and max(times) <= _ALIKE * min(times)
        for part in [family] if are_alike else [[module] for module in family]:
            own = list({id(each): each for module in part for each in inside[module]}.values())
            name = _module_name(path if are_alike else part[0].file, kind)
            rows.append(_row(name, own, sum(calls[module] for module in part), stacks, peaks))
    return _slowest_first(rows)


def utilisation(
    shares: Sequence[Share], peaks: Peaks | None, step_ns: float
) -> tuple[float | None, str]:
    """The MFU, against the peak of the precision that most of the arithmetic has."""
    products = [each for each in shares if MULTIPLIES.search(each.kernel)]
    flops = defaultdict[str, float](float)
    for share in products:
        flops[precision_of(share.kernel)] += share.flops
    known_ns = sum(each.ns for each in products if each.flops)
    if not (peaks and step_ns and known_ns > _ENOUGH_KNOWN * sum(each.ns for each in products)):
        return None, ""
    precision = max(flops, key=flops.__getitem__)
    peak = peaks.flops_per_ns(precision)
    return (sum(each.flops for each in shares) / step_ns / peak, precision) if peak else (None, "")


def _flame(title: str, stacks: Stacks, times: Iterable[tuple[int, str, float]]) -> Flame:
    """From stacks, each with any last name and its time. A framework's core is left out."""
    root, name_of = Flame(title), cache(lambda frame: str(place_at(frame)))
    for node, last, ns in times:
        own, at = set(own_frames(stacks[node])), root
        names = [(name_of(frame), frame in own) for frame in telling_frames(stacks[node])]
        root.ns += ns
        for name, is_own in [*names, *([(last, False)] if last else [])]:
            at = at.children.setdefault(name, Flame(name, is_own))
            at.ns += ns
    return root


def flames_of(evidence: Evidence, shares: Sequence[Share]) -> list[Flame]:
    samples, stacks = evidence.samples, evidence.stacks
    waits = samples.flags & WAITS > 0
    host = [
        (node, "GPU wait" if is_wait else _core_part(stacks, node), ns)
        for is_wait in (False, True)
        for node, ns in time_by_stack(
            samples.select(waits == is_wait), evidence.ns_per_weight
        ).items()
    ]
    device = [
        (
            each.stack,
            (each.operator or shortened(each.kernel, True))
            + (" (backward)" if each.is_backward else ""),
            each.ns,
        )
        for each in shares
    ]
    flames = _flame("The host", stacks, host), _flame("The GPU", stacks, device)
    return [
        flame
        for flame in flames
        if any(each.children for each in flame.children.values()) or len(flame.children) > 1
    ]


def _core_part(stacks: Stacks, node: int) -> str:
    activity = activity_of(stacks[node])
    return "" if activity in (Activity.OTHER, Activity.MODEL) else str(activity)
