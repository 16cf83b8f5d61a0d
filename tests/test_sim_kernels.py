"""Kernels in Python, their costs, and the built-in ones."""

import re
from itertools import groupby
from pathlib import Path

import pytest
from sim_helpers import kinds, ops_of, simulate

from stepwatch import StepwatchError, sim
from stepwatch.sim import L0A, L0B, L0C, L1, UB, Tensor, Tile

SMALL = {
    "add": {"n": 5000, "tile": 512},
    "softmax": {"rows": 17, "cols": 64, "tile_rows": 2},
    "gemm": {"m": 100, "n": 40, "k": 100, "tile_m": 64, "tile_n": 64, "l1_k": 32, "l0_k": 16},
    "attention": {
        "s_q": 50,
        "s_kv": 100,
        "head_size": 16,
        "tile_q": 32,
        "tile_kv": 32,
        "preload": 1,
    },
}


def launch(kernel, *arguments, **options):
    return sim.launch(kernel, *arguments, out=None, **options)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in SMALL),
        *(("add", {"buffers": n, "n": 1}) for n in (1, 8)),
        ("softmax", {"buffers": 1, "tile_rows": 1, "dtype": "f16"}),
        ("gemm", {"l1_buffers": 1, "l0_buffers": 1, "c_buffers": 2, "dtype": "i8", "l0_k": 48}),
        ("gemm", {"m": 1, "n": 1, "k": 1, "persistent": False}),
        *(("attention", {"preload": n, "heads": 2, "s_kv": 600}) for n in (0, 3, 15)),
        ("attention", {"s_q": 33, "s_kv": 1, "head_size": 64}),
    ],
)
@pytest.mark.parametrize("cores", [1, 3])
def test_built_in_kernels_are_sound_at_ragged_sizes(name, changes, cores):
    result = launch(name, cores=cores, **SMALL[name] | changes)
    assert (result.name, result.problems) == (name, [])


@pytest.mark.parametrize("name", SMALL)
def test_a_kernel_saved_as_a_stream_gives_the_same_result(name):
    result = launch(name, cores=2, l2=True, **SMALL[name])
    again = simulate(ops_of(result), "ascend910b", l2=True, cores=2)
    assert again.to_dict() == result.to_dict() | {"op_name": "test"}


def flag_key(op):
    return op["unit"][:3], op["op"].split("_")[-1], op.get("from"), op.get("to"), op.get("id")


@pytest.mark.parametrize("name", SMALL)
def test_removing_any_flag_from_a_built_in_kernel_is_reported(name):
    ops = ops_of(launch(name, **SMALL[name]))
    flags = [op for op in ops if op["op"].startswith(("set_", "wait_"))]
    for source in {op["source"] for op in flags}:
        assert kinds(simulate([op for op in ops if op["source"] != source])), source
    for one in flags[:: len(flags) // 25]:
        assert kinds(simulate([op for op in ops if op is not one])), one
    # With a flag's sets and waits all gone, nothing hangs and only the race is left.
    for key in {flag_key(op)[1:4] if "from" in op else ("cross", op["id"]) for op in flags}:
        kept = [op for op in ops if key not in (flag_key(op)[1:4], flag_key(op)[1::3])]
        assert "race" in kinds(simulate(kept)), key


@pytest.mark.parametrize("name", SMALL)
def test_inserted_sync_matches_the_flags_written_by_hand(name):
    by_hand = launch(name, **SMALL[name])
    bare = [op for op in ops_of(by_hand) if "from" not in op and op["op"] != "barrier"]
    if name == "attention":  # its slots lean on flags that no data dependency asks for
        assert all("GM" in p.message for p in simulate(bare, auto_sync=True).problems)
        return
    inserted = simulate(bare, "ascend910b", auto_sync=True)
    assert not inserted.problems and inserted.total_cycles <= 1.1 * by_hand.total_cycles


def busy(pipe, body, **options):
    def kernel():
        if sim.is_cube() == (pipe in ("CUBE", "MTE1")) and not sim.get_subblockid():
            body()

    return launch(kernel, **options).pipes[0][pipe]


@pytest.mark.parametrize(
    ("shape", "dtype", "cycles"),
    [
        ((128, 256, 64), "f16", 512),
        ((128, 256, 64), "i8", 256),
        ((64, 64, 64), "f32", 256),
        ((1, 17, 1), "f16", 2),
    ],
)
def test_a_product_costs_by_padded_shape_and_type(shape, dtype, cycles):
    m, n, k = shape

    def body():
        c = Tile(L0C, (m, n), "i32" if dtype == "i8" else "f32")
        sim.TMATMUL(c, Tile(L0A, (m, k), dtype), Tile(L0B, (k, n), dtype))

    assert busy("CUBE", body) == 20 + cycles


@pytest.mark.parametrize(
    ("body", "cycles"),
    [
        (lambda x: sim.TADD(x, x, x), 128),
        (lambda x: sim.TEXP(x, x), 128),
        (lambda x: sim.TABS(x[:, :8], x[:, :8]), 32),
        (lambda x: sim.TCVT(Tile(UB, (32, 128), "f16"), x), 64),
        (lambda x: sim.TROWSUM(Tile(UB, (32, 1), "f32"), x), 192),
    ],
)
def test_vector_work_costs_by_bytes_rows_and_instruction(body, cycles):
    assert busy("VEC", lambda: body(Tile(UB, (32, 128), "f32"))) == 2 + cycles


def test_every_instruction_has_a_cost():
    def kernel():
        if sim.is_vector():
            tiles = {"dst": Tile(UB, (16, 16)), "row_values": Tile(UB, (16, 1)), "number": 1}
            tiles["column_values"] = Tile(UB, (1, 16))
            for name in names:
                words = re.findall(r"(?<![\[\w])\w+", getattr(sim, name).__doc__)[1:]
                arguments = [tiles.get(word, tiles["dst"]) for word in words]
                if re.fullmatch("T(ROW|COL)(SUM|MAX|MIN)", name):
                    arguments[0] = tiles["row_values" if "ROW" in name else "column_values"]
                getattr(sim, name)(*arguments)

    names = [
        n
        for n in sim.__all__
        if (getattr(sim, n).__doc__ or "").startswith(f"{n}(") and n.isupper()
    ]
    assert launch(kernel).instructions == 2 * len(names) > 80


def test_a_misaligned_load_falls_to_70_percent():
    def cycles(offset):
        return busy(
            "MTE2(AIV)", lambda: sim.TLOAD(Tile(UB, 65536), Tensor(1 << 20)[offset:][:65536])
        )

    assert cycles(256) == cycles(0) < cycles(64) < cycles(16) == cycles(1)
    assert (cycles(0) - 50) / (cycles(1) - 50) == pytest.approx(0.7, abs=0.005)


def test_cores_share_hbm():
    one, two, many = (launch("add", cores=n, n=1 << 23) for n in (1, 2, 24))
    assert two.total_cycles == pytest.approx(one.total_cycles / 2, rel=0.02)
    assert many.explanation.roofline_bound == "HBM"
    assert many.total_cycles == pytest.approx(many.explanation.roofline_cycles, rel=0.03)
    assert many.total_cycles > 2 * one.total_cycles / 24


def test_the_cache_serves_only_what_was_touched_and_fits(tmp_path):
    def reread(mib, shift):
        data = Tensor((2 * mib * 8, 65536))
        if sim.is_cube():
            tile = Tile(L1, 65536)
            for row in [*range(mib * 8), *range(shift, shift + mib * 8)]:
                sim.TLOAD(tile, data[row])

    def hbm_mib(*arguments, **options):
        return (
            launch(reread, *arguments, machine=path, **options)._simulation.traffic.hbm_bytes
            / 2**20
        )

    (path := tmp_path / "small.toml").write_text('base = "ascend910b"\nmemory.l2_mib = 4')
    assert (hbm_mib(2, 0), hbm_mib(2, 0, l2=True), hbm_mib(2, 0, warm=True)) == (4, 2, 0)
    assert hbm_mib(2, 8, l2=True) == 3
    assert hbm_mib(32, 0, l2=True) > 63


def test_the_explanation_follows_the_schedule():
    single, double = (launch("gemm", l2=True, k=4096, l0_buffers=n) for n in (1, 2))
    assert double.explanation.limiting_pipe in ("CUBE", "MTE2(AIC)")
    assert next(iter(single.explanation.idle["AIC CUBE"])) == "AIC MTE1"
    assert "most for MTE1: add a buffer" in single.advice[0]
    assert "--l2" in launch("gemm", cores=24, k=4096).advice[0]
    serial, ahead = (launch("attention", l2=True, preload=n).explanation for n in (0, 2))
    assert serial.overlap < 0.4 and ahead.overlap > 0.7
    lopsided = launch("add", n=8192, cores=2).explanation
    assert lopsided.unit_balance == {"AIV": 0} and lopsided.core_balance < 0.7


def test_tensors_can_be_passed_in_and_races_name_them_and_both_lines():
    def store(target):
        if sim.is_vector():
            tile = Tile(UB, (4, 16))
            sim.TASSIGN(tile, 4096)
            sim.TSTORE(target[:4, 8 * sim.get_subblockid() :][:, :16], tile)

    result = launch(store, Tensor((8, 64), name="result"))
    (problem,) = (each for each in result.problems if each.kind == "race")
    assert "result in GM, from byte 16" in problem.message
    assert {each.rsplit("/")[-1] for each in problem.sources} == {
        f"{Path(__file__).name}:{store.__code__.co_firstlineno + 4}"
    }


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda: sim.TLOAD(Tile(UB, 8), Tensor(8)), "cannot run on AIC.*is_vector"),
        (lambda: sim.TLOAD(Tile(L1, 8), Tensor(9)), "shapes differ"),
        (lambda: sim.TLOAD(Tile(L1, 8), Tensor(8, "f32")), "only a move out of L0C converts"),
        (lambda: sim.TLOAD(Tile(L0A, 8), Tensor(8)), "no pipe does TLOAD from GM to L0A"),
        (lambda: sim.TLOAD(Tensor(8), Tile(L1, 8)), "a Tile is needed"),
        (lambda: sim.TEXTRACT(Tile(L0A, (8, 8)), Tile(L1, (8, 8)), 0, 1), "outside"),
        (
            lambda: sim.TMATMUL(Tile(L0C, (8, 8), "f32"), Tile(L0A, (8, 4)), Tile(L0B, (8, 8))),
            "does not give",
        ),
        (
            lambda: sim.is_vector() and sim.TADD(Tile(UB, 8), Tile(UB, 8), Tile(UB, 4)),
            "needs a 1x8",
        ),
        (lambda: sim.TADD(Tile(UB, 8)), r"takes \(dst, a, b\)"),
        (lambda: sim.set_flag("MTE2", "MTE9"), "no pipe 'MTE9'"),
        (lambda: Tensor(8)[8:], "neither empty"),
        (lambda: Tile("L3", 8), "not in 'L3'"),
        (lambda: Tile(UB, (8, 0.5)), "whole numbers"),
        (lambda: Tile(UB, 8, "f8"), "unknown dtype"),
        (lambda: sim.TLOAD(Tile(L1, 1 << 44), Tensor(1 << 44)), "would take over"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_malformed_kernel_gets_its_line_and_the_cause(body, words):
    with pytest.raises(
        sim.KernelError, match=f"kernels.py:{body.__code__.co_firstlineno}: .*{words}"
    ):
        launch(body)


@pytest.mark.parametrize(("name", "expected"), [("", set()), ("shared", {"race"})])
def test_tensors_from_two_calls_are_one_only_if_they_have_one_name(name, expected):
    def new_tensor():
        return Tensor((16, 16), "f32", name)

    def kernel():
        if sim.is_cube():
            sim.TSTORE(new_tensor(), Tile(L0C, (16, 16), "f32"))
        else:
            sim.TLOAD(Tile(UB, (16, 16), "f32"), new_tensor()[:, ...])

    assert kinds(launch(kernel)) - {"unwritten"} == expected


def test_only_a_flag_behind_a_transfer_pays_its_latency():
    def kernel(loads):
        if sim.is_vector():
            for _ in range(loads):
                sim.TLOAD(Tile(UB, 16), Tensor(16))
            for _ in range(10):
                sim.barrier("MTE2")
            sim.set_flag("MTE2", "VEC"), sim.wait_flag("MTE2", "VEC")

    assert launch(kernel, 0).total_cycles < 100 < 300 < launch(kernel, 1).total_cycles < 600


def test_one_helpers_different_faults_are_each_named():
    def kernel():
        for pipe in ("MTE2", "MTE3") if sim.is_vector() else ():
            sim.wait_flag("VEC", pipe)

    assert len(launch(kernel, cores=3).problems) == 2


def test_an_option_that_the_kernel_also_takes_is_refused():
    with pytest.raises(StepwatchError, match="both launch's option"):
        sim.launch(lambda out=None: None, out=Tensor(8))


def test_a_sweep_ranks_the_same_in_parallel_and_keeps_what_cannot_run():
    grid = {"n": 1 << 16, "tile": [0, 512, 4096, 1 << 16], "buffers": (1, 2)}
    serial, parallel = (sim.sweep("add", grid, jobs=jobs) for jobs in (1, 2))
    assert serial == parallel
    assert serial[0].params == {"n": 65536, "tile": 4096, "buffers": 2}
    outcomes = [each.problems[0].kind if each.time_us is None else "ran" for each in serial]
    assert [kind for kind, _ in groupby(outcomes)] == ["ran", "invalid", "overflow"]
