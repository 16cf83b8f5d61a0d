"""Notices that no step has ended for too long, and says where everything is. It kills nothing."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
from rich.console import Group

from stepwatch.analysis.attribution.activities import Activity, activity_of, pause_in
from stepwatch.analysis.attribution.places import own_frames, place_of
from stepwatch.analysis.names import demangled, shortened
from stepwatch.analysis.steps.loop_bodies import LoopBodies
from stepwatch.collect.finding import Host
from stepwatch.errors import BadArgumentError
from stepwatch.recording.host_log import HOLDS_GIL, MAIN, MARKS, WAITS
from stepwatch.recording.liveness import Progress
from stepwatch.recording.stacks import Stack
from stepwatch.report import terminal
from stepwatch.words import duration, first_few

_LEAST_NS, _TIMES_THE_LONGEST, _LONGEST_PAUSE_NS = 20 * 10**9, 10, 600 * 10**9
_HEARD_WITHIN_NS = 1_500_000_000
_FEWEST_STEPS, _DEEPEST, _MOST_PROCESSES, _MOST_THREADS = 3, 12, 4, 32
_SERVES = re.compile(r"/(socketserver|asyncio/base_events|asyncio/runners)\.py$")
_REDUCES = re.compile(r"torch/(nn/parallel/distributed|distributed/)")


def checked_patience(seconds: object, name: str) -> int | None:
    """In nanoseconds. None is the default, which follows the loop's pace."""
    if seconds is None:
        return None
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise BadArgumentError(f"{name} must be seconds above 0, or inf for never, not {seconds!r}")
    return math.ceil(min(float(seconds), 1e9) * 1e9)


def patience_ns(progress: Progress, given_ns: int | None) -> int:
    return given_ns or max(_LEAST_NS, _TIMES_THE_LONGEST * progress.longest_ns)


class Thread(NamedTuple):
    id: int
    stack: Stack
    flags: int


class Process(NamedTuple):
    name: str
    is_a_rank: bool
    progress: Progress
    host: Host | None
    launched_at: int = 0
    last_launch: str = ""
    gpu_share: int | None = None  # of the last moment, in percent, by NVML

    def threads(self) -> list[Thread]:
        """The loop's first. Our own are left out."""
        if not self.host:
            return []
        decoder = self.host[0]
        roll = decoder.roll_call.threads
        stacks = decoder.stacks(node for node, _ in roll.values())
        found = [Thread(id, stacks[node], flags) for id, (node, flags) in roll.items()]
        found = [t for t in found if not any(f.file.endswith("collect/feed.py") for f in t.stack)]
        return sorted(found, key=lambda each: (not each.flags & MARKS, not each.flags & MAIN))

    def is_hung(self, now: int, given_ns: int | None) -> bool:
        """Unless a time was given, launches, known pauses and what follows the loop are no hang."""
        progress, patience = self.progress, patience_ns(self.progress, given_ns)
        since = progress.last if given_ns else max(progress.last, self.launched_at)
        if not progress.last or (not given_ns and progress.count < _FEWEST_STEPS):
            return False
        seen = self.host[0].roll_call.time if self.host and self.host[0].roll_call.time else now
        if seen < since + patience or _is_an_idle_server(threads := self.threads()):
            return False
        if given_ns or not (threads and self.host):
            return True
        is_paused = pause_in(threads[0].stack) and now < since + _LONGEST_PAUSE_NS
        return not is_paused and _is_in_its_loop(self.host, threads[0], progress.last)


def _is_an_idle_server(threads: Sequence[Thread]) -> bool:
    def serves(thread: Thread) -> bool:
        inner = thread.stack[-3:]
        return any(_SERVES.search(frame.file) for frame in inner) and not own_frames(inner[-1:])

    def is_at_rest(thread: Thread) -> bool:
        takes_work = [frame.function for frame in thread.stack[-2:]] == ["get", "wait"]
        return serves(thread) or takes_work or not own_frames(thread.stack)

    return any(map(serves, threads)) and all(map(is_at_rest, threads))


def _is_in_its_loop(host: Host, thread: Thread, last_step: int) -> bool:
    samples = host[1].samples()
    samples = samples.select((samples.thread == thread.id) & (samples.time < last_step))
    if not len(samples.time):
        return True
    # Not the last, since a watch's steps are heard of a moment after they end.
    at = max(len(samples.time) // 2, int(samples.time.searchsorted(last_step - _HEARD_WITHIN_NS)))
    profile = host[0].profile(samples.select(np.array([min(at, len(samples.time) - 1)])))
    return LoopBodies(profile).is_still_in(thread.stack, int(profile.samples.stack[0]))


def _is_in_a_collective(threads: Sequence[Thread]) -> bool:
    if not threads:
        return False
    _, stack, flags = threads[0]
    reduces = any(_REDUCES.search(frame.package_path) for frame in stack[-1:])
    is_blocked = activity_of(stack) in (Activity.COLLECTIVE, Activity.BACKWARD)
    return reduces or is_blocked or bool(flags & WAITS)


def _about_ranks(processes: Sequence[Process]) -> tuple[list[str], list[Process]]:
    """Also the processes, with those that the others wait for first."""
    ranks = [(each, each.threads()) for each in processes if each.is_a_rank]
    absent = [(p, threads) for p, threads in ranks if not _is_in_a_collective(threads)]
    if not 0 < len(absent) < len(ranks):
        return [], list(processes)
    names = [f"{p.name} at {place_of(t[0].stack)}" if t else p.name for p, t in absent]
    others = [each for each in processes if all(each is not p for p, _ in absent)]
    line = f"Not in the collective that the others wait in: {first_few(names, 8)}."
    return [line], [*(p for p, _ in absent), *others]


def _about_the_gpu(process: Process, threads: Sequence[Thread], now: int) -> list[str]:
    facts = []
    if process.launched_at:
        facts.append(f"The last launch was {duration(now - process.launched_at)} ago.")
    if process.last_launch:
        facts.append(
            f"The last work to be recorded was {shortened(demangled(process.last_launch), True)}."
        )
    waits = any(t.flags & WAITS or activity_of(t.stack) is Activity.WAIT for t in threads)
    if process.gpu_share is not None:
        state = f"still working ({process.gpu_share}% busy)" if process.gpu_share else "idle"
        facts.append(f"The GPU is {state}{', and a thread waits for it' * waits}.")
    elif waits:
        facts.append("A thread waits for the GPU, so that is still working.")
    elif facts and threads:
        facts.append("No thread waits for the GPU.")
    return [" ".join(facts)] if facts else []


def _lines_of(process: Process, now: int) -> list[str]:
    threads = process.threads()
    lines = _about_the_gpu(process, threads, now)
    for thread in threads[:_MOST_THREADS]:
        lines.append(
            f"thread {thread.id}{', which holds the GIL' * bool(thread.flags & HOLDS_GIL)}:"
        )
        own = set(own_frames(thread.stack))
        frames = [f for at, f in enumerate(thread.stack[::-1]) if at < _DEEPEST or f in own]
        lines += [f"  {f.file}:{f.line} {f.function}" for f in frames[: 4 * _DEEPEST]]
    return lines


def report_hang(processes: Sequence[Process], now: int) -> None:
    """Of those that hang, and the other ranks of their job."""
    quiet = duration(now - max(each.progress.last for each in processes))
    lines, ordered = _about_ranks(processes)
    for process in ordered[:_MOST_PROCESSES]:
        lines += [f"{process.name}:"] * (len(processes) > 1)
        lines += [f"  {line}" for line in _lines_of(process, now)]
    title = f"stepwatch: no step has ended for {quiet}, and the program goes on. Innermost first:"
    terminal.show(Group(terminal.text(title, "bold"), *map(terminal.text, lines)))
