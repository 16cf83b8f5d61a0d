"""The scheduler against a SimPy model of the same stream, and how a whole launch scales."""

import gc
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from functools import partial

import simpy
from common import print_table, spread

from stepwatch.analysis.scheduler import schedule
from stepwatch.sim.examples.attention import attention
from stepwatch.sim.examples.gemm import gemm
from stepwatch.sim.machine import load_machine
from stepwatch.sim.tile.costs import cost_of
from stepwatch.sim.tile.language.recording import record
from stepwatch.sim.tile.lowering import lower
from stepwatch.sim.tile.program import Program

MACHINE = load_machine("ideal")
STREAMS = {
    "`gemm`, 1 core": (partial(gemm, 4096, 4096, 4096), 1),
    "`gemm`, 24 cores": (partial(gemm, 4096, 4096, 4096), 24),
    "`attention`, 24 cores": (partial(attention, 3072, 8192), 24),
}


def with_fixed_cycles(program):
    """So that neither side spends time on costs or on shared memory."""
    forms = [
        form if form.is_sync else form._replace(cycles=sum(cost_of(form, MACHINE)[:2]))
        for form in program.forms
    ]
    return Program(program.name, program.cores, forms, program.form, program.core, program.base)


def with_stepwatch(program):
    return int(schedule(lower(program, MACHINE).tasks).end.max())


def with_simpy(ops):
    """A process for each unit and each pipe, a Store a queue, and a Container a flag."""
    env, spans = simpy.Environment(), []
    flags = defaultdict(lambda: simpy.Container(env))

    def pipe(core, queue):
        while True:
            form = yield queue.get()
            if form.op == "set_flag":
                flags[core, form.unit, form.pipe, form.to, form.id].put(1)
            elif form.op == "wait_flag":
                yield flags[core, form.unit, form.pipe, form.to, form.id].get(1)
            elif form.op == "set_cross":
                for peer in peers[form.unit]:
                    flags[core, form.unit, peer, form.id].put(1)
            elif form.op != "barrier":
                start = env.now
                yield env.timeout(form.cycles)
                spans.append((start, env.now))

    def unit(core, name, forms):
        queues = {each: Queue(env) for each in MACHINE.core[name].pipes}
        for queue in queues.values():
            env.process(pipe(core, queue))
        for form in forms:
            if form.op == "wait_cross":
                for peer in peers[name]:
                    yield flags[core, peer, name, form.id].get(1)
            else:
                queues[form.to if form.op == "wait_flag" else form.pipe].put(form)

    peers = {name: MACHINE.peers(name) for name in MACHINE.core}
    for (core, name), forms in ops.items():
        env.process(unit(core, name, forms))
    env.run()
    return env.now


class Queue(simpy.Store):
    """SimPy's own takes from the front of a list, which is slow once dispatch runs far ahead."""

    def __init__(self, env):
        super().__init__(env)
        self.items = deque()

    def _do_get(self, event):
        if self.items:
            event.succeed(self.items.popleft())


def timed(function, argument):
    gc.collect()
    gc.disable()  # it would rescan SimPy's events again and again
    began = time.perf_counter()
    result = function(argument)
    seconds = time.perf_counter() - began
    gc.enable()
    return result, seconds


def against_simpy(kernel, cores):
    program = with_fixed_cycles(record(kernel, "benchmark", MACHINE, cores))
    ops, ours, theirs = defaultdict(list), [], []
    for core, form in zip(program.core.tolist(), program.form.tolist(), strict=True):
        ops[core, program.forms[form].unit].append(program.forms[form])
    for _ in range(5):
        (cycles, own), (expected, peer) = timed(with_stepwatch, program), timed(with_simpy, ops)
        assert cycles == expected, (cycles, expected)
        ours.append(own), theirs.append(peer)
    each = [spread([1e6 * s / len(program) for s in side], 2) for side in (ours, theirs)]
    return f"{len(program):,}", *each, spread([b / a for a, b in zip(ours, theirs, strict=True)], 1)


def whole_command(m):
    """Seconds and MiB, with recording, the cache model, the diagnosis and the files."""
    with tempfile.TemporaryDirectory() as folder:
        words = f"sim gemm --cores 24 --l2 --set m={m} --set n=8192 --set k=8192 --out {folder}"
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "stepwatch", *words.split()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return f"{time.perf_counter() - began:.1f}", f"{usage.ru_maxrss / 1024:,.0f}"


def main():
    scaling = [(f"m = {m:,}", *whole_command(m)) for m in (2048, 8192, 20480)]
    print_table(("`gemm`", "seconds", "MiB"), *scaling)
    rows = [(name, *against_simpy(*stream)) for name, stream in STREAMS.items()]
    print_table(("stream", "events", "stepwatch, µs each", "SimPy, µs each", "times faster"), *rows)


if __name__ == "__main__":
    main()
