"""Ordinary launchers: the GPU that they see, their tensors' values, and Triton's compiler."""

import json
import runpy
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import pairwise

import pytest
from helpers import STEPWATCH, execute

from stepwatch import sim
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launcher.addresses import addressed
from stepwatch.sim.triton.launcher.capturing import capture, reading_a_file
from stepwatch.sim.triton.launcher.inductor_files import launcher_in
from stepwatch.sim.triton.launcher.recognising import is_triton
from stepwatch.sim.triton.records import ops_in

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = triton.language
ROWS, WIDTH = 4096, 256


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


@triton.jit
def ragged(x, rows, lengths, WIDTH: tl.constexpr):
    row = tl.load(rows + tl.program_id(0))
    for _ in range(tl.load(lengths + tl.program_id(0))):
        tl.load(x + row * WIDTH + tl.arange(0, WIDTH))


@triton.jit
def fill(x, WIDTH: tl.constexpr):
    tl.store(x + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH), 1)


@triton.jit
def rounds(x, y):
    tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0)).to(tl.int64))


def on_the_gpu(*shape, dtype=torch.float32):
    return torch.empty(*shape, dtype=dtype, device="cuda")


def row_loads(rows, lengths):
    def launcher():
        ragged[(ROWS,)](on_the_gpu(ROWS, WIDTH), rows(), lengths(), WIDTH)

    (launch,) = capture(launcher, load_gpu("h100")).launches
    (sampling,) = launch.notes
    assert "a rare long one may be missed" in sampling
    op = [*ops_in(launch.body)][-1]
    return op.passed, op.access.distinct[-1]


def counting():
    return torch.arange(ROWS, device="cuda")


def threes_by_parts():
    lengths = on_the_gpu(ROWS, dtype=torch.int32)
    lengths[:7], lengths[7:] = 3, torch.tensor([3] * (ROWS - 7), device="cuda")
    return lengths


@pytest.mark.parametrize(
    "lengths",
    [
        lambda: torch.full((ROWS,), 3),
        lambda: torch.full((ROWS,), 3).numpy(),
        lambda: torch.randint(0, 7, (ROWS,)).cuda(),
        lambda: (3 * counting()).diff(prepend=torch.tensor([-3]).to("cuda:0")),
        lambda: torch.cat([counting(), 0 * counting() + 3])[ROWS:],
        lambda: torch.rand(ROWS, 7, device="cuda").softmax(1).topk(1).indices,
        lambda: torch.full_like(on_the_gpu(ROWS), 3, dtype=torch.int8),
        threes_by_parts,
        torch.inference_mode()(lambda: torch.full((ROWS,), 3).cuda().int().cpu()),
        lambda: torch.tensor(data=[counting()[3]], device="cuda").repeat(ROWS),
    ],
)
def test_a_loop_is_as_long_as_the_launchers_integers_say(lengths):
    assert row_loads(counting, lengths) == (pytest.approx(3, rel=0.1), 1)


def test_a_gathers_reuse_reaches_the_cache_model():
    shared = row_loads(lambda: counting() // 8, threes_by_parts)
    assert shared[1] == pytest.approx(1 / 8)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda made: made, "this loop's length depends on the tensor values"),
        (lambda made: made + 1, "this loop's length depends on the tensor values"),
        (lambda made: torch.full((ROWS,), made[0].item()), "integers read at .*launchers.py"),
    ],
)
def test_what_a_kernel_has_written_from_floats_is_no_longer_known(use, words):
    def lengths():
        rounds[(ROWS,)](on_the_gpu(ROWS), made := 0 * counting())
        return use(made)

    with pytest.raises(sim.KernelError, match=words):
        sim.launch(lambda: ragged[(ROWS,)](on_the_gpu(9), counting(), lengths(), WIDTH), out=None)


@triton.jit
def rarely(x, y):
    if tl.program_id(0) == 54_321:
        tl.store(x, tl.load(y))


def written_in_part():
    lengths = on_the_gpu(ROWS, dtype=torch.int32)
    lengths[0] = 5
    return lengths


def written_by_one_program():
    rarely[(100_000,)](lengths := counting(), on_the_gpu(1))
    return lengths


def derived_on_the_host():
    fill[(1,)](triton.reinterpret(lengths := torch.arange(ROWS), tl.uint64), WIDTH)
    return lengths + 1


@pytest.mark.parametrize(
    "lengths",
    [written_in_part, written_by_one_program, derived_on_the_host, lambda: torch.arange(4)],
)
def test_values_that_may_be_stale_or_missing_are_not_used(lengths):
    with pytest.raises(sim.KernelError, match="this loop's length depends on"):
        row_loads(counting, lengths)


def test_each_run_starts_from_the_tensors_as_they_were_made():
    made = []
    capture(lambda: made.append(threes_by_parts()), load_gpu("h100"))
    assert [row_loads(counting, lambda: made[0].mul_(2))[0] for _ in "ab"] == [pytest.approx(6)] * 2


def test_a_launcher_sees_a_gpu_and_nothing_else_does():
    def questions():
        return torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.Stream

    class Fill(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            blocks = torch.cuda.get_device_properties(gradient.device).multi_processor_count
            fill[(blocks if gradient.device.type == "cuda" else 1,)](gradient, WIDTH)
            return gradient

    def launcher():
        driver = triton.runtime.driver.active
        x = torch.randn(ROWS, WIDTH, device=driver.get_active_torch_device(), requires_grad=True)
        assert (x.device, x.is_cuda, driver.get_current_target().arch) == (cuda, True, 90)
        assert questions()[:2] == (True, 1) and other.submit(questions).result()[:2] == before[:2]
        with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()):
            Fill.apply(x).backward(torch.empty_like(x))
        torch.cuda.current_stream().synchronize()

    cuda, before, random = torch.device("cuda", 0), questions(), torch.get_rng_state()
    with ThreadPoolExecutor(1) as other:
        assert sim.launch(launcher, cores=100, out=None).launches[0].blocks == 100
    assert questions() == before and torch.equal(torch.get_rng_state(), random)
    assert not torch.empty(1, device="meta").is_cuda


def test_pytorchs_own_work_is_named():
    def launcher():
        x = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
        fill[(8,)](x @ x, WIDTH)

    (left_out,) = sim.launch(launcher, out=None).notes
    line = launcher.__code__.co_firstlineno + 2
    assert "s or more" in left_out and left_out.endswith(f"launchers.py:{line}.")
    assert sim.launch("triton_gemm", out=None).notes == []


def test_a_custom_operators_launches_are_seen_and_autocast_is_noted():
    @torch.library.custom_op("stepwatch_tests::filled", mutates_args=())
    def filled(x: torch.Tensor) -> torch.Tensor:
        fill[(len(x),)](y := torch.empty_like(x), WIDTH)
        return y

    def launcher():
        with torch.autocast("cuda"):
            filled(on_the_gpu(ROWS, WIDTH))

    result = sim.launch(launcher, out=None)
    assert result.launches[0].blocks == ROWS and "autocast is not applied" in result.notes[0]


def test_pytorchs_error_is_at_the_launchers_line():
    with pytest.raises(sim.KernelError, match=r"launchers.py:\d+: RuntimeError: mat1 and mat2"):
        sim.launch(lambda: fill[(1,)](on_the_gpu(3, 4) @ on_the_gpu(5, 6), WIDTH), out=None)


def test_a_script_may_try_its_kernel_out_as_it_is_read(tmp_path):
    script = """
        import torch, triton, triton.language as tl
        from torch.cuda import device, is_available
        SMS = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]

        @triton.jit
        def fill(x, B: tl.constexpr):
            tl.store(x + tl.program_id(0) * B + tl.arange(0, B), 1)

        def filled():
            x = torch.empty(1 << 22, device="cuda")
            kernel = fill.warmup(x, B=1024, grid=(1,))
            kernel._init_handles()
            assert 0 < kernel.n_regs < 32 and kernel.metadata.shared == 0
            with device(x.device):
                kernel[(SMS * is_available(), 1, 1)](x, 1024)
            return x

        assert torch.allclose(filled(), torch.ones(1 << 22, device="cuda"))
        print(filled().max().item(), triton.testing.do_bench(filled))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    (tmp_path / "mine.py").write_text("from script import filled\ndef go(): filled()\n")
    printed = execute(*STEPWATCH, "sim", "mine.py:go", "--cores", 66, "--json", cwd=tmp_path)
    assert [(e["blocks"], e["compiled"]) for e in json.loads(printed.stdout)["launches"]] == [
        (66, True)
    ]


@triton.jit
def persistent(a, b, c, S, BN: tl.constexpr):
    r = tl.arange(0, 64)
    for t in tl.range(tl.program_id(0), (S // 128) * (S // BN), 132, flatten=True):
        m = t // (S // BN) * 128 + tl.arange(0, 128)[:, None]
        n = t % (S // BN) * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((128, BN), tl.float32)
        for k in range(0, S, 64):
            left, right = a + m * S + (k + r)[None, :], b + (k + r)[:, None] * S + n
            total = tl.dot(tl.load(left), tl.load(right), total)
        tl.store(c + m * S + n, total.to(tl.float16))


def test_a_single_run_takes_the_compilers_verdict_and_a_sweep_the_estimate():
    def launcher(stages=5):
        tensors = [sim.empty(4096, 4096, dtype="float16") for _ in "abc"]
        return persistent[(132,)](*tensors, 4096, 256, num_stages=stages, num_warps=8)

    result = sim.launch(launcher, out=None)
    assert result.launches[0].compiled and not result.problems
    assert not any(cache[0] for cache in persistent.device_caches.values())
    (trial,) = sim.sweep(launcher, {"stages": [5]})
    assert [each.kind for each in trial.problems] == ["overflow"]
    assert trial.problems[0].sources[0] in trial.problems[0].message


def test_a_method_is_told_apart_by_what_it_calls():
    class Layer:
        def with_triton(self, rows):
            fill[(rows,)](on_the_gpu(rows, WIDTH), WIDTH)

        def with_tiles(self):
            sim.barrier(sim.ALL)

    assert is_triton(Layer().with_triton) and is_triton(partial(Layer().with_triton, 8))
    assert not is_triton(Layer().with_tiles)


def test_an_h100_has_the_name_that_libraries_look_up():
    with reading_a_file(load_gpu("h100")):
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.get_device_name() == "NVIDIA H100 80GB HBM3"


def test_tensors_have_addresses_apart():
    with reading_a_file(load_gpu("h100")):
        tensors = [on_the_gpu(size) for size in (1 << 33, 3, 128, 1, 1 << 33)]
        tensors[3].data_ptr()
        tensors[3].resize_(1 << 20)
        spans = sorted((each.data_ptr(), each.nbytes) for each in tensors)
        inside = tensors[2][5:].data_ptr()
    assert all(start % 256 == 0 for start, _ in spans)
    assert all(start + size < after for (start, size), (after, _) in pairwise(spans))
    with reading_a_file(load_gpu("h100")):
        assert tensors[2].untyped_storage().data_ptr() == inside - 20
    assert any(each.untyped_storage() is tensors[2].untyped_storage() for each in addressed())


def test_cublas_is_named_as_left_out():
    binding = import_module("triton._C.libtriton").nvidia.cublas
    real = binding.CublasLt
    with reading_a_file(load_gpu("h100")):
        handle = binding.CublasLt(on_the_gpu(1 << 20, dtype=torch.uint8))

    def launcher():
        a, b, out = (on_the_gpu(4096, 4096, dtype=torch.float16) for _ in "abc")
        handle.matmul(a, b, out)
        handle.gemm(a, b, out, out, 1.0, 1.0)
        fill[(1,)](out, WIDTH)

    (note,) = capture(launcher, load_gpu("h100")).notes
    assert note.startswith("cuBLAS's own work, ") and note.count("launchers.py:") == 2
    assert binding.CublasLt is real


@triton.jit
def fails_in_a_pass(x):
    narrow = tl.load(x + tl.arange(0, 64)).to(tl.float8e4nv)
    tl.store(x + tl.arange(0, 64), (narrow + narrow).to(tl.float32))


@triton.jit
def fails_in_ptxas(x):
    tl.store(
        x, tl.inline_asm_elementwise("wrong $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)
    )


@pytest.mark.parametrize(
    ("kernel", "reason"), [(fails_in_a_pass, "'llvm.fadd' op"), (fails_in_ptxas, "'wrong'")]
)
def test_the_compilers_failure_is_one_note_and_no_dump(kernel, reason, capfd):
    result = sim.launch(lambda: kernel[(1,)](on_the_gpu(64)), out=None)
    assert reason in result.notes[0] and not result.launches[0].compiled
    with pytest.raises(sim.KernelError, match=f"does not compile {kernel.__name__} .*{reason}"):
        sim.launch(lambda: kernel.warmup(on_the_gpu(64), grid=(1,)).n_regs, out=None)
    assert capfd.readouterr() == ("", "")


INDUCTORS_KERNEL = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties
triton_helpers.set_driver_to_gpu()
device = DeviceProperties('cuda', 0, 132, 90, 9, 65536, 2048, 1024, 32)
"""
INDUCTORS_FILE = rf"""
import torch
from torch._C import _cuda_getCurrentRawStream as get_raw_stream
from torch._inductor.async_compile import AsyncCompile
empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda
async_compile = AsyncCompile()

gather = async_compile.triton('gather', '''{INDUCTORS_KERNEL}
@triton_heuristics.pointwise(
    size_hints=dict(x=1 << 20), filename=__file__,
    triton_meta=dict(device=device, signature=dict()), inductor_meta=dict(grid_type='Grid1D'),
)
@triton.jit
def gather(rows, out, xnumel, XBLOCK: tl.constexpr):
    x = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(out + x, tl.load(out + tl.load(rows + x)))
''', device_str='cuda')

users = async_compile.triton('users', '''{INDUCTORS_KERNEL}
@triton_heuristics.user_autotune(
    configs=[dict(num_warps=2, num_stages=1)], filename=__file__,
    triton_meta=dict(device=device, constants=dict(B=64, step=1)),
    inductor_meta=triton_heuristics.FixedGrid.setup_grid_as_args(),
)
@triton.jit
def users(B: tl.constexpr, out, step):
    tl.store(out + step * tl.arange(0, B), 0)  # an escape: \'
''', device_str='cuda')
async_compile.wait(globals())

def call(args):
    with torch.cuda._DeviceGuard(0):
        out = empty_strided_cuda((1 << 20,), (1,), torch.float16)
        gather.run(args.pop(), out, 1 << 20, stream=get_raw_stream(0))
        users.run(out, 1, 7, 3, 1, stream=get_raw_stream(0))
    return (out,)

def get_args():
    return [torch.empty(1 << 20, dtype=torch.int64, device='cuda:0')]

def benchmark_compiled_module(args, times=10, repeat=10):
    from torch._inductor.utils import print_performance
    return print_performance(lambda: call(list(args)), times=times, repeat=repeat)
"""


def test_a_file_that_inductor_wrote_is_a_launcher(tmp_path, monkeypatch):
    import_module("torch._inductor.async_compile")  # so that it keeps no answers for other tests
    monkeypatch.setenv("STEPWATCH_COMPILE", "0")
    (file := tmp_path / "output_code.py").write_text(INDUCTORS_FILE)
    with reading_a_file(load_gpu("h100")):
        names = runpy.run_path(str(file))
    result = sim.launch(launcher_in(names, "call"), out=None)
    gather, users = result.launches
    assert gather.blocks in (1024, 2048) and (users.blocks, users.warps) == (21, 2)
    line = INDUCTORS_FILE.partition("tl.load(rows")[0].count("\n") + 1
    assert f"output_code.py:{line}:" in result.notes[0]
