"""What the GPU model makes of layouts, caches, atomics and ragged work, and its stated errors."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import status_of

from stepwatch import sim
from stepwatch.sim.gpu.workload import workload
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launcher.capturing import capture
from stepwatch.sim.triton.records import ops_in

triton = pytest.importorskip("triton")
tl = triton.language
H100, TESTS = load_gpu("h100"), Path(__file__).parent


@pytest.fixture(autouse=True)
def estimated(monkeypatch):
    monkeypatch.setenv("STEPWATCH_COMPILE", "0")


def work_of(launcher, *given):
    return workload(capture(lambda: launcher(*given), H100).launches[0], H100)


def time_of(launcher, *given):
    return sim.launch(launcher, *given, out=None).time_us


@triton.jit
def copy(x, y, n, HOW: tl.constexpr):
    row, column = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    at = tl.program_id(0) * 4096 + row * 64 + column
    if HOW == "turned":
        tl.store(y + tl.program_id(0) * 4096 + column * 64 + row, tl.load(x + at))
    elif HOW == "divided":
        tl.store(y + at, tl.load(x + at // n * 2 * n + at % n))
    elif HOW == "promised":
        start = tl.load(x.to(tl.pointer_type(tl.int32)))
        tl.multiple_of(start, 16)
        tl.store(y + at, tl.load(x + start + at))
    elif HOW == "thrice":
        tl.store(y + at, tl.load(x + at) + tl.load(x + at + 8) + tl.load(x + at + 16))
    elif HOW == "scaled":
        tile = tl.load(x + at).to(tl.float8e5)
        tl.store(y + at, tl.dot_scaled(tile, None, "e5m2", tile, None, "e5m2"))
    else:
        tl.store(y + at, tl.load(x + at))


def copying(how, n=64):
    copy[(4096,)](sim.empty(1 << 26), sim.empty(1 << 24), n, how)


@pytest.mark.parametrize(
    ("how", "n", "vector_bytes"), [("divided", 48, 16), ("divided", 50, 4), ("promised", 0, 16)]
)
def test_a_load_is_as_wide_as_the_compiler_can_prove(how, n, vector_bytes):
    load = [op for op in ops_in(work_of(copying, how, n).launch.body) if op.name == "load"][-1]
    assert load.access.vector_bytes == vector_bytes


def test_a_transpose_goes_through_shared_memory_and_a_copy_does_not():
    assert [work_of(copying, how).resources.shared_bytes for how in ("turned", "")] == [16_384, 0]


def test_neighbours_that_are_loaded_again_come_from_l1():
    once, thrice = (work_of(copying, how).bytes for how in ("", "thrice"))
    assert thrice.distinct == pytest.approx(once.distinct, rel=0.01)
    assert thrice.moved < 1.5 * once.moved


@triton.jit
def count(ids, counts):
    tl.atomic_add(counts + tl.load(ids + tl.program_id(0) * 256 + tl.arange(0, 256)), 1)


def test_atomics_cost_more_the_more_they_collide():
    def counting(bins):
        ids = np.random.default_rng(0).integers(bins, size=1 << 20, dtype=np.int32)
        count[(4096,)](ids, np.zeros(bins, np.int32))

    one, some, many = (time_of(counting, bins) for bins in (1, 1 << 10, 1 << 18))
    assert one > 3 * some > 6 * many


@triton.jit
def ragged(x, lengths):
    at = x + tl.program_id(0) * (1 << 18) + tl.arange(0, 256)
    for step in range(tl.load(lengths + tl.program_id(0))):
        tl.store(at + 256 * step, tl.load(at + 256 * step))


def test_the_longest_row_decides_a_ragged_launch():
    def rows(lengths):
        ragged[(128,)](sim.empty(128, 1 << 18), np.array(lengths, np.int32))

    assert time_of(rows, [1] * 127 + [1000]) == pytest.approx(time_of(rows, [1000] * 128), rel=0.3)


@triton.jit
def grouped(addresses, sizes, groups, IS_INTEGER: tl.constexpr):
    tile, end = tl.program_id(0), 0
    for group in range(groups):
        end += tl.load(sizes + group)
        while tile < end:
            kind = tl.pointer_type(tl.int32 if IS_INTEGER else tl.float32)
            tl.store(tl.load(addresses + group).to(kind) + tl.arange(0, 128), 1)
            tile += tl.num_programs(0)


def test_a_persistent_kernel_is_followed_through_a_table_of_addresses():
    def launcher():
        grouped[(16,)](np.array([1 << 40, 2 << 40, 3 << 40]), np.array([5, 70, 21]), 3, False)

    launch = work_of(launcher).launch
    assert 16 * sum(op.passed for op in ops_in(launch.body) if op.kind == "store") == pytest.approx(
        96
    )


def test_integers_that_may_be_written_through_an_address_are_forgotten():
    torch = pytest.importorskip("torch")

    def launcher():
        lengths = torch.full((128,), 5, dtype=torch.int32, device="cuda")
        grouped[(1,)](torch.tensor([lengths.data_ptr()], device="cuda"), np.array([1]), 1, True)
        ragged[(128,)](sim.empty(128, 1 << 18), lengths)

    with pytest.raises(sim.KernelError, match="length depends on the tensor values"):
        sim.launch(launcher, out=None)


def test_the_error_widens_with_spills_guesses_and_what_was_never_measured():
    plain, guessed, scaled = (
        sim.launch(copying, how, out=None) for how in ("", "promised", "scaled")
    )
    assert plain.error < 0.2 < guessed.error < 1 < scaled.error
    assert "no kernel with dot_scaled has been measured" in scaled.notes[-1]
    fits, spills = (sim.launch("triton_gemm", block_n=n, out=None) for n in (128, 256))
    assert spills.error > 2 * fits.error
    assert not fits.notes and "its spills are our estimate" in spills.notes[-1]


def test_every_time_is_shown_with_its_error(tmp_path, capsys):
    page, result = tmp_path / "page.html", sim.launch("triton_gemm", out=None)
    assert status_of("sim", "triton_gemm", "--out", tmp_path, "--html", page) == 0
    likely = f"to {result.time_us * (1 + result.error):,.1f}"
    assert likely in capsys.readouterr().out and likely in page.read_text()
    assert result.to_dict()["error"] == pytest.approx(result.to_dict()["launches"][0]["error"])
    assert status_of("sweep", "triton_gemm", "--set", "stages=2,3", "--json") == 0
    assert all(0 < each["error"] < 1 for each in json.loads(capsys.readouterr().out)["results"])


def test_a_machine_from_before_details_keeps_its_meaning_and_says_to_calibrate():
    old, new = (
        sim.launch("triton_gemm", machine=each, out=None)
        for each in (TESTS / "released" / "gpu.toml", "h100")
    )
    assert old.time_us == pytest.approx(new.time_us) and old.error > new.error
    assert "stepwatch calibrate" in old.notes[0]


def test_kinds_that_no_fit_has_seen(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(TESTS.parent / "benchmarks")
    model = runpy.run_path(str(TESTS.parent / "benchmarks" / "triton_model.py"))
    timed, gpu = [*model["measured"](model["UNSEEN"], "h200_kinds")], load_gpu("h200")
    rows = [model["row_of"](*each) for each in timed[::5] if each[1]]
    scores = model["scores"](rows, model["predicted"](rows, gpu)[0], gpu.error)
    median, mean, inside = (float(each.rstrip("%")) for each in scores[1:4])
    assert (median <= 10, mean <= 18, inside >= 85) == (True, True, True)
