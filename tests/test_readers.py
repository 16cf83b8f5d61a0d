"""Reading other tools' traces."""

import gzip
import json
import os
from pathlib import Path

import pytest
from helpers import status_of
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.recording.readers import json_array
from stepwatch.recording.readers.any_format import read_trace

CORPUS = Path(os.environ.get("STEPWATCH_CORPUS", "no corpus")) / "traces"
EXPECTED = json.loads((CORPUS / "expected.json").read_text()) if CORPUS.exists() else {}


def kernel(ts, dur=1, name="k", **more):
    return {
        "ph": "X",
        "cat": "kernel",
        "name": name,
        "pid": 0,
        "tid": 7,
        "ts": ts,
        "dur": dur,
    } | more


@pytest.fixture
def report(tmp_path, capsys):
    def of(data, status=0):
        (path := tmp_path / "trace").write_bytes(data if isinstance(data, bytes) else data.encode())
        assert status_of("report", path, "--json") == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return of


@pytest.mark.parametrize("name", EXPECTED)
def test_public_traces_give_their_exact_figures(report, name):
    found = report((CORPUS / name).read_bytes())
    assert (found["devices"], found["kernels"][:3]) == (
        EXPECTED[name]["devices"],
        EXPECTED[name]["kernels"],
    )
    assert status_of("report", CORPUS / name) == 0


def test_timestamps_that_count_from_1970_keep_their_nanoseconds(report):
    timestamps = ("1712195495519689.047", '"1712195495519689.5"', "1.712195495519690001e15")
    events = ",".join(json.dumps(kernel("@", 0.001)).replace('"@"', each) for each in timestamps)
    (device,) = report(f"[{events}]")["devices"]
    assert (device["span_ns"], device["busy_ns"]) == (955, 3)


@given(
    st.lists(
        st.tuples(st.integers(-3 * 10**18, 3 * 10**18).filter(bool), st.booleans()), min_size=1
    )
)
def test_any_timestamp_is_read_exactly(tmp_path_factory, timestamps):
    def written(ns, as_text):
        digits = f"{'-' * (ns < 0)}{abs(ns) // 1000}.{abs(ns) % 1000:03}".rstrip("0").rstrip(".")
        return f'"{digits or 0}"' if as_text else digits or "0"

    events = (json.dumps(kernel("@")).replace('"@"', written(*each)) for each in timestamps)
    (path := tmp_path_factory.getbasetemp() / "timestamps.json").write_text(f"[{','.join(events)}]")
    assert read_trace(path).timeline.start.tolist() == [ns for ns, _ in timestamps]


def test_devices_that_share_a_thread_stay_apart_and_signatures_are_shortened(
    report, capsys, tmp_path
):
    name = "void blas::gemv<float>(float const*, int)"
    found = report(json.dumps([kernel(0, name=name, args={"device": n}) for n in (1, 0, 1)]))
    assert [(each["id"], each["activities"]) for each in found["devices"]] == [("0", 1), ("1", 2)]
    assert found["kernels"][0]["name"] == name
    assert status_of("report", tmp_path / "trace") == 0
    assert "  gemv<float>  " in capsys.readouterr().out


def test_numbers_that_are_not_finite_spoil_only_their_own_event(report):
    events = [kernel(0, args={"bandwidth (GB/s)": float("inf")}), kernel(float("nan"))]
    found = report(json.dumps(events).replace("Infinity", "inf"))
    assert (found["devices"][0]["activities"], sum(found["skipped"].values())) == (1, 1)


awkward = st.sampled_from(["k", "},{", "}]}", '"}, {"', "]", "\\", "é", '"traceEvents":['])


@given(
    st.lists(st.tuples(awkward, st.integers(0, 30)), max_size=12),
    st.sampled_from(["[@]", "[@", "[@,\n", '{"a":[{},{}],"traceEvents":[@],"b":[{},{},{}]}']),
    st.sampled_from([None, 1]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.integers(8, 400),
)
def test_every_event_is_read_wherever_the_pieces_are_cut(
    tmp_path_factory, parts, frame, indent, encoding, compressed, piece
):
    events = [kernel(i, name=name, args={"x": [{}] * n}) for i, (name, n) in enumerate(parts)]
    text = frame.replace("@", json.dumps(events, indent=indent, ensure_ascii=False)[1:-1])
    path, data = tmp_path_factory.getbasetemp() / "cut.json", text.encode(encoding)
    path.write_bytes(gzip.compress(data) if compressed else data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_array, "_PIECE_BYTES", piece)
        trace = read_trace(path)
    assert [trace.timeline.names[i] for i in trace.timeline.name] == [name for name, _ in parts]
    assert not trace.warnings


def test_a_file_cut_anywhere_keeps_its_whole_events_and_warns(report):
    text = json.dumps([kernel(i) for i in range(4)])
    for length in range(text.index("}") + 1, len(text) - 1):
        found, whole = report(text[:length]), text[:length].count("}")
        assert sum(device["activities"] for device in found["devices"]) == whole
        assert ("ends inside" in str(found["warnings"])) == (text[:length].count("{") > whole)


def test_what_is_skipped_is_counted_and_begins_meet_their_ends(report):
    pairs = [
        kernel(ts, ph=ph)
        for ts, ph in ((0, "E"), (10, "B"), (11, "B"), (12, "E"), (15, "E"), (20, "B"))
    ]
    found = report(json.dumps([*pairs, kernel(1, -1), kernel("soon"), kernel(1, ph="C"), 7]))
    assert found["kernels"] == [{"name": "k", "count": 2, "total_ns": 6000}]
    assert found["devices"][0]["busy_ns"] == 5000
    assert sorted(found["skipped"].values()) == [1, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is not a trace"),
        (b'{"a": 1}', "no `traceEvents`"),
        (b'[{"ph": "X"} {"ph": "X"}, {}]', "near byte 1"),
        (b'[{"x":' + b"[" * 100_000, "nested too deeply"),
        (b"\x1f\x8b not really", "cannot be read"),
    ],
    ids=range(5),
)
def test_a_broken_file_is_status_2_with_the_cause(report, data, words):
    assert words in report(data, status=2)
