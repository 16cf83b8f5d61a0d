"""Integers that kernels work out: in a search, in a reduction, and for the next launch."""

import pytest

from stepwatch import sim
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launcher.capturing import capture
from stepwatch.sim.triton.records import ops_in

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = triton.language
ROWS, B = 8, 32
IDS = torch.randint(0, 6, (ROWS, B), generator=torch.Generator().manual_seed(1), dtype=torch.int32)


def launches(launcher):
    return capture(launcher, load_gpu("h100")).launches


@triton.jit
def row_of_a_token(x, starts, lengths, rows, HOW: tl.constexpr):
    token, low, high = tl.program_id(0), 0, rows
    if HOW == "search":
        while low + 1 < high:
            middle = (low + high) // 2
            if tl.load(starts + middle) <= token:
                low = middle
            else:
                high = middle
    elif HOW == "walk":
        for row in range(rows):
            if tl.load(starts + row) <= token:
                low = row
    elif HOW == "count":
        low = tl.sum(tl.load(starts + tl.arange(0, 8)) <= token) - 1
    else:
        ends = tl.cumsum(tl.load(lengths + tl.arange(0, 8)), 0)
        low = tl.min(tl.where(ends > token, tl.arange(0, 8), 8))
    for _ in range(tl.load(lengths + low)):
        tl.load(x + tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8) + tl.arange(0, 1))


@pytest.mark.parametrize("how", ["search", "walk", "count", "scan"])
def test_a_program_finds_its_own_row(how):
    lengths = torch.tensor([1, 200, 3, 40, 5, 60, 7, 80])
    starts, x = lengths.cumsum(0) - lengths, sim.empty(64)
    (launch,) = launches(lambda: row_of_a_token[(396,)](x, starts, lengths, 8, how))
    assert not launch.notes
    assert 396 * [*ops_in(launch.body)][-1].passed == pytest.approx(lengths.square().sum().item())


@triton.jit
def restarts(key, count, next_key, next_count):
    return next_key, tl.where(key == next_key, count + next_count, next_count)


@triton.jit
def routes(ids, out, weights, HOW: tl.constexpr, B: tl.constexpr):
    row = tl.program_id(0) * B
    at = row + tl.arange(0, B)
    own = tl.load(ids + at)
    if HOW == "count by steps":
        for i in range(B):
            cell = out + row + tl.load(ids + row + i)
            tl.store(cell, tl.load(cell) + 1)
    elif HOW == "histogram":
        if row:
            bins = at
            tl.store(out + bins, tl.histogram(own, B))
        else:
            bins = tl.arange(0, 8)
            tl.store(out + bins, tl.histogram(own, 8))
    elif HOW == "tickets":
        tl.store(ids + at, tl.atomic_add(out + own, 1))
    elif HOW == "packed sort":
        packed = tl.sort((own - 1).to(tl.uint32) << 16 | tl.arange(0, B))
        tl.store(out + at, packed & 0xFFFF)
    elif HOW == "runs":
        _, counts = tl.associative_scan((tl.sort(own), tl.full((B,), 1, tl.int32)), 0, restarts)
        tl.store(out + at, counts)
    elif HOW == "columns":
        tl.store(out + row + tl.arange(0, 4), tl.sum(tl.reshape(own, (B // 4, 4)), 0))
    elif HOW == "from floats":
        tl.store(out + row, tl.argmax(tl.load(weights + at), 0))
    elif HOW == "at floats' places":
        tl.store(out + tl.argmax(tl.load(weights + at), 0), 1)
    elif HOW == "overflow":
        tl.store(out + at, own * 2_000_000_000 // 7)
    elif HOW == "lock":
        while tl.atomic_cas(ids, 0, 1) == 1:
            pass
        tl.store(out, tl.load(out) + 1)
    elif HOW == "outside":
        tl.store(out + at + 1, own)


def routed(how):
    found = []

    def launcher():
        ids, out = IDS.cuda(), torch.zeros(ROWS, B, dtype=torch.int32, device="cuda")
        routes[(ROWS,)](ids, out, torch.empty(ROWS, B, device="cuda"), how, B)
        found.append((ids if how == "tickets" else out).cpu())

    notes = capture(launcher, load_gpu("h100")).notes
    return None if any("is given ones" in each for each in notes) else found[0].tolist()


def earlier_equals(values):
    return (values[..., None] == values[..., None, :]).tril(-1).sum(-1)


COUNTS = torch.nn.functional.one_hot(IDS.long(), B).sum(1)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("count by steps", COUNTS),
        ("histogram", COUNTS),
        ("tickets", earlier_equals(IDS.flatten()).view(ROWS, B)),
        ("packed sort", ((IDS - 1) % 65_536).argsort(stable=True)),
        ("runs", 1 + earlier_equals(IDS.sort().values)),
        ("columns", torch.nn.functional.pad(IDS.view(ROWS, -1, 4).sum(1), (0, B - 4))),
    ],
)
def test_the_integers_that_a_kernel_writes_are_worked_out(how, expected):
    assert routed(how) == expected.tolist()


@pytest.mark.parametrize("how", ["from floats", "at floats' places", "overflow", "lock", "outside"])
def test_what_cannot_be_worked_out_exactly_is_not_known(how):
    assert routed(how) is None


@triton.jit
def repeats(x, lengths):
    for _ in range(tl.load(lengths + tl.program_id(0))):
        tl.load(x + tl.arange(0, 64))


def test_a_table_is_known_where_it_was_written_and_as_it_was_then():
    def launcher(read):
        ids, table = IDS.cuda(), torch.empty(2, ROWS * B, dtype=torch.int32, device="cuda")
        routes[(ROWS,)](ids, table[1], None, "columns", B)
        ids.zero_()
        repeats[(read,)](sim.empty(64), table[1])

    launch = launches(lambda: launcher(4))[1]
    assert 4 * [*ops_in(launch.body)][-1].passed == pytest.approx(IDS[0].sum().item())
    with pytest.raises(sim.KernelError, match="this loop's length depends on the tensor values"):
        launches(lambda: launcher(5))


@pytest.mark.parametrize("wrap", [lambda function: function, torch.compile])
def test_a_histogram_of_integers_keeps_its_values(wrap):
    counted = wrap(lambda ids: torch.histc(ids, 6, 0, 5))
    (launch,) = launches(lambda: repeats[(6,)](sim.empty(64), counted(IDS.cuda())))
    assert 6 * [*ops_in(launch.body)][-1].passed == pytest.approx(ROWS * B)
