"""What the Triton front end counts, and what it refuses."""

import pytest

from stepwatch import sim
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launcher.capturing import capture
from stepwatch.sim.triton.records import ops_in

triton = pytest.importorskip("triton")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")
N, BLOCK = 1 << 22, 1024


@triton.jit
def doubled(value):
    return 2 * value


@triton.jit
def variant(x, y, n, HOW: tl.constexpr, B: tl.constexpr):
    pid = tl.program_id(0)
    at = pid * B + tl.arange(0, B)
    if HOW == "masked":
        tl.store(y + at, doubled(tl.load(x + at, mask=at < n)), mask=at < n)
    elif HOW == "scalar as a row":
        tl.load(x + pid[None, :] + at[None, :])
    elif HOW == "strided":
        tl.load(x + 64 * at)
    elif HOW == "reversed":
        tl.load(x + n - 1 - at)
    elif HOW == "early return":
        if pid % 4:
            return
        tl.load(x + at)
    elif HOW == "triangle":
        for i in range(pid + 1):
            tl.load(x + i * B + tl.arange(0, B))
    elif HOW == "last program":
        if pid == tl.num_programs(0) - 1:
            tl.load(x + at)
    elif HOW == "last iteration":
        for i in range(n):
            if i == n - 1:
                tl.load(x + at)
    elif HOW == "while":
        i, pointers = 0, x + at
        while i != 21:
            tl.load(pointers)
            pointers += B
            i += 3
    elif HOW == "nested":
        for _ in range(5):
            for j in tl.static_range(3):
                for _ in tl.range(j):
                    tl.load(x + at)
    elif HOW == "block pointer":
        block = tl.make_block_ptr(x, (n,), (1,), (pid * 2 * B,), (B,), (0,))
        for _ in range(2):
            tl.load(block, boundary_check=(0,))
            block = tl.advance(block, (B,))
    elif HOW == "gather":
        tl.load(x + tl.load(y + at).to(tl.int32))  # gather
    elif HOW == "loaded bound":
        for _ in range(tl.load(y).to(tl.int32)):  # loaded bound
            tl.load(x + at)
    elif HOW == "loaded branch":
        if tl.sum(tl.load(x + at), 0) > 0:  # loaded branch
            tl.store(y + at, 1.0)
    elif HOW == "doubling":
        i = 1
        while i < n:  # doubling
            tl.load(x + at)
            i *= 2 if n > 1000 else 1 + i % 2
    elif HOW == "unknown":
        tl.map_elementwise(doubled, at)  # unknown


def line_of(comment):
    with open(__file__) as file:
        line = next(n for n, text in enumerate(file, 1) if text.endswith(f"  # {comment}\n"))
    return f"test_triton_front_end.py:{line}"


def launcher(how, n=N):
    variant[(N // BLOCK,)](sim.empty(64 * N), sim.empty(N), n, how, BLOCK)


def accesses(how, n=N):
    (launch,) = capture(lambda: launcher(how, n), load_gpu("h100")).launches
    return launch, [op for op in ops_in(launch.body) if op.access]


@pytest.mark.parametrize(
    ("how", "n", "tiles"),
    [
        ("masked", N // 4, N // BLOCK / 2),
        ("early return", N, N // BLOCK / 4),
        ("triangle", N, 4096 * 4097 / 2),
        ("last program", N, 1),
        ("last iteration", 10**6, 4096),
        ("while", N, 7 * 4096),
        ("doubling", N, 22 * 4096),
        ("scalar as a row", N, 4096),
        ("nested", N, 15 * 4096),
        ("block pointer", N, 4096),
    ],
)
def test_the_tiles_that_are_moved_are_counted(how, n, tiles):
    launch, ops = accesses(how, n)
    assert launch.blocks * sum(op.passed for op in ops) == pytest.approx(tiles, rel=0.04)


@pytest.mark.parametrize(
    ("how", "n", "vector_bytes", "waste"),
    [("masked", N, 16, 1), ("masked", N - 3, 4, 1), ("strided", N, 4, 8), ("reversed", N, 4, 1)],
)
def test_how_a_load_lies_in_memory(how, n, vector_bytes, waste):
    access = accesses(how, n)[1][0].access
    assert (access.vector_bytes, access.footprint.sectors) == (
        vector_bytes,
        pytest.approx(waste * BLOCK / 8, abs=1),
    )


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("loaded bound", "length depends on the tensor values"),
        ("doubling", "does not end within 1,024 iterations"),
        ("unknown", "`map_elementwise` is not known"),
    ],
)
def test_what_cannot_be_known_is_refused_with_its_line(how, words):
    with pytest.raises(sim.KernelError, match=f"{line_of(how)}: .*{words}"):
        sim.launch(launcher, how, 1000, out=None)


@pytest.mark.parametrize(
    ("how", "words", "tiles"),
    [("gather", "this load's address", 2), ("loaded branch", "this condition", 2)],
)
def test_what_is_assumed_is_said_with_its_line(how, words, tiles):
    launch, ops = accesses(how)
    (note,) = launch.notes
    assert f"{line_of(how)}: {words} depends on the tensor values" in note
    assert sum(op.passed for op in ops) == pytest.approx(tiles)


@triton.jit
def pairs(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def rest_of_the_language(x, n, HOW: tl.constexpr):
    at = tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    value = tl.load(x + at)
    if HOW == "sort":
        value = tl.sort(value)
    elif HOW == "associative_scan":
        value, _ = tl.associative_scan((value, value), 1, pairs)
    elif HOW == "gather":
        value = tl.gather(value, at % 64, 1)
    elif HOW == "tanh":
        value = libdevice.asin(value)
    elif HOW == "dot":
        value = tl.dot_scaled(
            value.to(tl.float8e5), None, "e5m2", value.to(tl.bfloat16), None, "bf16"
        )
    elif HOW == "store":
        tiles = tl.make_tensor_descriptor(x, (n, 64), (64, 1), (64, 64))
        tiles.store((0, 0), tiles.load((64 * tl.program_id(0), 0)))
    tl.store(x + at, value)


@pytest.mark.parametrize("how", ["sort", "associative_scan", "gather", "tanh", "dot", "store"])
def test_the_rest_of_the_language_takes_time(how, monkeypatch):
    monkeypatch.setenv("STEPWATCH_COMPILE", "0")

    def go(how):
        rest_of_the_language[(64,)](sim.empty(4096, 64), 4096, how, launch_pdl=True)

    (launch,) = capture(lambda: go(how), load_gpu("h100")).launches
    assert how in [op.name for op in ops_in(launch.body)][:-1]
    assert sim.launch(go, how, out=None).time_us > sim.launch(go, "", out=None).time_us


@triton.jit
def copy(x, y, B: tl.constexpr):
    tl.static_assert(B != 64)
    at = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(y + at, tl.load(x + at))


def tuned(*blocks):
    return triton.autotune([triton.Config({"B": each}) for each in blocks], key=[])(copy)


def grid(meta):
    return (N // meta["B"],)


def test_an_autotuner_in_a_launcher_gets_the_best_configuration_that_compiles():
    kernel, original = tuned(8, 64, 2048), triton.JITFunction.run
    result = sim.launch(lambda: kernel[grid](sim.empty(N), sim.empty(N)), out=None)
    assert (kernel.best_config.kwargs, result.launches[0].blocks) == ({"B": 2048}, N // 2048)
    assert triton.JITFunction.run is original


def test_the_hook_keeps_the_best_few_and_all_if_it_cannot_tell():
    kernel = sim.pruned(2, machine="h100")(tuned(4, 8, 64, 1024, 2048))
    kernel.nargs = {"x": sim.empty(N), "y": sim.empty(N)}
    kept = kernel.prune_configs({"grid": grid, "warmup": False})
    assert {each.kwargs["B"] for each in kept} == {1024, 2048}
    kernel.nargs["x"] = object()
    with pytest.warns(UserWarning, match="keeps every configuration"):
        assert len(kernel.prune_configs({"grid": grid, "warmup": False})) == 5
