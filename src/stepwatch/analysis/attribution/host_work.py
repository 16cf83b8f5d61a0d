"""Tells the program's own work on the host from the cost of launching, and groups it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, activity_of
from stepwatch.analysis.attribution.collectives import reduces_in_backward
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.places import Place, place_of, telling_frames
from stepwatch.recording.host_log import ASLEEP, COLLECTS, HOLDS_GIL, WAITS, Samples
from stepwatch.recording.stacks import IS_GENERATOR, Frame, Stack

_LOADS = re.compile(
    r"^__next__$|^_*(load(er)?|(pre)?fetch|collate|augment|tokeni[sz]e)(_|$)|^_*(batch(es)?|dataset)$"
    r"|^_*(get|next|make|read|sample|build|create|prepare|generate)_(\w+_)?((mini)?batch(es)?|data)$"
    r"|_(loader|dataset)$",
    re.I,
)
TAKES_FROM_OTHERS = re.compile(r"/queues?\.py:get\b|/futures/_base\.py:result\b")
_COMPUTES = 0.2  # of a line's time without the GIL, where the CPU is the device


class Work(Enum):
    INPUT = auto()
    PYTHON = auto()
    COLLECTION = auto()
    COMPILATION = auto()
    COLLECTIVE = auto()
    STAGING = auto()
    IDLE = auto()


_BY_ACTIVITY = {
    Activity.INPUT: Work.INPUT,
    Activity.COMPILATION: Work.COMPILATION,
    Activity.COLLECTIVE: Work.COLLECTIVE,
    Activity.STAGING: Work.STAGING,
    Activity.IDLE: Work.IDLE,
}


@dataclass
class Group:
    """Work of one kind in one part of the program."""

    work: Work
    ns_by_stack: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    asleep_ns: float = 0
    samples: int = 0

    @property
    def ns(self) -> float:
        return sum(self.ns_by_stack.values())


def heaviest(evidence: Evidence, ns_by_stack: dict[int, float]) -> Stack:
    """The way to the heaviest place, and on into a library as far as most of its time goes."""
    by_place = defaultdict[Place, Counter[Stack]](Counter)
    for node, ns in ns_by_stack.items():
        stack = evidence.stacks[node]
        by_place[place_of(stack)][telling_frames(stack)] += round(1e3 * ns)
    if not by_place:
        return ()
    place, times = max(by_place.items(), key=lambda each: each[1].total())
    ways = Counter[Stack]()
    for frames, ns in times.items():
        ways.update({frames[: depth + 1]: ns for depth in range(len(frames))})
    at_the_place = [way for way in ways if place_of(way) == place]
    most = [way for way in at_the_place if 2 * ways[way] > times.total()]
    if most:
        return max(most, key=len)
    return max(at_the_place, key=lambda way: (ways[way], -len(way)), default=())


def _computing_stacks(evidence: Evidence) -> list[int]:
    """With no device, the lines that run the model, or native code for much of their time."""
    samples, by_line = evidence.samples, defaultdict[Stack, list[int]](list)
    is_native = samples.flags & (HOLDS_GIL | ASLEEP) == 0
    nodes, which = np.unique(samples.stack, return_inverse=True)
    native, whole = (
        np.bincount(which, samples.weight * each, len(nodes)) for each in (is_native, 1)
    )
    found = []
    for at, node in enumerate(nodes.tolist()):
        activity = activity_of(evidence.stacks[node])
        if activity in (Activity.MODEL, Activity.BACKWARD, Activity.OPTIMIZER, Activity.WAIT):
            found.append(node)
        elif activity is Activity.OTHER and not _is_loading(
            telling_frames(evidence.stacks[node])[1:]
        ):
            by_line[telling_frames(evidence.stacks[node])].append(at)
    has_a_model = any(activity_of(evidence.stacks[n]) is not Activity.WAIT for n in found)
    for own in by_line.values():
        calls_numpy = has_a_model and any(
            f.is_in("numpy") for n in nodes[own].tolist() for f in evidence.stacks[n]
        )
        if native[own].sum() > _COMPUTES * whole[own].sum() and not calls_numpy:
            found += nodes[own].tolist()
    return found


def _is_loading(frames: Stack) -> bool:
    """The first is a generator that the loop draws from, or one is named as a loader would be."""
    is_drawn_from = any(
        f.flags & IS_GENERATOR and not f.function.startswith("<") for f in frames[:1]
    )
    return is_drawn_from or any(_LOADS.search(frame.function) for frame in frames)


class HostWork:
    """A line that launches nothing, and calls nothing that does, is the program's own work."""

    def __init__(self, evidence: Evidence, launching_stacks: list[int] | None) -> None:
        """With None, there is no device."""
        self._evidence, self._keys = evidence, dict[int, Hashable]()
        # With no device, autograd runs on this thread, which sleeps only for other ranks.
        self._sleeps_for_ranks = launching_stacks is None and reduces_in_backward(evidence)
        self._launching: set[Stack] = set()
        self._lines = defaultdict[tuple[Stack, str, str], list[int]](list)
        for node in _computing_stacks(evidence) if launching_stacks is None else launching_stacks:
            chain = telling_frames(evidence.stacks[node])
            for depth, frame in enumerate(chain):
                if chain[: depth + 1] not in self._launching:
                    self._launching.add(chain[: depth + 1])
                    self._lines[chain[:depth], frame.file, frame.function].append(frame.line)
        usual = np.ones(len(evidence.samples.time), bool)
        usual[evidence.in_slow_steps] = False
        self.groups, self.launching_ns = self._grouped(evidence.samples.select(usual))
        # Slow steps have their share of the usual work too.
        self.usual_share = float(
            evidence.samples.weight[usual].sum() / max(1, evidence.samples.weight.sum())
        )

    def key_of(self, node: int, flags: int) -> Hashable:
        """That of its group. None for launching, and for waiting."""
        activity = activity_of(self._evidence.stacks[node])
        if flags & WAITS and activity is not Activity.COLLECTIVE:
            return None
        if flags & ASLEEP and activity is Activity.BACKWARD and self._sleeps_for_ranks:
            return Work.COLLECTIVE, None
        if flags & COLLECTS:
            return Work.COLLECTION, None
        if node not in self._keys:
            self._keys[node] = self._key_of(self._evidence.stacks[node])
        return self._keys[node]

    def _key_of(self, stack: Stack) -> Hashable:
        activity, chain = activity_of(stack), telling_frames(stack)
        if activity in _BY_ACTIVITY:
            return _BY_ACTIVITY[activity], None
        depth = next((d for d in range(len(chain)) if chain[: d + 1] not in self._launching), None)
        if activity is not Activity.OTHER or depth is None:
            return None
        frame, callees = chain[depth], chain[depth + 1 :]
        lines = self._lines.get((chain[:depth], frame.file, frame.function))
        if lines is None and depth:  # it is a function that a launching line calls
            callees, frame = chain[depth:], Frame(frame.file, 0, frame.function)
        if (
            _is_loading(callees)
            or _takes_from_a_queue(stack)
            or _LOADS.search(frame.function if not frame.file else "")
        ):
            return Work.INPUT, (chain[:depth], frame)
        if callees and not callees[0].function.startswith("<"):
            return Work.PYTHON, (chain[:depth], frame)
        # Lines of a function that follow each other, with no launch between them, go together.
        return Work.PYTHON, (
            chain[:depth],
            frame.file,
            frame.function,
            bisect_left(sorted(lines or []), frame.line),
        )

    def _grouped(self, samples: Samples) -> tuple[dict[Hashable, Group], dict[int, float]]:
        groups: dict[Hashable, Group] = {}
        launching = defaultdict[int, float](float)
        pairs, which, counts = np.unique(samples.stack << 8 | samples.flags, False, True, True)
        times = np.bincount(which, samples.weight) * self._evidence.ns_per_weight
        for pair, ns, count in zip(pairs.tolist(), times.tolist(), counts.tolist(), strict=True):
            node, flags = divmod(pair, 1 << 8)
            if isinstance(key := self.key_of(node, flags), tuple):
                group = groups.setdefault(key, Group(key[0]))
                group.ns_by_stack[node] += ns
                group.asleep_ns += ns if flags & ASLEEP else 0
                group.samples += count
            elif not flags & WAITS:
                launching[node] += ns
        return groups, launching


def _takes_from_a_queue(stack: Stack) -> bool:
    return any(TAKES_FROM_OTHERS.search(f"{f.package_path}:{f.function}") for f in stack[-4:])
