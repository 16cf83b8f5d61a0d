"""Starts a program with our sources inside it, and reads what they spool."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import NamedTuple

from stepwatch.collect.decode import Decoder
from stepwatch.collect.devices import wire
from stepwatch.collect.devices.cuda import source as cuda
from stepwatch.collect.devices.opencl.source import OpenClSource
from stepwatch.collect.devices.protocol import Mode
from stepwatch.collect.devices.webgpu.source import WebGpuSource
from stepwatch.collect.finding import Host
from stepwatch.collect.host.decode import HostDecoder
from stepwatch.collect.host.stack_sampler import NO_STACKS
from stepwatch.collect.run import settings
from stepwatch.collect.run.child import own_environment
from stepwatch.collect.run.range_steps import RangeSteps
from stepwatch.collect.vitals.monitor import Gpus, Monitor, gpus_at_work
from stepwatch.log import debug
from stepwatch.recording.history import History
from stepwatch.recording.host_log import HostLog
from stepwatch.recording.window import SourceFacts, last_launch

_METHODS = {each.backend: each.method for each in (cuda.SamplerSource, OpenClSource, WebGpuSource)}
_FEW_HOSTS, _READ_EVERY_SECONDS = 16, 0.15


class Options(NamedTuple):
    mode: Mode = Mode.SAMPLED
    shapes: bool = False
    step: str | None = None  # the NVTX range that is one
    hang_after_ns: int | None = None


def environment(folder: Path, options: Options) -> tuple[dict[str, str], list[str]]:
    """The program's environment, and notes on whatever cannot be measured."""
    injection, notes = cuda.injection_environment()
    python_path = [str(Path(__file__).with_name("boot")), os.environ.get("PYTHONPATH")]
    ours = injection | {
        settings.SPOOL: str(folder),
        settings.KERNELS: options.mode.name.lower(),
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
    }
    ours |= {settings.SHAPES: "1"} if options.shapes else {}
    ours |= {settings.STEP: options.step} if options.step else {}
    debug("the program's environment gains %s", ours)
    return own_environment() | ours, notes


class Stream:
    """One backend in one process."""

    def __init__(self, name: str, shapes: bool) -> None:
        pid, _, backend = name.split("-")
        self.pid, self.facts, self.chunks_read = (
            int(pid),
            SourceFacts(backend, _METHODS[backend]),
            0,
        )
        self._texts: list[str] = []
        self._decoder, self.history = Decoder(self.facts, self._texts), History(self.facts, shapes)
        self.history.ranges = self._decoder.ranges
        self.history.launching_threads = self._decoder.launching_threads
        self.range_steps: RangeSteps | None = None
        self.last_launch = ""

    def take_in(self, data: bytes) -> None:
        self.chunks_read += 1
        for records, texts in wire.split(data):
            self._texts += texts
            delivery = self._decoder.decode(records)
            self.history.add(delivery.captures, delivery.ticks, delivery.launch_times)
            self.last_launch = last_launch(delivery.captures) or self.last_launch
            if self.range_steps:
                self.range_steps.add(delivery)
            elif len(delivery.steps):
                self.range_steps = RangeSteps(self.history, delivery)


class HostStream:
    """The Python threads of one process."""

    def __init__(self, name: str, began: float) -> None:
        self.pid, self.born = map(int, name.split("-")[:2])
        self.chunks_read = 0
        self.decoder, self.log = HostDecoder(began), HostLog()
        self.decoder.logs.append(self.log)

    def take_in(self, data: bytes) -> None:
        self.chunks_read += 1
        self.decoder.take_in(data)


class Spool:
    def __init__(self, folder: Path, shapes: bool) -> None:
        self.folder, self._shapes = folder, shapes
        self.streams: dict[str, Stream] = {}
        self.hosts: dict[str, HostStream] = {}
        self._began = time.time()
        self.with_an_agent: set[int] = set()
        self.own_loops: dict[str, int] = {}  # the name of each recording, and its process
        self.agents_notes: list[str] = []
        self.why_no_stacks: list[str] = []
        self.monitor, self._next_reading = Monitor(), 0.0

    def read_vitals(self, program: int) -> None:
        """Of the processes that have launched or stepped, and of the program itself."""
        if time.monotonic() < self._next_reading:
            return
        self._next_reading = time.monotonic() + _READ_EVERY_SECONDS
        stepping = [each.pid for each in self.hosts.values() if each.decoder.marks]
        processes: dict[int, Gpus] = {
            pid: {} for pid in (program, *stepping, *self.own_loops.values())
        }
        for each in self.streams.values():
            processes[each.pid] = {
                **processes.get(each.pid, {}),
                **gpus_at_work(each.history.totals),
            }
        for pid in self.monitor.logs.keys() - processes.keys():
            del self.monitor.logs[pid]
        self.monitor.read(processes, {s.pid for s in self.streams.values() if s.facts.rank})

    def host_of(self, pid: int, stream: Stream | None = None) -> Host | None:
        """After an exec a process has several. The last to begin during the stream is its."""
        until = stream.history.ticks[-1].time if stream and stream.history.ticks else None
        own = [each for each in self.hosts.values() if each.pid == pid]
        own = [each for each in own if until is None or each.born < until] or own
        latest = max(own, key=lambda each: each.born, default=None)
        return (latest.decoder, latest.log) if latest else None

    def forget_idle_hosts(self, program: int) -> None:
        """Those of ended processes with no steps and no launches, as a loader's workers are."""
        in_use = {program, *(each.pid for each in self.streams.values())}
        for name, host in list(self.hosts.items()):
            is_over = not (host.pid in in_use or os.path.exists(f"/proc/{host.pid}"))
            if (
                is_over
                and not host.log.marks()
                and host.chunks_read
                and len(self.hosts) > _FEW_HOSTS
            ):
                del self.hosts[name]

    def read(self) -> None:
        """Takes in the files that have appeared, and removes them."""
        names = os.listdir(self.folder)
        for name in sorted(settings.processes_among(names, settings.OWN_RECORDING)):
            self.own_loops[name] = int(name.partition("-")[0])
        for pid in map(int, settings.processes_among(names, settings.AGENT_FILE)):
            path = settings.file_of(self.folder, settings.AGENT_FILE, pid)
            notes = path.read_text(errors="replace").splitlines()
            path.unlink()
            self.why_no_stacks = [
                each for each in notes if each.startswith(NO_STACKS)
            ] or self.why_no_stacks
            notes = [each for each in notes if not each.startswith(NO_STACKS)]
            self.agents_notes = list(dict.fromkeys([*self.agents_notes, *notes]))
            self.with_an_agent.add(pid)
        for name in sorted({name.rpartition("-")[0] for name in names if name[0] != "."}):
            stream: Stream | HostStream
            if name.endswith("-host"):
                stream = self.hosts[name] = self.hosts.get(name) or HostStream(name, self._began)
            else:
                stream = self.streams[name] = self.streams.get(name) or Stream(name, self._shapes)
            while (path := self.folder / f"{name}-{stream.chunks_read}").exists():
                stream.take_in(path.read_bytes())
                path.unlink()
