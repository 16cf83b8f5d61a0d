"""Shares each source among its listeners, and collects from all of them on one thread.

This module needs only the standard library, because it runs inside other people's programs.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from stepwatch.collect.devices import wire
from stepwatch.collect.devices.protocol import Mode, Source
from stepwatch.log import debug

if TYPE_CHECKING:
    from stepwatch.collect.decode import Decoder, Delivery

TURN_SECONDS, QUIET_SECONDS = 0.1, 1.0
_HANDOVER_NS = 100_000  # what the loop loses when another thread takes the GIL and gives it back
Task = Callable[[], float | None]  # it may return the seconds that can pass before its next turn
_LONGEST_HOLD_SECONDS, _MOST_HELD_BYTES = 0.9, 1 << 20
T = TypeVar("T")

lock = threading.RLock()
_feeds: dict[Source, Feed] = {}


@dataclass(eq=False)
class Listener:
    mode: Mode
    marked: bool = False
    on_chunks: Callable[[bytes], None] | None = None
    on_delivery: Callable[[Delivery], None] | None = None


class Feed:
    """One source, running in the most demanding mode that any listener wants."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.failure: str | None = None
        self._listeners: list[Listener] = []
        self._texts: list[str] = []
        self._held, self._held_until = b"", 0.0
        self._decoder: Decoder | None = None

    @property
    def decoder(self) -> Decoder:
        if self._decoder is None:
            from stepwatch.collect.decode import Decoder
            from stepwatch.recording.window import SourceFacts

            source = self.source
            facts = SourceFacts(source.backend, source.method, source.lower_bound)
            self._decoder = Decoder(facts, self._texts)
        return self._decoder

    def guarded(self, action: Callable[[], T], otherwise: T) -> T:
        """A fault in measuring must not reach the program. It ends this feed instead."""
        if self.failure:
            return otherwise
        try:
            return action()
        except Exception as error:
            self.failure = (
                f"measuring {self.source.backend} stopped: {type(error).__name__}: {error}"
            )
            debug("%s", self.failure, exc_info=True)
            with suppress(Exception):
                self.source.stop()
            return otherwise

    def ask(self, question: Callable[[], bool]) -> bool:
        return self.guarded(question, False)

    def pump(self, may_hold: bool = False) -> None:
        """`may_hold`: a few records can wait, since each decoding costs much the same."""
        with lock:
            self.guarded(lambda: self._deliver(may_hold), None)

    def mark(self, now: int, steps: int) -> bool:
        return self.ask(lambda: self.source.mark(now, steps))

    def drain(self) -> bool:
        return self.guarded(self.source.drain, True)

    def _deliver(self, may_hold: bool) -> None:
        data = self._held = self._held + (self.source.take() if self._listeners else b"")
        is_due = len(data) > _MOST_HELD_BYTES or time.monotonic() > self._held_until
        if not data or (may_hold and not is_due):
            return
        self._held, self._held_until = b"", time.monotonic() + _LONGEST_HOLD_SECONDS
        records = b""
        for chunk, texts in wire.split(data):
            records += chunk
            self._texts += texts
        decodes = any(listener.on_delivery for listener in self._listeners)
        delivery = self.decoder.decode(records) if decodes else None
        for listener in self._listeners:
            if listener.on_chunks:
                listener.on_chunks(data)
            if listener.on_delivery and delivery:
                listener.on_delivery(delivery)

    def _configure(self) -> None:
        mode = max(listener.mode for listener in self._listeners)
        self.source.configure(
            mode, sum(each.marked and each.mode > Mode.OFF for each in self._listeners)
        )

    def leave(self, listener: Listener) -> None:
        with lock:
            if listener not in self._listeners:
                return
            self._listeners = [each for each in self._listeners if each is not listener]
            if self._listeners:
                self.guarded(self._configure, None)
            else:
                _feeds.pop(self.source, None)
                self.guarded(self.source.stop, None)


def join(source: Source, listener: Listener) -> Feed:
    with lock:
        feed = _feeds[source] = _feeds.get(source) or Feed(source)
        feed._listeners = [*feed._listeners, listener]
        try:
            feed.guarded(feed._configure, None)
        except BaseException:  # attaching can take a while, so this is where Ctrl-C lands
            feed.leave(listener)
            raise
        return feed


class _Collector:
    """Runs tasks as often as they ask, on a thread that lives only while there are any."""

    def __init__(self) -> None:
        self.cost_ns = 0
        self._wake = threading.Event()
        self._tasks: list[Task] = []
        self._running = False

    def add(self, task: Task) -> bool:
        """False if the process can have no more threads."""
        with lock:
            if not self._running:
                try:
                    threading.Thread(target=self._run, name="stepwatch", daemon=True).start()
                except RuntimeError:
                    return False
            self._tasks, self._running = [*self._tasks, task], True
            self._wake.set()
            return True

    def remove(self, task: Task) -> None:
        with lock:
            self._tasks = [each for each in self._tasks if each != task]
            self._wake.set()

    def _run(self) -> None:
        seconds = TURN_SECONDS
        while True:
            # Every waking takes the GIL from the loop, so a long wait is not made of short ones.
            if seconds <= TURN_SECONDS or self._wake.wait(seconds):
                time.sleep(TURN_SECONDS)
            with lock:
                self._wake.clear()
                self._running = bool(self._tasks)
                if not self._running:
                    return
                began = time.thread_time_ns()
                seconds = min([self._attempt(task) or TURN_SECONDS for task in self._tasks])
                self.cost_ns += time.thread_time_ns() - began + _HANDOVER_NS

    def _attempt(self, task: Task) -> float | None:
        try:
            return task()
        except Exception as error:
            self.remove(task)
            with suppress(OSError, ValueError):
                print(f"stepwatch: background updates stopped: {error}", file=sys.stderr)
            return None


collector = _Collector()


def _hold_for_fork() -> None:
    lock.acquire()


def _forget_parent() -> None:
    """A forked child has none of the threads, and its parent's work is not its own."""
    global lock
    lock = threading.RLock()
    collector._tasks, collector._running, collector._wake = [], False, threading.Event()
    while _feeds:
        source, feed = _feeds.popitem()
        feed._listeners = []
        source.after_fork()
        feed.guarded(source.stop, None)
        feed.failure = feed.failure or "a forked process needs a watch of its own"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_for_fork, after_in_parent=lambda: lock.release(), after_in_child=_forget_parent
    )
