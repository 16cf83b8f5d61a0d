"""Runs a made-up CUDA program on paper, and writes the trace that a profiler would."""

import json
from collections import defaultdict

CALL_US, LATENCY_US, GAP_US, WAKE_US = 4, 8, 1, 3


class Program:
    """Times are microseconds. `factors` scale kernels, and `syncs=False` leaves the syncs out."""

    def __init__(self, factors=None, syncs=True, names_sources=True, marks=True, depth=10**9):
        self.factors, self.syncs, self.depth = factors or {}, syncs, depth
        self.names_sources, self.marks = names_sources, marks
        self.now, self.events, self.step_ends, self.ends = 100, [], [], []
        self.free = defaultdict(int)

    def slice(self, category, name, ts, dur, pid=1, tid=1, **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        self.events.append(event | {"ts": ts, "dur": dur, "args": args})

    def call(self, name, until=0, thread=1):
        number, began = len(self.events) + 1, self.now
        self.now = max(began + CALL_US, until)
        self.slice("cuda_runtime", name, began, self.now - began, tid=thread, correlation=number)
        return number, began

    def launch(self, name, us, stream=7, category="kernel", thread=1):
        room = self.ends[-self.depth] + WAKE_US if len(self.ends) >= self.depth else 0
        number, began = self.call("cudaLaunchKernel", room, thread)
        start, us = (
            max(began + LATENCY_US, self.free[stream] + GAP_US),
            us * self.factors.get(name, 1),
        )
        self.free[stream] = start + us
        self.ends.append(start + us)
        self.slice(
            category, name, start, us, 0, stream, device=0, correlation=number, grid=[us, 1, 1]
        )

    def think(self, us, operator=None):
        if operator:
            self.slice("cpu_op", operator, self.now, us)
        self.now += us

    def wait_stream(self, stream, other):
        record, _ = self.call("cudaEventRecord")
        number, began = self.call("cudaStreamWaitEvent")
        self.free[stream] = max(self.free[stream], self.free[other])
        source = (other, record) if self.names_sources else (-1, -1)
        known = dict(
            zip(("wait_on_stream", "wait_on_cuda_event_record_corr_id"), source, strict=True)
        )
        self.slice(
            "cuda_sync",
            "Stream Wait Event",
            began,
            1,
            0,
            stream,
            stream=stream,
            correlation=number,
            **known,
        )

    def sync(self, stream=None):
        if not self.syncs:
            return
        ended = max(self.free.values(), default=0) if stream is None else self.free[stream]
        kind = "Device" if stream is None else "Stream"
        number, began = self.call(f"cuda{kind}Synchronize", ended + WAKE_US)
        self.slice(
            "cuda_sync",
            f"{kind} Sync",
            began,
            1,
            0,
            stream or -1,
            stream=stream or -1,
            correlation=number,
        )

    def run(self, step, steps=8):
        for number in range(steps):
            began = self.now
            step(self)
            if self.marks:
                self.slice("user_annotation", f"ProfilerStep#{number}", began, self.now - began)
            self.now += 1
            self.step_ends.append(max(self.ends, default=0))
        return self

    @property
    def us_per_step(self):
        return (self.step_ends[-1] - self.step_ends[0]) / (len(self.step_ends) - 1)

    def save(self, path, **header):
        path.write_text(json.dumps({**header, "traceEvents": self.events}))
        return path


def fork_and_join(p):
    p.launch("head", 50)
    for side, name, us in ((8, "left", 300), (9, "right", 200)):
        p.wait_stream(side, 7)
        p.launch(name, us, side)
    p.wait_stream(7, 8)
    p.wait_stream(7, 9)
    p.launch("tail", 20)


def read_back(p):
    p.think(30)
    p.launch("solve", 100)
    p.launch("reduce", 10)
    p.sync(7)
