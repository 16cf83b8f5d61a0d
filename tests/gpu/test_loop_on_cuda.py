"""`Loop` on a real NVIDIA GPU, and its graphs."""

import textwrap
from importlib.util import find_spec

import pytest
from helpers import results_of

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not (find_spec("cupy") and find_spec("torch")), reason="needs CuPy and PyTorch"
    ),
    pytest.mark.usefixtures("cuda"),
]

PRELUDE = """
import json, threading, time, stepwatch

def say(**results):
    print(json.dumps(results))

def both_ways(make, runs=(1001,), **options):
    '''`make` gives a step and a function that reads its state.'''
    step, read = make()
    for _ in range(sum(runs)):
        step(None)
    expected = read()
    (step, read), calls = make(), []
    counted = lambda stream: (step(stream), calls.append(1))
    with stepwatch.Loop(counted, "cuda", graph=True, **options) as loop:
        steps = [loop.run(steps=n).to_dict()["steps"] for n in runs]
    status = loop.status()
    return dict(same=read() == expected, graph=status.graph, notes=" ".join(status.notes),
                calls=len(calls), counted=steps == list(runs))
"""
TORCH = PRELUDE + "import torch\n"
HEAT = """
def heat():
    grids = [torch.arange(1024.0, device="cuda").sin().view(32, 32) for _ in range(2)]
    def step(stream):
        old, new = grids
        torch.add(old[2:, 1:-1], old[:-2, 1:-1], out=new[1:-1, 1:-1])
        new[1:-1, 1:-1] *= 0.5
        new[1:-1, 1:-1] += 0.01
        grids.reverse()
    return step, lambda: grids[0].tolist()
"""


def run(prelude, code):
    return results_of(prelude + textwrap.dedent(code))


def assert_replayed(seen, most_calls=20):
    assert (seen["same"], seen["graph"], seen["counted"]) == (True, True, True), seen
    assert seen["calls"] <= most_calls


def assert_refused(seen, cause):
    assert (seen["same"], seen["graph"], seen["counted"]) == (True, False, True), seen
    assert cause in seen["notes"]


def test_a_swapping_step_run_an_odd_number_of_times_takes_effect_once_each():
    seen = run(
        TORCH + HEAT,
        """
        say(adaptive=both_ways(heat, (1001, 7, 1, 500), period=2),
            short=[both_ways(heat, (n,), period=2)["same"] for n in range(16)],
            odd_batches=both_ways(heat, period=2, batch=7),
            forgotten=both_ways(heat))
        """,
    )
    assert_replayed(seen["adaptive"], most_calls=30)
    assert_replayed(seen["odd_batches"], most_calls=160)
    assert all(seen["short"])
    assert_refused(seen["forgotten"], "another buffer")


def test_a_step_that_cannot_be_replayed_names_the_cause_and_still_runs_once():
    seen = run(
        TORCH + HEAT,
        """
        def with_counter(body):
            def make():
                x, n = torch.zeros(256, device="cuda"), [0]
                def step(stream):
                    body(x, n[0])
                    n[0] += 1
                return step, lambda: (x.tolist(), n[0])
            return both_ways(make, (101,))

        other = torch.cuda.Stream()
        def elsewhere(x, n):
            with torch.cuda.stream(other):
                x.add_(1)
            if n == 100:
                other.synchronize()

        say(sync=with_counter(lambda x, n: x.add_(1).sum().item()),
            late_sync=with_counter(lambda x, n: (x.add_(1), n % 5 == 4 and x.sum().item())),
            random=torch.rand(4, device="cuda").tolist(),
            value=with_counter(lambda x, n: x.add_(n)),
            launches=with_counter(lambda x, n: [x.add_(1) for _ in range(1 + n % 2)]),
            elsewhere=with_counter(elsewhere),
            afterwards=both_ways(heat, period=2))
        """,
    )
    assert_refused(seen["sync"], "synchronises")
    assert_refused(seen["late_sync"], "step 5 could not be captured")
    assert_refused(seen["value"], "another value")
    assert_refused(seen["launches"], "2, 1 and 2 launches")
    assert_refused(seen["elsewhere"], "stream")
    assert_replayed(seen["afterwards"])


def test_ordinary_pytorch_steps_replay_though_their_arguments_hold_garbage():
    seen = run(
        TORCH,
        """
        def on_a_matrix(body):
            def make():
                torch.manual_seed(0)
                a = torch.rand(64, 64, device="cuda")
                return (lambda stream: a.copy_(body(a))), a.tolist
            return both_ways(make, (201,))

        def training():
            torch.manual_seed(0)
            layers = torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU()
            net, x = torch.nn.Sequential(*layers).cuda(), torch.rand(8, 64, device="cuda")
            optimiser = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
            def step(stream):
                optimiser.zero_grad()
                (net(x) - x).square().mean().backward()
                optimiser.step()
            return step, layers[0].weight.tolist

        say(roll=on_a_matrix(lambda a: (a.roll(1, 0) + torch.cat([a[1:], a[:1]])) * 0.51),
            reduce=on_a_matrix(lambda a: a / a.sum(0) + a.max() * 0.5),
            clamp=on_a_matrix(lambda a: torch.where(a > 0.5, a, a.T).clamp(0, 1).softmax(1)),
            product=on_a_matrix(lambda a: (a @ a).sin()),
            random=on_a_matrix(lambda a: a + torch.randn_like(a)),
            training=both_ways(training, (201,)))
        """,
    )
    assert {name: each["notes"] for name, each in seen.items() if each["notes"]} == {}
    for each in seen.values():
        assert_replayed(each)


def test_cupy_steps_replay_and_their_temporaries_are_never_handed_out():
    seen = run(
        PRELUDE,
        """
        import cupy
        kept = []
        def make():
            x = cupy.arange(256, dtype="f")
            def step(stream):
                x[...] = cupy.sin(x) * 0.5 + x / 3
            return step, x.tolist
        def blocking():
            x = cupy.zeros(4)
            return (lambda stream: float(cupy.add(x, 1, out=x)[0])), x.tolist
        result = both_ways(make, after_batch=lambda _: kept.append(cupy.full(256, 7, "f")))
        say(intact=all((each == 7).all() for each in kept), sync=both_ways(blocking), **result)
        """,
    )
    assert_replayed(seen)
    assert seen["intact"]
    assert_refused(seen["sync"], "synchronises")


def test_life_from_a_graph_of_raw_driver_launches():
    seen = run(
        PRELUDE,
        """
        from stepwatch.demos import life
        from stepwatch.collect.devices import registry
        def make():
            board = life.new_board(registry.discover("cuda")[0], 64)
            return board.step, lambda: board.read().tolist()
        say(**both_ways(make, (333,), period=2))
        """,
    )
    assert_replayed(seen)


def test_frames_on_the_same_stream_stay_out_of_the_graph_and_modes_reach_the_step():
    seen = run(
        TORCH,
        """
        stream, done, frames, modes = torch.cuda.Stream(), threading.Event(), [0], set()
        x, y = torch.zeros(2, 256, device="cuda")
        torch.cuda.synchronize()
        def draw():
            with torch.cuda.stream(stream):
                while not done.is_set():
                    y.add_(1)
                    frames[0] += 1
        def step(native):
            modes.add((torch.is_grad_enabled(), native == torch.cuda.current_stream()))
            time.sleep(0.002)
            x.add_(1)
        thread = threading.Thread(target=draw)
        thread.start()
        with torch.no_grad(), stepwatch.Loop(step, stream, graph=True) as loop:
            record = loop.run(steps=5000).to_dict()
        done.set(), thread.join(), torch.cuda.synchronize()
        say(x=x[0].item(), missed=y[0].item() - frames[0], modes=list(modes), **record)
        """,
    )
    assert (seen["x"], seen["missed"], seen["graph"]) == (5000, 0, True)
    assert seen["modes"] == [[False, True]]


def test_a_fault_names_the_last_step_that_ran():
    seen = run(
        PRELUDE,
        """
        import cupy, numpy
        source = 'extern "C" __global__ void poke(long long at) { if (at) *(int *)at = 1; }'
        poke, steps = cupy.RawKernel(source, "poke"), [0]
        def step(stream):
            steps[0] += 1
            poke((1,), (1,), (numpy.int64(8 * (steps[0] == 1005)),))
        loop = stepwatch.Loop(step, "cuda", batch=10)
        try:
            loop.run(steps=5000)
        except stepwatch.LostWorkError as error:
            say(last=error.last_step, message=str(error), **loop.report().to_dict())
        """,
    )
    assert seen["last"] == seen["steps"] == 1000
    assert "last step known to have run is 1000" in seen["message"]


def test_a_slow_host_is_not_taken_for_a_slow_gpu():
    seen = run(
        TORCH,
        """
        x = torch.zeros(256, device="cuda")
        with stepwatch.Loop(lambda stream: (time.sleep(0.012), x.add_(1)), batch=4) as loop:
            record = loop.run(steps=60).to_dict()
        say(live=loop.status().gpu_us_per_step, **record)
        """,
    )
    assert (seen["backend"], seen["bound"], seen["budget_unreachable"]) == ("cuda", "host", False)
    assert 0 < seen["live"] < 20


def test_the_hip_device_keeps_the_contract_on_pytorchs_own_streams_and_events():
    """PyTorch has one interface for both vendors, so this runs the calls that ROCm would get."""
    seen = results_of(
        TORCH
        + textwrap.dedent("""
        from stepwatch.demos.contract.checks import CHECKS
        from stepwatch.demos import life
        from stepwatch.collect.devices.hip import device as hip, runtime
        from stepwatch.collect.devices import registry
        cuda, x = registry.discover("cuda")[0], torch.ones(4096, 4096, device="cuda")
        stream, _ = torch.cuda.Stream(), x @ x
        runtime.torch_on_rocm = lambda: torch
        device = hip.adopt(stream)
        for check in CHECKS:
            check(device, life.new_board(cuda, 1024))
        for _ in (w := stepwatch.watch(range(50), device="hip")):
            for _ in range(8):  # long enough for events to prove it, however slow the host
                x @ x
            torch.cuda.synchronize()
        graph, y = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
        with stepwatch.watch(device=stream) as during:
            with during.batch():
                x @ x
            with torch.cuda.graph(graph):
                for _ in range(5):
                    y += 1
                    time.sleep(0.003)
                    during.step()
        graph.replay()
        say(backend=device.backend, record=w.report().to_dict(), y=y.item())
        """)
    )
    assert seen["backend"] == seen["record"]["backend"] == "hip"
    assert (seen["record"]["bound"], seen["y"]) == ("gpu", 5)


def test_a_driver_that_cannot_show_a_kernels_arguments_gets_no_checked_graph():
    seen = run(
        TORCH + HEAT,
        """
        from stepwatch.collect.devices.cuda import driver

        class Before12_4:
            def __getattr__(self, name):
                if name == "cuFuncGetParamInfo":
                    raise AttributeError(name)
                return getattr(real, name)

        driver.load()
        real, driver._library = driver._library, Before12_4()
        say(**both_ways(heat, period=2))
        """,
    )
    assert_refused(seen, "cannot be read")
