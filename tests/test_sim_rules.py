"""The scheduler and the diagnosis: known streams, and random ones against a naive reference."""

from collections import Counter
from random import Random

import naive_simulator as naive
import numpy as np
import pytest
from sim_helpers import STREAMS, flag, kinds, set_cross, simulate, wait_cross, work

from stepwatch import sim
from stepwatch.sim.tile import footprints


@pytest.mark.parametrize(
    ("name", "cycles", "kind", "words"),
    [
        ("single_buffer", 1000, None, ""),
        ("double_buffer", 700, None, ""),
        ("handoff", 2100, None, ""),
        ("no_back_pressure", 2100, "race", "set_cross(MTE2, id) on AIV"),
        ("unprimed_ping_pong", None, "deadlock", "a cycle of waits: wait_flag(VEC, MTE2, 0)"),
        ("missing_vector_barrier", 80, "race", "Missing: barrier(VEC)"),
        ("second_reader", 180, "race", "wait_flag(MTE2, VEC, id)"),
        ("buffer_overflow", 200, "overflow", "UB overflows by 187,392 bytes"),
        ("flag_left_set", 300, "flag", "is left set"),
    ],
)
def test_each_known_stream_gives_its_answer(name, cycles, kind, words):
    result = sim.launch(STREAMS / f"{name}.jsonl", machine="ideal", out=None)
    assert (result.name, result.total_cycles, kinds(result)) == (name, cycles, {kind} - {None})
    for problem in result.problems[:1]:
        assert words in problem.message
        assert all(f"{name}.jsonl:" in each and each in problem.message for each in problem.sources)


def random_stream(random, mixed_cross_flags=False):
    """Mostly sound: sets and waits come in pairs, though not always in a helpful order."""
    ops, cores = [], random.choice([1, 1, 2])
    units = random.choice([["AIV0"], ["AIC"], list(naive.PIPES)])
    spread = random.choice([2, 8, 40])
    for _ in range(random.randint(1, 22)):
        unit, core, kind = random.choice(units), random.randrange(cores), random.random()
        pipe, other = random.sample(naive.PIPES[unit], 2)
        if kind < 0.45:
            spaces = ["GM", *["L1" if unit == "AIC" else "UB"] * 3]
            reads, writes = (
                [[random.choice(spaces), 8 * random.randrange(spread), random.choice([0, 8, 20])]]
                * (random.random() < 0.7)
                for _ in "rw"
            )
            new = [work(unit, pipe, random.randrange(9), reads=reads, writes=writes)]
        elif kind < 0.8:
            id = random.randrange(2)
            new = [flag(op, unit, pipe, other, id) for op in ("set", "wait")]
        elif kind < 0.9 or len(units) == 1:
            new = [{"unit": unit, "op": "barrier", "pipe": "ALL" if pipe == "SCALAR" else pipe}]
        else:
            setters, waiters = (["AIC"], units[1:]) if unit == "AIC" else (units[1:], ["AIC"])
            id = 0 if mixed_cross_flags else naive.PIPES[unit].index(pipe)
            new = [set_cross(u, pipe, id) for u in setters] + [wait_cross(u, id) for u in waiters]
        for op in new:
            if random.random() < 0.98:
                back = random.randrange(4) if random.random() < 0.2 else 0
                ops.insert(max(0, len(ops) - back), op | {"core": core})
    return ops


def times_by_op(result, ops):
    timeline, program = result._simulation.timeline, result._program
    lines = program.line[timeline.extra["instruction"]] - 2
    return {
        line: (start, end)
        for line, start, end in zip(
            lines.tolist(), timeline.start.tolist(), timeline.end.tolist(), strict=True
        )
        if "cycles" in ops[line]
    }


@pytest.mark.parametrize("mixed_cross_flags", [False, True])
def test_random_streams_agree_with_the_naive_reference(mixed_cross_flags):
    seen = Counter()
    for seed in range(500):
        ops = random_stream(Random(seed), mixed_cross_flags)
        result, expected = simulate(ops), naive.run(ops)
        assert times_by_op(result, ops) == {
            i: t for i, t in expected.items() if "cycles" in ops[i]
        }, seed
        if len(expected) < len(ops):
            assert (result.total_cycles, kinds(result)) == (None, {"deadlock"}), seed
        else:
            assert result.total_cycles == max((end for _, end in expected.values()), default=0), (
                seed
            )
            assert mixed_cross_flags or kinds(result) == naive.faults(ops), seed
        if found := result.explanation:
            assert sum(found.critical_path.values()) == result.total_cycles
        assert str(result)
        seen.update(kinds(result) or ["sound"])
    assert min(seen[kind] for kind in ("sound", "race", "flag", "deadlock")) > 30


def test_dispatch_and_latency_change_no_finding_and_every_cycle_is_accounted_for():
    for seed in range(100):
        ops = random_stream(Random(seed))
        ideal, real = simulate(ops), simulate(ops, "ascend910b")
        assert kinds(real) - {"flag"} == kinds(ideal) - {"flag"}  # only the real one's queue
        assert (real.total_cycles or 0) >= (ideal.total_cycles or 0)
        if found := real.explanation:
            assert sum(found.critical_path.values()) == real.total_cycles
            core = found.core_cycles.index(real.total_cycles)
            if found.core_cycles.count(real.total_cycles) == 1:
                for lane, causes in found.idle.items():
                    mine = [
                        op
                        for op in ops
                        if (op["core"], f"{op['unit']} {op.get('pipe')}") == (core, lane)
                    ]
                    busy = sum(op.get("cycles", 0) for op in mine)
                    assert busy + sum(causes.values()) == real.total_cycles


def test_inserted_sync_removes_every_race_within_a_unit():
    for seed in range(150):
        random = Random(seed)
        ops = [
            work(
                "AIV0",
                random.choice(naive.PIPES["AIV0"]),
                5,
                **{
                    side: [[space, 8 * random.randrange(30), 12]]
                    for side, space in (("reads", "UB"), ("writes", random.choice(["UB", "GM"])))
                },
            )
            for _ in range(60)
        ]
        assert kinds(simulate(ops)) == {"race"}
        assert not simulate(ops, auto_sync=True).problems, seed


def test_inserted_sync_runs_out_of_ids_safely():
    ops = []
    for i in range(30):
        ops += [
            work("AIV0", "MTE2", writes=[["UB", i, 1]]),
            work("AIV0", "VEC", reads=[["UB", i, 1]]),
        ]
    result = simulate(ops, auto_sync=True)
    assert not result.problems and result.total_cycles < 400


@pytest.mark.parametrize(("waits", "expected"), [(1, {"race"}), (2, set())])
def test_a_cross_flag_set_by_two_pipes_orders_only_what_it_must(waits, expected):
    """Either set may release the first wait, though here the store's always fires first."""
    ops = [work("AIC", "FIXP", 1, writes=[["GM", 0, 8]]), set_cross("AIC", "FIXP")]
    ops += [work("AIC", "MTE2", 99), set_cross("AIC", "MTE2")]
    for unit in ("AIV0", "AIV1"):
        ops += [wait_cross(unit)] * waits + [work(unit, "MTE2", reads=[["GM", 0, 8]])]
        ops += [wait_cross(unit)] * (2 - waits)
    assert kinds(simulate(ops)) == expected


@pytest.mark.parametrize(
    ("ops", "kind", "words"),
    [
        ([flag("wait", "AIC", "MTE2", "CUBE")], "deadlock", "MTE2 never sets it"),
        ([set_cross("AIV0", "VEC"), wait_cross("AIC")], "deadlock", "AIV1 never sets it"),
        ([flag(op, "AIC", "MTE2", "CUBE", 8) for op in ("set", "wait")], "flag", "outside 0 to 7"),
        ([{"unit": "AIC", "op": "barrier", "pipe": "SCALAR"}], "flag", "hardware error"),
        ([flag(op, "AIC", "MTE2", "CUBE") for op in ("set", "wait") * 2], "flag", "still set"),
        (
            [set_cross("AIC", "FIXP")] * 17 + [wait_cross("AIV0"), wait_cross("AIV1")] * 17,
            "flag",
            "past 16",
        ),
        ([work("AIC", "FIXP", writes=[["GM", 0, 8]], core=c) for c in (0, 1)], "race", "two cores"),
        ([work("AIC", "CUBE", writes=[["L0C", 131072, 1]])], "overflow", "L0C overflows by 1 "),
    ],
)
def test_each_fault_is_named(ops, kind, words):
    result = simulate(ops)
    assert kinds(result) == {kind} and words in result.problems[0].message


def test_sixteen_cross_sets_may_be_outstanding():
    ops = [set_cross("AIC", "FIXP")] * 16 + [wait_cross("AIV0"), wait_cross("AIV1")] * 16
    assert not simulate(ops).problems


def test_strided_accesses_race_exactly_when_their_bytes_meet(monkeypatch):
    monkeypatch.setattr(footprints, "_PAIRS_PER_LOT", 3)
    outcomes = Counter()
    for seed in range(200):
        random, ops, touched = Random(seed), [], np.zeros(200, int)
        for core in range(3):
            at, size, rows, pitch = (
                random.randrange(60),
                random.randint(1, 3),
                random.randint(1, 5),
                random.choice([3, 10, 16]),
            )
            ops.append(work("AIC", "FIXP", writes=[["GM", at, size, rows, pitch]], core=core))
            touched[[at + row * pitch + byte for row in range(rows) for byte in range(size)]] += 1
        assert bool(simulate(ops).problems) == (touched.max() > 1), seed
        outcomes[touched.max() > 1] += 1
    assert min(outcomes.values()) > 40
