"""Reads rocprofv3's JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import cause_of
from stepwatch.files.reading import joined_whole
from stepwatch.recording.readers.building import Builder
from stepwatch.recording.readers.database import NO_VALUE
from stepwatch.recording.readers.rocprof.records import (
    Copy,
    Kernel,
    Records,
    Region,
    kind_of,
)
from stepwatch.recording.trace import Kind, Trace

JSON_START = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"')
_LARGEST_JSON, _ROWS_AT_ONCE, _GPU = 2 << 30, 50_000, 2
_ONE_MOMENT = ("roctxMarkA", "roctxGetThreadId", "roctxRangePop", "roctxRangeStop")


class _Handle(Struct, frozen=True, gc=False):
    handle: int = 0


class _Sizes(Struct, frozen=True, gc=False):
    x: int = 0
    y: int = 0
    z: int = 0


class _Correlation(Struct, frozen=True, gc=False):
    internal: int = 0


class _Dispatch(Struct, frozen=True, gc=False):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: int = 0
    grid_size: _Sizes = _Sizes()
    workgroup_size: _Sizes = _Sizes()


class _Record(Struct, gc=False):
    start_timestamp: int = NO_VALUE
    end_timestamp: int = NO_VALUE
    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    correlation_id: _Correlation = _Correlation()
    stream_id: _Handle = _Handle()
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: int = 0


class _Buffers(Struct):
    kernel_dispatch: list[_Record] = []
    memory_copy: list[_Record] = []
    hip_api: list[_Record] = []
    marker_api: list[_Record] = []
    rccl_api: list[_Record] = []


class _Domain(Struct):
    kind: str = ""
    operations: list[str] = []


class _Marker(Struct, gc=False):
    key: int = 0
    value: str = ""


class _Strings(Struct):
    buffer_records: list[_Domain] = []
    marker_api: list[_Marker] = []


class _Agent(Struct):
    id: _Handle = _Handle()
    type: int = 0
    product_name: str = ""


class _Symbol(Struct, gc=False):
    kernel_id: int = 0
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Metadata(Struct):
    pid: int = 0


class _Process(Struct):
    buffer_records: _Buffers
    metadata: _Metadata = field(default_factory=_Metadata)
    agents: list[_Agent] = []
    strings: _Strings = field(default_factory=_Strings)
    kernel_symbols: list[_Symbol] = []


class _Results(Struct):
    processes: list[_Process] | _Process = field(name="rocprofiler-sdk-tool")


def _add_process(process: _Process, records: Records) -> None:
    buffers, domains = process.buffer_records, dict(enumerate(process.strings.buffer_records))
    gpus = {a.id: n for n, a in enumerate(a for a in process.agents if a.type == _GPU)}
    kernels = {
        s.kernel_id: s.formatted_kernel_name or s.kernel_name for s in process.kernel_symbols
    }
    messages = {each.key: each.value for each in process.strings.marker_api}

    def common(r: _Record) -> tuple[int, ...]:
        return r.start_timestamp, r.end_timestamp, process.metadata.pid, r.correlation_id.internal

    def operation(r: _Record) -> str:
        names = domains[r.kind].operations if r.kind in domains else []
        return names[r.operation] if 0 <= r.operation < len(names) else "unnamed"

    def kernel(r: _Record) -> Kernel:
        info, astuple = r.dispatch_info, msgspec.structs.astuple
        return (
            kernels.get(info.kernel_id) or "unnamed kernel",
            *common(r),
            *(gpus.get(info.agent_id, info.agent_id.handle), r.stream_id.handle),
            *(info.queue_id.handle, *astuple(info.grid_size), *astuple(info.workgroup_size)),
        )

    def copy(r: _Record) -> Copy:
        ends = (gpus.get(each, -1) for each in (r.src_agent_id, r.dst_agent_id))
        return (operation(r), *common(r), *ends, r.stream_id.handle, r.bytes)

    def region(r: _Record) -> Region:
        name, kind = operation(r), kind_of(domains[r.kind].kind if r.kind in domains else "")
        if kind == Kind.LABEL:
            kind = Kind.REMARK if name in _ONE_MOMENT else kind
            name = messages.get(r.correlation_id.internal, name)
        return (name, *common(r), r.thread_id, kind)

    for own, row_of, add in (
        (buffers.kernel_dispatch, kernel, records.add_kernels),
        (buffers.memory_copy, copy, records.add_copies),
        (buffers.hip_api + buffers.marker_api + buffers.rccl_api, region, records.add_regions),
    ):
        for first in range(0, len(own), _ROWS_AT_ONCE):
            add([*map(row_of, own[first : first + _ROWS_AT_ONCE])])


def read_results(blocks: Iterator[bytes], builder: Builder) -> Trace:
    path = builder.path
    try:
        data = joined_whole(blocks, _LARGEST_JSON, path)
        found = msgspec.json.decode(data, type=_Results, strict=False).processes
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadFileError(
            f"{path} cannot be read as rocprofv3's JSON: {cause_of(error)}"
        ) from None
    del data
    processes = found if isinstance(found, list) else [found]
    for process in processes:
        _add_process(process, Records(builder))
    names = (a.product_name for each in processes for a in each.agents if a.type == _GPU)
    return builder.finish(next(names, ""))[0]
