"""What `stepwatch run` and the processes under it agree on."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

SPOOL, KERNELS, STEP = "STEPWATCH_SPOOL", "STEPWATCH_KERNELS", "STEPWATCH_STEP"
SHAPES = "STEPWATCH_SHAPES"
# Among the spool's chunks, names with a dot are no stream's. Each ends in its process's name.
AGENT_FILE, OWN_RECORDING, MARKED_TIME = ".agent-", ".own-", ".marked-"


def file_of(folder: str | Path, kind: str, process: object) -> Path:
    return Path(folder, f"{kind}{process}")


def processes_among(names: Iterable[str], kind: str) -> list[str]:
    return [name.removeprefix(kind) for name in names if name.startswith(kind)]
