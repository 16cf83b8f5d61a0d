"""Writes the events of a made-up program as other profilers would. Times there are in µs."""

import csv
import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from itertools import count

PROCESS, BEGAN_NS = 4321, 1_700_000_000_000_000_000


def of(events, *categories):
    return (each for each in events if each["cat"] in categories)


def times(event, since=0):
    return since + round(event["ts"] * 1000), since + round((event["ts"] + event["dur"]) * 1000)


def database(path, tables):
    """Each table is its columns and its rows."""
    with closing(sqlite3.connect(path)) as file, file:
        for name, (columns, rows) in tables.items():
            titles = ", ".join(f'"{each}"' for each in columns.split())
            file.execute(f"CREATE TABLE {name} ({titles})")
            places = ", ".join("?" * len(columns.split()))
            file.executemany(f"INSERT INTO {name} VALUES ({places})", rows)
    return path


def nsight(path, *processes):
    """Each process has its own GPU, and counts its own correlations."""
    strings, kernels, copies, calls, ranges = defaultdict(count().__next__), [], [], [], []
    for gpu, events in enumerate(processes):
        pid = 1 << 48 | PROCESS + gpu << 24
        for e in of(events, "kernel", "gpu_memcpy"):
            row = (*times(e), pid, gpu, e["tid"], e["args"]["correlation"])
            if e["cat"] == "kernel":
                kernels.append((*row, strings[e["name"]], *e["args"]["grid"]))
            else:
                copies.append((*row, 4096, 1, 0, 2))
        calls += [
            (*times(e), pid | e["tid"], e["args"]["correlation"], strings[f"{e['name']}_v7000"])
            for e in of(events, "cuda_runtime")
        ]
        ranges += [
            (*times(e), pid | e["tid"], 59, e["name"].replace("ProfilerStep#", "iteration "))
            for e in of(events, "user_annotation")
        ]
    work = "start end globalPid deviceId streamId correlationId"
    tables = {
        "CUPTI_ACTIVITY_KIND_KERNEL": (f"{work} demangledName gridX gridY gridZ", kernels),
        "CUPTI_ACTIVITY_KIND_MEMCPY": (f"{work} bytes copyKind srcKind dstKind", copies),
        "CUPTI_ACTIVITY_KIND_RUNTIME": ("start end globalTid correlationId nameId", calls),
        "NVTX_EVENTS": ("start end globalTid eventType text", ranges),
        "StringIds": ("value id", strings.items()),
    }
    return database(path, tables)


def rocpd(path, events):
    """As in a real file, views join each row to its event, its strings and its GPU."""
    strings, kernels, regions, links = defaultdict(count(1).__next__), [], [], []

    def row(event, name, category, correlation, extra="{}"):
        links.append((strings[category], correlation, extra))
        return *times(event), len(links), strings[name], 1, event["tid"]

    for e in of(events, "kernel"):
        own = row(e, e["name"], "KERNEL_DISPATCH", e["args"]["correlation"])
        kernels.append((*own, 1, 1, 64 * e["args"]["grid"][0], 1, 1, 64, 1, 1))
    for e in of(events, "cuda_runtime"):
        name = e["name"].replace("cuda", "hip")
        regions.append(row(e, name, "HIP_RUNTIME_API_EXT", e["args"]["correlation"]))
    for e in of(events, "user_annotation"):
        extra = json.dumps({"message": e["name"]})
        regions.append(row(e, "roctxThreadRangeA", "MARKER_CORE_RANGE_API", 0, extra))
    common = "start end event name_id process"
    sizes = "grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z"
    tables = {
        "rocpd_kernel_dispatch": (f"{common} stream_id queue_id agent {sizes}", kernels),
        "memory_copies": (
            "name start end stream_id src_agent_type dst_agent_type dst_agent_type_index size",
            [
                ("MEMORY_COPY_HOST_TO_DEVICE", *times(e), e["tid"], "CPU", "GPU", 0, 4096)
                for e in of(events, "gpu_memcpy")
            ],
        ),
        "rocpd_region": (f"{common} tid", regions),
        "rocpd_event": ("category_id stack_id extdata", links),
        "rocpd_string": ("string", zip(strings)),
        "rocpd_info_process": ("pid", [(PROCESS,)]),
        "rocpd_info_agent": ("type type_index product_name", [("GPU", 0, "MI300X")]),
    }
    joined = """
        SELECT own.*, stack_id, extdata, s.string AS name, c.string AS category, pid {} FROM {} own
        JOIN rocpd_event e ON e.rowid = event JOIN rocpd_info_process p ON p.rowid = process
        JOIN rocpd_string s ON s.rowid = name_id JOIN rocpd_string c ON c.rowid = category_id
    """
    kernels = joined.format(", type_index AS agent_type_index", "rocpd_kernel_dispatch")
    with closing(sqlite3.connect(database(path, tables))) as file:
        file.execute(f"CREATE VIEW kernels AS {kernels} JOIN rocpd_info_agent a ON a.rowid = agent")
        file.execute(f"CREATE VIEW regions AS {joined.format('', 'rocpd_region')}")
    return path


def rocprof_json(path, events):
    kernels, calls = defaultdict(count().__next__), defaultdict(count().__next__)

    def record(event, id=None, **more):
        found = dict(zip(("start_timestamp", "end_timestamp"), times(event), strict=True))
        id = {"internal": id or event["args"]["correlation"]}
        return found | {"thread_id": 1, "correlation_id": id} | more

    def dispatch(event):
        sizes = {"x": 64 * event["args"]["grid"][0], "y": 1, "z": 1}
        info = {"agent_id": {"handle": 77}, "kernel_id": kernels[event["name"]], "grid_size": sizes}
        info["workgroup_size"] = sizes | {"x": 64}
        return record(event, stream_id={"handle": event["tid"]}, dispatch_info=info)

    marks = dict(enumerate(of(events, "user_annotation"), 10**6))
    buffers = {
        "kernel_dispatch": [*map(dispatch, of(events, "kernel"))],
        "hip_api": [
            record(e, kind=0, operation=calls[e["name"].replace("cuda", "hip")])
            for e in of(events, "cuda_runtime")
        ],
        "marker_api": [record(e, id, kind=1, operation=0) for id, e in marks.items()],
    }
    domains = {"HIP_RUNTIME_API": [*calls], "MARKER_CORE_RANGE_API": ["roctxThreadRangeA"]}
    process = {
        "agents": [{"id": {"handle": 76}, "type": 1}, {"id": {"handle": 77}, "type": 2}],
        "strings": {
            "buffer_records": [{"kind": k, "operations": own} for k, own in domains.items()],
            "marker_api": [{"key": id, "value": e["name"]} for id, e in marks.items()],
        },
        "kernel_symbols": [{"kernel_id": id, "kernel_name": name} for name, id in kernels.items()],
        "buffer_records": buffers,
    }
    path.write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    return path


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Protobuf's wire format, written apart from the reader's schema."""
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def xplane(path, events):
    def plane(title, lines):
        names = defaultdict(count(1).__next__)

        def event(e):
            start, end = times(e)
            stat = (1, e["args"]["correlation"]) if e["args"] else (2, 0)
            where = (1, names[e["name"]]), (2, 1000 * start), (3, 1000 * (end - start))
            return 4, message(*where, (4, message((1, stat[0]), (4, stat[1]))))

        def entries(number, table):
            for name, id in table.items():
                yield number, message((1, id), (2, message((1, id), (2, name.encode()))))

        own = [(3, message((2, name), (3, 5), *map(event, each))) for name, each in lines.items()]
        stats = entries(5, {"correlation_id": 1, "step_num": 2})
        return 1, message((2, title), *own, *entries(4, names), *stats)

    streams = defaultdict(list)
    for each in of(events, "kernel"):
        streams[b"Stream #%d(Compute)" % each["tid"]].append(each)
    host = [e | {"name": "train"} for e in of(events, "user_annotation")]
    host += [e | {"name": "fusion"} for e in of(events, "cuda_runtime") if "Launch" in e["name"]]
    path.write_bytes(message(plane(b"/device:GPU:0", streams), plane(b"/host:CPU", {b"py": host})))
    return path


def ascend_table(path, events):
    marks = [each["ts"] for each in of(events, "user_annotation")]
    issued = {e["args"]["correlation"]: e["ts"] for e in of(events, "cuda_runtime")}
    with path.open("w", newline="") as file:
        write = csv.writer(file).writerow
        write(["Step Id", "Stream ID", "Name", "Start Time(us)", "Duration(us)", "Block Dim"])
        for e in of(events, "kernel"):
            step = sum(mark <= issued[e["args"]["correlation"]] for mark in marks)
            whole, part = divmod(times(e, BEGAN_NS)[0], 1000)
            write([step, e["tid"], e["name"], f"{whole}.{part:03}\t", e["dur"], 24])
    return path


WRITERS = {
    "run.sqlite": nsight,
    "7_results.db": rocpd,
    "7_results.json": rocprof_json,
    "host.xplane.pb": xplane,
    "kernel_details.csv": ascend_table,
}
