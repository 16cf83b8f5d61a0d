"""Runs inside each Python process under `stepwatch run`, using only the standard library.

It spools what the Python sources see. On CUDA the injected sampler spools for itself.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

from stepwatch.collect import feed, unseen
from stepwatch.collect.devices import wire
from stepwatch.collect.devices.cuda.source import INJECTION, yield_to_profilers
from stepwatch.collect.devices.opencl.source import SOURCE as OPENCL
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.devices.protocol import Mode
from stepwatch.collect.devices.recorder import Recorder
from stepwatch.collect.devices.webgpu.source import SOURCE as WEBGPU
from stepwatch.collect.host import frameworks
from stepwatch.collect.host.stack_sampler import stack_sampler, why_no_stacks
from stepwatch.collect.host.torch_labels import LABELS
from stepwatch.collect.run.settings import AGENT_FILE, KERNELS, SPOOL, file_of
from stepwatch.collect.vitals.allocator import ALLOCATOR

_TIMEOUT_SECONDS = 5
_MOST_UNREAD_CHUNKS = 600  # a minute's: nobody is reading


class _Stream:
    """One source's chunks, as numbered files that appear whole."""

    def __init__(self, folder: Path, source: Recorder, mode: Mode) -> None:
        self._folder, self._source, self._written = folder, source, 0
        self._name = f"{os.getpid()}-{time.perf_counter_ns()}-{source.backend}"
        self._listener = feed.Listener(mode, on_chunks=self._write)
        self.feed = feed.join(source, self._listener)
        # A process that launches nothing gets no thread of ours.
        source.on_first_use = partial(feed.collector.add, self.feed.pump)

    def _write(self, data: bytes) -> None:
        if (self._folder / f"{self._name}-{self._written - _MOST_UNREAD_CHUNKS}").exists():
            raise OSError("`stepwatch run` no longer reads what it is sent")
        draft = self._folder / f".{self._name}"
        draft.write_bytes(data)
        draft.replace(self._folder / f"{self._name}-{self._written}")
        if not self._written and (rank := wire.own_rank()):
            self._source.say(wire.Type.RANK, rank)
        self._written += 1

    def end(self) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        self.feed.pump()
        while not self.feed.drain():
            if time.monotonic() > deadline:
                self._source.note("the program ended with work still queued, which is left out")
                break
            time.sleep(0.001)
        self.feed.pump()
        self._source.say(wire.Type.END)
        self.feed.pump()
        self.feed.leave(self._listener)
        if self.feed.failure:  # the spool may be what failed, so this cannot go through it
            with suppress(OSError, ValueError):
                print(f"stepwatch: {self.feed.failure}", file=sys.stderr)


_streams: list[_Stream] = []


def _call_sampler(function: str, load_mode: int = ctypes.DEFAULT_MODE) -> None:
    with suppress(OSError, KeyError, AttributeError):
        getattr(ctypes.CDLL(os.environ[INJECTION], load_mode), function)()


def _open_streams(folder: Path, mode: Mode) -> None:
    _streams[:] = [_Stream(folder, source, mode) for source in (OPENCL, WEBGPU)]


def _end_streams() -> None:
    while _streams:
        _streams.pop().end()
    if stacks := stack_sampler():
        stacks.flush()


def _save_own_loops() -> None:
    if saving := sys.modules.get("stepwatch.collect.saving"):  # if the program has a watch
        with suppress(Exception):
            saving.for_run.save_open_loops()


def _tell_run(folder: Path, notes: list[str]) -> None:
    """That this process has an agent, and what it cannot see."""
    with suppress(OSError):
        draft = folder / f".draft-{os.getpid()}"
        draft.write_text("\n".join(notes))
        draft.replace(file_of(folder, AGENT_FILE, os.getpid()))


def _tell_what_went_unseen(folder: Path) -> None:
    if notes := unseen.in_this_process():
        _tell_run(folder, notes)


def _after_flushing(execute: Callable[..., Any], folder: Path, mode: Mode) -> Callable[..., Any]:
    @wraps(execute)
    def flush_and_execute(*args: Any, **kwargs: Any) -> Any:
        try:
            _save_own_loops()
            _end_streams()
            _call_sampler("sw_flush", os.RTLD_NOLOAD)
            return execute(*args, **kwargs)
        finally:  # it returns only when it fails
            _open_streams(folder, mode)

    return flush_and_execute


def _follow_python(folder: Path) -> None:
    """Sampling begins with a framework's import, or with a launch."""
    if not (stacks := stack_sampler()):
        return
    stacks.open(str(folder))
    frameworks.follow_steps(start)
    ALLOCATOR.follow_from_cudas_start()
    for framework in ("torch", "jax"):
        Patches(framework, lambda *_: stacks.start()).acquire(start)
    with suppress(OSError, KeyError, AttributeError):
        LABELS.follow(ctypes.CDLL(os.environ[INJECTION]), start)


def start() -> None:
    folder, mode = Path(os.environ[SPOOL]), Mode.parse(os.environ.get(KERNELS, "sampled"))
    _open_streams(folder, mode)
    os.register_at_fork(after_in_child=partial(_open_streams, folder, mode))
    _follow_python(folder)
    _tell_run(folder, why_no_stacks())
    atexit.register(_end_streams)
    atexit.register(_tell_what_went_unseen, folder)
    os.execv, os.execve = (_after_flushing(each, folder, mode) for each in (os.execv, os.execve))
    # This loads the sampler if need be: a profiler that starts first would lose CUPTI at cuInit.
    for patches in yield_to_profilers(partial(_call_sampler, "sw_yield")):
        patches.acquire(start)
    real_exit = os._exit

    def exit_at_once(status: int) -> NoReturn:
        """Forked workers leave this way, past every exit handler."""
        try:
            _save_own_loops()
            _end_streams()
            _call_sampler("sw_exit", os.RTLD_NOLOAD)
        finally:
            real_exit(status)

    os._exit = exit_at_once
