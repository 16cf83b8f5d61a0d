"""What a trace's events and header mean. Each profiler says so in its own way."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from stepwatch.recording.trace import Kind, Track

Source = tuple[str, int | str, int | str, str]  # the phase, process, thread and category

WAITS = "cuda_sync"
_OTHER_RUNTIMES = (
    *("xpu_runtime", "xpu_driver", "mtia_runtime", "privateuse1_runtime", "privateuse1_driver"),
)
_KINETO = {
    **dict.fromkeys(("kernel", "Kernel", "mtia_ccp_events"), Kind.KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), Kind.TRANSFER),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), Kind.CALL),
    **dict.fromkeys(_OTHER_RUNTIMES, Kind.CALL),
    **dict.fromkeys((WAITS, "gpu_user_annotation", "Trace", "overhead", "remark"), Kind.REMARK),
    **dict.fromkeys(("cuda_event", "xpu_sync", "mtia_insight", "dequeue"), Kind.REMARK),
    **dict.fromkeys(("cpu_op", "Operator"), Kind.HOST),
    "user_annotation": Kind.LABEL,
    "python_function": Kind.FRAME,
    "step": Kind.STEP,
}
WORK_CATEGORIES = {name for name, kind in _KINETO.items() if kind in (Kind.KERNEL, Kind.TRANSFER)}
OPERATOR_CATEGORIES, FRAME_CATEGORY = {"cpu_op", "Operator"}, "python_function"
NEEDLESS_ARROWS = {
    "ac2g",
    "async",
    "fwdbwd",
    "sync",
    "async_task_queue",
    "HostToDevice",
}  # correlations say the same, or it's no launch
TRANSFER_NAME = re.compile(r"^(Copy(Host|Device|Image|Buffer|Peer)|FillBuffer$|Mem(cpy|set))")
CALL_NAME = re.compile(r"^(cuda|cu|hip)[A-Z]\w+$")
ASCEND_ARROW = "async_npu"
ANY_SYNC = re.compile("[sS]ynchronize|Finish$|^(ur|pi)Events?Wait$")
_NO_WORK = re.compile(r"^event_|^(EVENT|NOTIFY)_|^Notify_|^PROFILING_")
_NO_COLLECTIVE = re.compile("^(?!hcom_)")

_XLA_PROCESS, _ROCM_PROCESS = re.compile(r"/device:GPU:(\d+)"), re.compile(r"GPU ?(\d+)")
_MTIA_PROCESS, _TPU_PROCESS = re.compile(r"MTIA \d+"), re.compile("/device:TPU")
_ASCEND_PROCESS = re.compile(
    r"(?:(\d+)_)?(Ascend Hardware|HCCL|Communication|CANN|Overlap Analysis)"
)
_CORE = re.compile(r"core (\d+) ")
_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*"?(\d{1,9})\b')
_RANK_IN_A_NAME = re.compile(r"(?<![a-z])rank[-_]?(\d{1,9})", re.IGNORECASE)
_EPOCH = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19})\b')
_FORMAT = re.compile(rb'"format"\s*:\s*"?(\d{1,9})(?:\.0)?"?\s*[,}]')
# A tool such as jq may have put the keys in another order.
_OURS = re.compile(rb'"format"[^,]{1,20},\s*"otherData"|"sees_waits"|"time_unit"')
_CYCLES = re.compile(rb'"time_unit"\s*:\s*"cycles"')
_CLOCK = re.compile(rb'"clock_ghz"\s*:\s*"?(\d{1,3}(?:\.\d+)?)"?\s*[,}]')
_MEASURED = re.compile(rb'"origin"\s*:\s*"measured"')
_GPU = re.compile(rb'"deviceProperties"\s*:\s*\[\s*\{[^{}]*?"name"\s*:\s*"([^"]{1,80})"')
_BLIND = re.compile(rb'"sees_waits"\s*:\s*false')


class Header(NamedTuple):
    format: int | None  # None for another tool's file
    origin: Literal["profiler", "measured", "simulated"]
    rank: int | None
    epoch_ns: int
    clock_ghz: float | None
    hides_waits: bool
    gpu: str


def rank_in_name(file_name: str) -> int | None:
    found = _RANK_IN_A_NAME.search(file_name)
    return int(found[1]) if found else None


def header(text: bytes, file_name: str) -> Header:
    """From the text round the events, which may be cut short and so is not parsed."""
    rank, epoch, clock = (each.search(text) for each in (_RANK, _EPOCH, _CLOCK))
    ours = _OURS.search(text) and _FORMAT.search(text)
    is_simulated, is_measured = (bool(ours and each.search(text)) for each in (_CYCLES, _MEASURED))
    return Header(
        int(ours[1]) if ours else None,
        "simulated" if is_simulated else "measured" if is_measured else "profiler",
        int(rank[1]) if rank else rank_in_name(file_name),
        int(epoch[1]) if epoch else 0,
        float(clock[1]) if clock else None,
        bool(ours and _BLIND.search(text)),
        gpu[1].decode(errors="replace") if (gpu := _GPU.search(text)) else "",
    )


Dialect = Literal["kineto", "other runtime", "xla", "tpu", "rocm", "ascend", "hccl", "plain"]
TPU_WARNING = "a TPU's lanes are not read as device work: open the profile in XProf"


class Classified(NamedTuple):
    kind: Kind
    track: Track
    dialect: Dialect


# Where a lane holds several kinds of thing, names tell them apart.
BY_NAME: list[tuple[tuple[Dialect, ...], Kind, re.Pattern[str], Kind]] = [
    (("xla", "rocm", "plain"), Kind.KERNEL, TRANSFER_NAME, Kind.TRANSFER),
    (("plain",), Kind.HOST, CALL_NAME, Kind.CALL),
    (("plain",), Kind.HOST, re.compile(r"^\$\S+\.py:\d+ "), Kind.FRAME),  # JAX's Python tracer
    (("other runtime", "ascend"), Kind.KERNEL, _NO_WORK, Kind.REMARK),
    (("hccl",), Kind.KERNEL, _NO_COLLECTIVE, Kind.REMARK),
]


def classify(
    source: Source, device: object, titles: Mapping[tuple[str, ...], str], is_simulated: bool
) -> Classified:
    _, pid, tid, category = map(str, source)
    process, thread = titles.get((pid,), ""), titles.get((pid, tid), tid)
    host = Track(thread, None, process or f"process {pid}")

    def on(number: object, word: str = "GPU") -> Track:
        return Track(thread, str(number), f"{word} {number}")

    if category == "mtia_ccp_events":
        return Classified(Kind.KERNEL, on(pid, "MTIA"), "other runtime")
    if category in _OTHER_RUNTIMES:
        kind = Kind.REMARK if _MTIA_PROCESS.fullmatch(process) else Kind.CALL
        return Classified(kind, host, "other runtime")
    if category == "enqueue":
        return Classified(Kind.CALL, host, "ascend")
    if category in WORK_CATEGORIES:
        return Classified(_KINETO[category], on(pid if device is None else device), "kineto")
    if category in _KINETO:
        return Classified(_KINETO[category], host, "kineto")
    if is_simulated and (core := _CORE.match(process)):
        return Classified(Kind.KERNEL, on(core[1], "core"), "plain")
    if xla := _XLA_PROCESS.match(process):
        if not thread.startswith("Stream #"):  # XLA's other threads repeat the same time
            return Classified(Kind.REMARK, host, "xla")
        return Classified(Kind.KERNEL, on(xla[1]), "xla")
    if _TPU_PROCESS.match(process):
        return Classified(Kind.REMARK, host, "tpu")
    if ascend := _ASCEND_PROCESS.fullmatch(process):
        if ascend[2] == "Ascend Hardware":
            return Classified(Kind.KERNEL, on(ascend[1] or 0, "NPU"), "ascend")
        if ascend[2] in ("HCCL", "Communication") and "Ascend Hardware" in titles.values():
            return Classified(Kind.KERNEL, on(ascend[1] or 0, "NPU"), "hccl")
        if ascend[2] in ("CANN", "Overlap Analysis"):
            return Classified(Kind.CALL if ascend[2] == "CANN" else Kind.REMARK, host, "ascend")
    if (rocm := _ROCM_PROCESS.fullmatch(process)) and not category:
        return Classified(Kind.KERNEL, on(rocm[1]), "rocm")
    return Classified(Kind.HOST, host, "plain")


def by_name(dialect: Dialect, kind: Kind, name: str) -> Kind:
    for among, before, pattern, after in BY_NAME:
        if dialect in among and kind == before and pattern.search(name):
            return after
    return kind
