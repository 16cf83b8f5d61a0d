"""Takes the readings that need nothing from inside a process, for each of a program's."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping

from stepwatch.collect.vitals.host_memory import HostMemory
from stepwatch.collect.vitals.nvml import gpu_of
from stepwatch.recording.gauges import HOST
from stepwatch.recording.vitals import VitalsLog
from stepwatch.recording.work import WorkLog

Gpus = Mapping[int, str]  # each one's UUID, by CUDA's number for it


def gpus_at_work(log: WorkLog) -> Gpus:
    return {n: uuid for n, uuid in log.facts.uuids.items() if n in log.observed.busy}


class Monitor:
    def __init__(self) -> None:
        self.logs = defaultdict[int, VitalsLog](VitalsLog)
        self._hosts: dict[int, HostMemory] = {}

    def read(self, processes: Mapping[int, Gpus], ranks: Collection[int] = ()) -> None:
        """Each is given by its id. Those that are `ranks` share a GPU by design."""
        now, users = time.perf_counter_ns(), defaultdict[tuple[str, int], dict[int, int]](dict)
        self._hosts = {pid: self._hosts.get(pid) or HostMemory(pid) for pid in processes}
        for pid, gpus in processes.items():
            if memory := self._hosts[pid].read():
                self.logs[pid].add(now, HOST, memory)
                for number, uuid in gpus.items():
                    users[uuid, 0 if pid in ranks else pid][pid] = number
        for (uuid, _), numbers in users.items():
            for pid, readings in gpu_of(uuid).read(numbers).items():
                self.logs[pid].add(now, numbers[pid], readings)
