"""What units and cores share: flags among them, atomic stores, and who feeds whom."""

from random import Random

import pytest

from stepwatch import sim
from stepwatch.sim import ALL, BT, FIXP, L0A, L0B, L0C, L1, MTE2, MTE3, UB, VEC, Tensor, Tile


def launch(kernel, **options):
    return sim.launch(kernel, out=None, **options)


def on_vector_units(body, **options):
    return launch(lambda: sim.is_vector() and body(), **options)


def kinds(result):
    return {each.kind for each in result.problems}


def filled():
    sim.TEXPANDS(tile := Tile(UB, 64, "f32"), 0), sim.barrier(ALL)
    return tile


def meet(scope):
    sim.barrier(ALL), sim.set_cross(MTE3, 1, scope), sim.wait_cross(1, scope)


@pytest.mark.parametrize("seed", range(40))
def test_accesses_race_exactly_when_no_meeting_lies_between_them(seed):
    random = Random(seed)
    scopes = [random.choice(["core", "chip"]) for _ in range(3)]
    accesses = [(random.randrange(4), random.randrange(6), random.choice("rwaa")) for _ in range(3)]

    def body():
        x, tile, unit = (
            Tensor(64, "f32", "x"),
            filled(),
            2 * sim.get_block_idx() + sim.get_subblockid(),
        )
        for turn, scope in enumerate([*scopes, "core"]):
            for kind in (kind for *at, kind in accesses if at == [turn, unit]):
                sim.TLOAD(tile, x) if kind == "r" else sim.TSTORE(x, tile, atomic=kind == "a")
                sim.barrier(ALL)
            meet(scope)

    def races(one, other):
        between = scopes[one[0] : other[0]]
        is_ordered = (
            one[1] == other[1] or "chip" in between or (between and one[1] // 2 == other[1] // 2)
        )
        return not is_ordered and (one[2] != other[2] or one[2] == "w")

    expected = any(races(a, b) for a in accesses for b in accesses if a[0] <= b[0])
    assert kinds(on_vector_units(body, cores=3)) == ({"race"} if expected else set())


def test_all_cores_wait_for_the_slowest_and_for_one_that_never_comes(tmp_path):
    def body(absent=-1):
        sim.scalar(1000 * (sim.get_block_idx() == 2))
        if sim.get_block_idx() != absent:
            meet("chip")
        sim.scalar(500 * (sim.get_block_idx() == 0))

    (result := on_vector_units(body, cores=3, machine="ideal")).save_stream(tmp_path / "s.jsonl")
    assert result.total_cycles == launch(tmp_path / "s.jsonl", machine="ideal").total_cycles == 1500
    (problem,) = on_vector_units(lambda: body(1), cores=3).problems
    assert problem.kind == "deadlock" and "core 1 AIV0 sets it 0 times" in problem.message


def test_the_producer_is_told_to_set_though_the_consumer_runs_first():
    def handoff():
        shared = Tensor((16, 16), "f32", "shared")
        if sim.is_cube():
            l1, a, b, c = (
                Tile(L1, (16, 16)),
                Tile(L0A, (16, 16)),
                Tile(L0B, (16, 16)),
                Tile(L0C, (16, 16), "f32"),
            )
            sim.TLOAD(l1, Tensor((16, 16), name="a")), sim.TMOV(a, l1), sim.TMOV(b, l1)
            sim.TMATMUL(c, a, b), sim.TSTORE(shared, c)
        elif sim.get_subblockid() == 0:
            sim.TLOAD(Tile(UB, (16, 16), "f32"), shared)

    (problem,) = launch(handoff, auto_sync=True).problems
    assert (
        "set_cross(FIXP, id) on AIC after the first, and wait_cross(id) on AIV0" in problem.message
    )


@pytest.mark.parametrize(("loaded", "expected"), [(0, {"unwritten"}), (8, set())])
def test_a_read_of_what_nothing_wrote_is_a_problem(loaded, expected):
    def body():
        tile, x = Tile(UB, 64, "f32"), Tensor(64, "f32", "x")
        if loaded:
            sim.TLOAD(tile[:loaded], x[:loaded])
        sim.TABS(tile, tile)

    assert kinds(on_vector_units(body, auto_sync=True)) == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: sim.TEXP(tile := Tile(UB, 64, "i8"), tile), "TEXP works on floating-point types"),
        (lambda: Tile(UB, 64, address=1001), "aligned to 32 bytes"),
        (lambda: sim.TSTORE(Tensor(64, "f32"), filled(), relu=True), "only a store out of L0C"),
        (lambda: sim.TRESHAPE(Tile(UB, (2, 8), "f32"), filled()), "differ in space or size"),
        (lambda: sim.set_cross(MTE3, 0, "world"), "a scope is 'core' or 'chip'"),
    ],
)
def test_what_the_chip_cannot_do_is_an_error(body, message):
    with pytest.raises(sim.KernelError, match=message):
        on_vector_units(body)


def test_instructions_on_one_line_keep_their_own_names():
    def body():
        sim.TEXPANDS(t := Tile(UB, 8192), 0), sim.TEXP(t, t), sim.TADD(t, t, t)

    lines = on_vector_units(body, auto_sync=True).explanation.critical_lines
    assert [each.op for each in lines] == ["TEXP", "TADD", "TEXPANDS"]


@pytest.mark.parametrize(("machine", "expected"), [("ascend910b", set()), ("ideal", {"flag"})])
def test_a_flag_may_be_used_again_once_the_program_has_waited_for_it(machine, expected):
    def flags(*ops):
        return on_vector_units(lambda: [op(MTE2, VEC) for op in ops], machine=machine)

    assert kinds(flags(*[sim.set_flag, sim.wait_flag] * 2)) == expected
    assert kinds(flags(sim.set_flag, sim.set_flag, sim.wait_flag, sim.wait_flag)) == {"flag"}


def test_padding_a_gather_a_reshape_and_a_value_that_steers():
    def body(steers):
        padded, indices, view = Tile(UB, (8, 64), "f32"), Tile(UB, 512, "i32"), Tile(UB, 512, "f32")
        (
            sim.TLOAD(padded[:5, :40], Tensor((5, 40), "f32", "x")),
            sim.TLOAD(indices, Tensor(512, "i32", "i")),
        )
        sim.TFILLPAD(padded, padded[:5, :40]), sim.TRESHAPE(view, padded)
        sim.TGATHER(taken := Tile(UB, 512, "f32"), view, indices)
        value = 2 * taken.GetValue(3) + 1
        for _ in range(value if steers else 1):
            sim.TAXPY(taken, view, value)

    plain, steered = (on_vector_units(lambda s=s: body(s), auto_sync=True) for s in (False, True))
    assert (plain.problems, plain.notes, steered.instructions - plain.instructions) == (
        [],
        [],
        2 * 2,
    )
    assert "Assumed:\n  - the value read from a tile at" in str(steered)


def test_a_bias_is_read_by_its_product_and_the_scalar_pipe_is_charged_for_issuing():
    def kernel(waits):
        if sim.is_cube():
            l1, a, b = (Tile(space, (16, 16)) for space in (L1, L0A, L0B))
            c, bias = Tile(L0C, (16, 16), "f32"), Tile(BT, 16, "f32")
            (
                sim.TLOAD(l1, Tensor((16, 16))),
                sim.barrier(ALL),
                sim.TMOV(a, l1),
                sim.TMOV(b, l1),
                sim.barrier(ALL),
            )
            sim.TMOV(bias, l1[:1]), sim.barrier(ALL if waits else FIXP)
            (
                sim.TMATMUL_BIAS(c, a, b, bias),
                sim.barrier(ALL),
                sim.TSTORE(Tensor((16, 16)), c, relu=True),
            )

    result = launch(lambda: kernel(True))
    assert (result.problems, kinds(launch(lambda: kernel(False)))) == ([], {"race"})
    assert result.pipes[0]["Scalar"] == 2 * (result.instructions + result.sync_events)
