import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from simulated_device import SimulatedDevice

import stepwatch
from stepwatch.recording.busy import BusyMeter, busy_time
from stepwatch.recording.histogram import merged
from stepwatch.recording.history import History
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.timeline import Timeline, concatenate
from stepwatch.recording.window import Capture, SourceFacts, Tick

spans = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 40)), max_size=30)


def columns(pairs):
    start, length = np.array(pairs, np.int64).reshape(-1, 2).T
    return start, start + length


def instants(pairs):
    return {time for start, length in pairs for time in range(start, start + length)}


@given(spans)
def test_busy_time_is_the_length_of_the_union(pairs):
    assert busy_time(*columns(pairs)) == len(instants(pairs))


@given(st.lists(spans, max_size=4))
def test_spans_that_come_late_are_not_counted_twice_or_lost(lots):
    meter = BusyMeter()
    shares = [share for lot in lots for share in meter.add(*columns(lot))]
    assert sum(shares) == len(instants([pair for lot in lots for pair in lot]))
    assert min(shares, default=0) >= 0


def test_dependencies_follow_their_spans():
    rows = np.arange(4)
    timeline = Timeline(
        rows, rows + 1, rows * 0, rows * 0, ["t"], ["n"], dependencies=np.array([[0, 1], [1, 3]])
    )
    tail = timeline.select(rows > 0)
    assert tail.dependencies.tolist() == [[0, 2]]
    assert concatenate([timeline, tail]).dependencies.tolist() == [[0, 1], [1, 3], [4, 6]]


def test_a_long_loop_keeps_few_rows_and_exact_totals():
    log = StepLog(0)
    for step in range(1, 200_001):
        log.add_mark(step * 1000, step)
        log.add(Row(step * 1000, step))
    assert len(log.rows) < 600
    assert len(log.ends.times) <= 65_536
    assert list(log.ends.steps[-32_768:]) == list(range(200_001 - 32_768, 200_001))
    assert log.rows[-1].steps == merged(log.durations)[:, 1].sum() == 200_000


def test_a_long_history_is_thinned_but_keeps_its_ends_and_totals():
    history, size = History(SourceFacts("cuda", ""), False), 20_000
    zeros = np.zeros(size, np.int64)
    for lot in range(40):
        start = 1 + 10 * (lot * size + np.arange(size))
        extra = dict.fromkeys(("device", "shared", "transfer", "grid"), zeros)
        extra |= {"launched": start, "timed": zeros + 1}
        timeline = Timeline(start, start + 3, zeros, zeros, [""], ["k"], extra=extra)
        history.add_capture(
            Capture(0, int(start[-1]) + 9, timeline, timeline.select(slice(0)), [()])
        )
    for tick in range(10_000):
        history.add_tick(Tick(tick * 1000, 0, np.array([0, tick]), zeros[:0]))
    kept = history.captures()
    assert sum(len(capture.spans) for capture in kept) <= 250_000
    assert (kept[0].window, kept[-1].until) == (0, 400 * size)
    assert history.totals.observed.busy[0] == 3 * 40 * size
    assert len(history.ticks) <= 4096
    assert (history.ticks[0].time, history.ticks[-1].time) == (0, 9_999_000)


def test_a_long_run_keeps_a_bounded_sample_of_its_latest_spans():
    device = SimulatedDevice()
    for _ in (w := stepwatch.watch(range(30_000), device=device, kernels="exact")):
        device.queue.launch("k", 40_000, stream=7)
    sample = w.report()._summary.window.spans
    assert 0 < len(sample) <= 20_000
    assert set((sample.end - sample.start).tolist()) == {40_000}
    assert (sample.names[sample.name[0]], sample.track[0]) == ("k", 7)
    assert sample.extra["ordinal"][-1] == 30_000
