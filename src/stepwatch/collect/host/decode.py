"""Turns the stack sampler's records into stacks, samples and marks."""

from __future__ import annotations

import json
import os
import re
import time
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from stepwatch.collect.decode import RECORD
from stepwatch.collect.devices import wire
from stepwatch.collect.devices.wire import Type
from stepwatch.recording.host_log import HostLog, HostProfile, Samples
from stepwatch.recording.liveness import Progress, RollCall
from stepwatch.recording.stacks import INSTALLED, IS_MODULE, Frame, Stacks
from stepwatch.recording.window import Capture

_LARGEST_SOURCE, _MOST_SOURCES = 256 << 10, 64
_IN_BULK = Type.SAMPLE, Type.MARK, Type.PROGRESS, Type.ROLL_CALL, Type.GAUGE
_FULL = "there were too many different stacks, so later ones end at a caller"
_OUR_OWN = Path(__file__).parents[2]
_NOT_THE_USERS = re.compile(
    r"/(site|dist)-packages/|/lib/python3\.\d+/|/stepwatch/collect/"
    r"|/torchinductor_[^/]*/|/\.(triton|cupy)/"
    r"|^<(frozen |eval_with_key|pytools|pyopencl|pycode|(attrs )?generated|decorator-gen)"
)


@lru_cache(4096)
def _holds_packages(folder: Path) -> bool:
    """As one that `pip install --target` has filled does."""
    with suppress(OSError):
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    return False


@lru_cache(4096)
def _is_installed(file: str) -> bool:
    path = Path(file)
    if path.is_relative_to(_OUR_OWN):
        return not path.is_relative_to(_OUR_OWN / "demos")
    if _NOT_THE_USERS.search(file):
        return True
    is_a_command = path.parent.name == "bin" and os.path.exists(path.parent / "python")
    return is_a_command or (path.is_absolute() and any(map(_holds_packages, path.parents[1:])))


class HostDecoder:
    """One process's stream. Several logs may be filled from it."""

    def __init__(self, began: float | None = None) -> None:
        """A source file that has changed since the wall clock read `began` is not kept."""
        self.logs: list[HostLog] = []
        self.rank: str | None = None
        self.ended, self.notes = False, list[str]()
        self.marks, self.progress, self.roll_call = 0, Progress(), RollCall()
        self._texts: list[str] = []
        self._modules: dict[int, str] = {}
        self._sources: dict[str, str] = {}
        self._began = began or time.time()

    def take_in(self, data: bytes) -> None:
        for chunk, texts in wire.split(data):
            self._texts += texts
            records = np.frombuffer(chunk, RECORD)
            samples, marks = (records[records["type"] == t] for t in (Type.SAMPLE, Type.MARK))
            gauges = records[records["type"] == Type.GAUGE][["time", "device", "kind", "value"]]
            for log in self.logs:
                for time_, device, gauge, value in gauges.tolist():
                    log.vitals.add(time_, device, {gauge: value})
                log.add_samples(_columns(samples, "time", "value", "stack", "lane", "flags"))
                for signal in np.unique(marks["kind"]).tolist() if len(marks) else ():
                    own = marks[marks["kind"] == signal]
                    log.add_marks(signal, _columns(own, "start", "time", "flags"))
            self._follow(records, marks)
            others = records[~np.isin(records["type"], _IN_BULK)]
            for kind, text, value in others[["type", "text", "value"]].tolist():
                self._learn(kind, self._texts[text], value)

    def _follow(self, records: np.ndarray, marks: np.ndarray) -> None:
        own, called = (records[records["type"] == t] for t in (Type.PROGRESS, Type.ROLL_CALL))
        self.marks += len(marks)
        self.progress.add(np.sort(np.r_[marks["time"], own["time"]]))
        if len(own) and not own["value"][-1]:
            self.progress.last = 0
        for time_, thread, stack, flags in called[["time", "lane", "stack", "flags"]].tolist():
            if time_ != self.roll_call.time:
                self.roll_call = RollCall(time_)
            self.roll_call.threads[thread] = stack, flags

    def _learn(self, kind: int, text: str, value: int) -> None:
        if kind == Type.MODULE:
            self._modules[value] = text
        elif kind == Type.KEPT:
            for log in self.logs:
                log.vitals.kept = [
                    Frame(file, line, function, INSTALLED * _is_installed(file))
                    for file, line, function in json.loads(text)
                ]
        elif kind == Type.RANK:
            self.rank = text
        elif kind == Type.DROPPED and value:
            self.notes = [_FULL]
        self.ended |= kind == Type.END

    def stacks(self, wanted: Iterable[int]) -> Stacks:
        stacks, texts = Stacks(), self._texts
        for node in wanted:
            while node not in stacks.frames and 0 < node < len(texts) and texts[node][:1] == "\n":
                parent, line, file, function, flags = map(int, texts[node].split())
                if flags & IS_MODULE:
                    frame = Frame(self._modules.get(line, ""), 0, texts[function], flags)
                else:
                    flags |= INSTALLED if _is_installed(texts[file]) else 0
                    frame = Frame(texts[file], line, texts[function], flags)
                stacks.frames[node], stacks.parents[node], node = frame, parent, parent
        return stacks

    def _source(self, file: str) -> str:
        if file not in self._sources and len(self._sources) < _MOST_SOURCES:
            self._sources[file] = ""
            with suppress(OSError, ValueError, SyntaxError):
                facts, is_plain = os.stat(file), os.path.isfile(file)
                if is_plain and facts.st_mtime <= self._began and facts.st_size <= _LARGEST_SOURCE:
                    with tokenize.open(file) as source:
                        self._sources[file] = source.read()
        return self._sources.get(file, "")

    def profile(self, samples: Samples, windows: Iterable[Capture] = ()) -> HostProfile:
        """With every stack that the samples or the windows refer to."""
        used = [samples.stack, *(t.extra["stack"] for w in windows for t in (w.spans, w.calls))]
        stacks = self.stacks(np.unique(np.concatenate(used)).tolist())
        files = (f.file for f in stacks.frames.values() if not f.flags & (INSTALLED | IS_MODULE))
        sources = {file: text for file in dict.fromkeys(files) if (text := self._source(file))}
        return HostProfile(stacks, samples, sources)


def _columns(records: np.ndarray, *names: str) -> np.ndarray:
    return np.stack([records[name].astype(np.int64) for name in names], axis=1)
