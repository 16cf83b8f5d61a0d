"""What `stepwatch run` and the processes under it agree on."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

SPOOL, KERNELS, STEP = "STEPWATCH_SPOOL", "STEPWATCH_KERNELS", "STEPWATCH_STEP"
SHAPES = "STEPWATCH_SHAPES"
# Among the spool's chunks, names with a dot are no stream's.
AGENT_FILE, OWN_RECORDING = ".agent-{pid}", ".own-{pid}"


def file_of(folder: str | Path, kind: str, pid: int) -> Path:
    return Path(folder, kind.format(pid=pid))


def pids_among(names: Iterable[str], kind: str) -> list[int]:
    prefix = kind.format(pid="")
    return [int(name.removeprefix(prefix)) for name in names if name.startswith(prefix)]
