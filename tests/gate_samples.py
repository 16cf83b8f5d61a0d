"""Small files in each benchmark tool's format. In each, `slow` multiplies one benchmark's time."""

import json


def google(slow=1, unit="ns"):
    def row(name, ns, aggregate=None, **more):
        time = ns / {"ns": 1, "us": 1e3}[unit]
        kind = {"run_type": "aggregate", "aggregate_name": aggregate} if aggregate else {}
        times = {"real_time": time, "cpu_time": 1.5, "time_unit": unit}
        return (
            {"name": f"{name}_{aggregate}" if aggregate else name, "run_name": name}
            | kind
            | times
            | more
        )

    rows = [
        *(row("BM_copy/8", ns * slow, bytes_per_second=8e9 / ns) for ns in (2400, 2500, 9000)),
        row("BM_copy/8", 4633 * slow, "mean"),
        row("BM_copy/8", 70, "stddev"),
        {"name": "BM_copy_BigO", "run_name": "BM_copy", "aggregate_name": "BigO", "big_o": "N"},
        row("BM_throughput", 41.5, "mean"),
        row("BM_throughput", 40.5, "median"),
        row("BM_gpu", 0, error_occurred=True, error_message="no GPU"),
    ]
    return json.dumps({"context": {"num_cpus": 2}, "benchmarks": rows}, indent=1)


def nvbench(slow=1, device="NVIDIA H100"):
    def state(name, **seconds):
        summaries = [
            {
                "tag": f"nv/{tag.replace('_', '/')}/mean",
                "data": [{"name": "value", "value": str(s)}],
            }
            for tag, s in seconds.items()
        ]
        return {
            "name": name,
            "device": 0,
            "summaries": summaries or None,
            "is_skipped": not seconds,
        }

    states = [
        state("Device=0 T=F32", cold_time_cpu=9e-6, cold_time_gpu=2.5e-6 * slow),
        state("Device=0 T=I8", batch_time_gpu=1.25e-6),
        state("Device=0 T=F64"),
    ]
    devices = [{"id": 0, "name": device}, {"id": 1, "name": "unused"}]
    return json.dumps(
        {"devices": devices, "benchmarks": [{"name": "scan", "states": states}]}, indent=1
    )


def hyperfine(slow=1):
    rows = [
        {"command": "./solve", "mean": 9, "median": 0.25 * slow, "parameters": {"n": "1"}},
        {"command": "./solve", "mean": 9, "median": 0.125, "parameters": {"n": "2"}},
        {"command": "false", "mean": 0.001, "median": 0.001, "exit_codes": [1, 1]},
    ]
    return json.dumps({"results": rows}, indent=1)


def asv(slow=1):
    results = {
        "b.time_sort": [[0.25 * slow, float("nan"), None], [["10", "20", "30"], ["'up'"]], "v"],
        "b.peakmem_throughput": [[4096], []],
        "b.time_broken": [None],
        "b.track_speed": [[1234.5], []],
    }
    columns, machine = ["result", "params", "version"], {"arch": "x86_64", "cpu": "EPYC"}
    head = {"commit_hash": "abc", "params": machine, "result_columns": columns, "version": 2}
    return json.dumps(head | {"results": results}, indent=1)


def criterion_estimates(slow=1):
    mean, slope = ({"point_estimate": ns} for ns in (2600, 2500 * slow))
    return json.dumps({"mean": mean, "median": mean, "slope": slope}, indent=1)


def criterion_printed(slow=1):
    return (
        "Benchmarking fib 20: Analyzing\n"
        f"\x1b[32mfib 20\x1b[0m      time:   [900.00 ns {2.5 * slow} \u00b5s 1.0000 ms]\n"
        "                 change:\n"
        "                        time:   [-2.4303% +4.3134% +10.961%] (p = 0.29 > 0.05)\n"
        "a name that has its own line\n"
        "                        time:   [40.000 ns 40.500 ns 41.000 ns]\n"
    )


def criterion_bencher(slow=1):
    return (
        f"test fib 20 ... bench:    {2500 * slow:,.0f} ns/iter (+/- 4)\n\n"
        "test late ... \nWarning: Unable to complete 100 samples\nbench:  41 ns/iter (+/- 1)\n"
    )


def criterion_messages(slow=1):
    done = {"reason": "benchmark-complete", "id": "fib 20"}
    messages = (
        done | {"typical": {"estimate": 2500 * slow, "unit": "ns"}},
        {"reason": "group-complete"},
    )
    return "\n".join(map(json.dumps, messages))


def action_list(slow=1):
    rows = [("decode", 2500 / slow, "tokens/s"), ("load", 40.5, "ms"), ("heap", 12.5, "MB")]
    return json.dumps([{"name": n, "unit": unit, "value": v} for n, v, unit in rows], indent=1)


def action_data(slow=1, runs=10, tool="pytest", suites=("GPU",)):
    def run(at):
        benches = json.loads(action_list(slow if at == runs - 1 else 1))
        return {"commit": {"id": f"c{at}"}, "date": at, "tool": tool, "benches": benches}

    entries = {suite: [*map(run, range(runs))] for suite in suites}
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 9, "entries": entries}, indent=1)


ACTION = {"decode": (2500, "tokens/s"), "load": (40.5, "ms"), "heap": (12.5, "MB")}
# The first series of each is the one that is slowed.
SERIES = {
    google: {"BM_copy/8": (2500, "ns"), "BM_throughput": (40.5, "ns")},
    nvbench: {"scan Device=0 T=F32": (2.5e-6, "s"), "scan Device=0 T=I8": (1.25e-6, "s")},
    hyperfine: {"./solve (n=1)": (0.25, "s"), "./solve (n=2)": (0.125, "s"), "false": (0.001, "s")},
    asv: {
        "b.time_sort(10, 'up')": (0.25, "seconds"),
        "b.peakmem_throughput": (4096, "bytes"),
        "b.track_speed": (1234.5, None),
    },
    criterion_estimates: {"criterion": (2500, "ns")},
    criterion_printed: {"fib 20": (2500, "ns"), "a name that has its own line": (40.5, "ns")},
    criterion_bencher: {"fib 20": (2500, "ns/iter"), "late": (41, "ns/iter")},
    criterion_messages: {"fib 20": (2500, "ns")},
    action_list: ACTION,
    action_data: ACTION,
}
