"""Which of a trace's events are work on a device. Each profiler says so in its own way."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from stepwatch.timeline.trace import Kind

# The phase, process, thread and category, and the device that the arguments name.
Source = tuple[str, int | str, int | str, str, object]

_KINETO = {
    **dict.fromkeys(("kernel", "Kernel"), Kind.KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), Kind.TRANSFER),
}
_XLA_PROCESS, _ROCM_PROCESS = re.compile(r"/device:GPU:(\d+)"), re.compile(r"GPU ?(\d+)")
_TRANSFER = re.compile(r"Copy(Host|Device|Image|Buffer|Peer)|FillBuffer$|Mem(cpy|set)")


class Classified(NamedTuple):
    kind: Kind
    device: str | None
    thread: str
    names_tell_transfers: bool = False


def classify(source: Source, titles: Mapping[tuple[str, ...], str]) -> Classified:
    _, pid, tid, category = map(str, source[:4])
    process, thread = titles.get((pid,), ""), titles.get((pid, tid), tid)
    if category in _KINETO:
        return Classified(_KINETO[category], pid if source[4] is None else str(source[4]), thread)
    if category in ("cuda_sync", "gpu_user_annotation"):
        return Classified(Kind.REMARK, None, thread)
    if xla := _XLA_PROCESS.match(process):
        if not thread.startswith("Stream #"):  # XLA's other threads repeat the same time
            return Classified(Kind.REMARK, None, thread)
        return Classified(Kind.KERNEL, xla[1], thread, names_tell_transfers=True)
    if (rocm := _ROCM_PROCESS.fullmatch(process)) and not category:
        return Classified(Kind.KERNEL, rocm[1], thread, names_tell_transfers=True)
    return Classified(Kind.HOST, None, thread)


def is_transfer(name: str) -> bool:
    return bool(_TRANSFER.match(name))
