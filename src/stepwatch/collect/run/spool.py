"""Starts a program with our sources inside it, and reads what they spool."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from stepwatch.collect.decode import Decoder
from stepwatch.collect.devices import wire
from stepwatch.collect.devices.cuda import source as cuda
from stepwatch.collect.devices.opencl.source import OpenClSource
from stepwatch.collect.devices.protocol import Mode
from stepwatch.collect.devices.webgpu.source import WebGpuSource
from stepwatch.collect.run.agent import KERNELS, SPOOL
from stepwatch.recording.history import History
from stepwatch.recording.window import SourceFacts

_METHODS = {each.backend: each.method for each in (cuda.SamplerSource, OpenClSource, WebGpuSource)}


def environment(folder: Path, mode: Mode) -> tuple[dict[str, str], list[str]]:
    """The program's environment, and notes on whatever cannot be measured."""
    injection, notes = cuda.injection_environment()
    python_path = [str(Path(__file__).with_name("boot")), os.environ.get("PYTHONPATH")]
    ours = {
        SPOOL: str(folder),
        KERNELS: mode.name.lower(),
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
    }
    return {**os.environ, **injection, **ours}, notes


def blind_spots() -> list[str]:
    """Notes on this machine's GPUs whose work no source under `run` can see."""
    unseen = "Metal" if sys.platform == "darwin" else "HIP" if os.path.exists("/dev/kfd") else None
    return [f"`run` cannot see {unseen} work: use stepwatch.watch in the program"] if unseen else []


@dataclass
class Stream:
    """One backend in one process."""

    pid: int
    history: History
    decoder: Decoder
    texts: list[str]
    chunks_read: int = 0


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.streams: dict[str, Stream] = {}

    def read(self) -> None:
        """Takes in the files that have appeared, and removes them."""
        names = {name.rpartition("-")[0] for name in os.listdir(self._folder) if name[0] != "."}
        for name in sorted(names):
            stream = self.streams[name] = self.streams.get(name) or _new_stream(name)
            while (path := self._folder / f"{name}-{stream.chunks_read}").exists():
                _take_in(stream, path.read_bytes())
                path.unlink()
                stream.chunks_read += 1


def _new_stream(name: str) -> Stream:
    pid, _, backend = name.split("-")
    facts = SourceFacts(backend, _METHODS[backend])
    texts: list[str] = []
    return Stream(int(pid), History(facts), Decoder(facts, texts), texts)


def _take_in(stream: Stream, data: bytes) -> None:
    for records, texts in wire.split(data):
        stream.texts += texts
        delivery = stream.decoder.decode(records)
        for capture in delivery.captures:
            stream.history.add_capture(capture)
        for tick in delivery.ticks:
            stream.history.add_tick(tick)
