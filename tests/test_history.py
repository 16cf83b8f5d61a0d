"""The gate's history and results, as files."""

import json
import subprocess
import sys

import pytest
from helpers import status_of

import stepwatch
from stepwatch.files import decoding
from stepwatch.gate import history, history_window
from stepwatch.gate.history import read_history

PLAIN = 'series,index,value\n"a, é",0,1234.5\nb,0,0.25\n"a, é",1,1300\n'
SAVED = {
    "semicolons and decimal commas": "series;index;value\r\na, é;0;1234,5\r\nb;0;0,25\r\na, "
    "é;1;1300",
    "grouped": 'series,index,value\n"a, é",0,"1,234.50"\nb,0,0.25\n"a, é",1,"1,300"\n,,\n',
    "grouped in Europe": "sep=;\nseries;index;value\na, é;1;1.300\na, é;0;1.234,5\nb;0;2,5E-01\n",
    "tabs": " Value \tSeries\tIndex\tnote\r1 234.5\ta, é\t0.0\r.25\tb\t0\t\r1300\ta, é\t1\r\tb\t1",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", [PLAIN, *SAVED.values()], ids=["plain", *SAVED])
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (path := tmp_path / "history").write_bytes(text.encode(encoding))
    found = [entry.results.times for entry in read_history(path)[0]]
    assert found == [{"a, é": 1234.5, "b": 0.25}, {"a, é": 1300}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_kill_at_any_byte_loses_no_earlier_entry(tmp_path, encoding):
    path = tmp_path / "history.jsonl"
    first, second = (json.dumps({"é": time}, ensure_ascii=False) + "\n" for time in (1, 2))
    whole = (first + second).encode(encoding)
    for length in range(len(first.encode(encoding)), len(whole)):
        path.write_bytes(whole[:length])
        stepwatch.gate({"é": 3}, path, record=True, commit="abc")
        assert path.read_bytes().startswith(whole[:length])
        assert [entry.results.times["é"] for entry in read_history(path)[0]] in ([1, 3], [1, 2, 3])


def test_writers_at_once_lose_nothing(tmp_path):
    code = """import sys, stepwatch
for run in range(8):
    times = {f"{sys.argv[2]} {run} {i}": 1 for i in range(500)}
    stepwatch.gate(times, sys.argv[1], record=True, commit="abc")"""
    path = tmp_path / "history.jsonl"
    writers = [subprocess.Popen([sys.executable, "-c", code, path, name]) for name in "abc"]
    assert [each.wait(100) for each in writers] == [0, 0, 0]
    entries, warnings = read_history(path)
    assert (len({min(entry.results.times) for entry in entries}), warnings) == (24, [])


def test_an_entry_has_the_commit_time_and_hardware(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_SHA", "f00d")
    stepwatch.gate({"a": 1}, path := tmp_path / "new" / "h.jsonl", record=True)
    line = json.loads(path.read_text())
    assert (line["format"], line["commit"], line["series"]) == (1, "f00d", {"a": 1})
    assert line["time"].endswith("+00:00")
    assert line["hardware"]["cpu"]


@pytest.mark.parametrize(
    ("result", "history", "flags", "words"),
    [
        ("[1]", "", [], "should be a perf record"),
        ("{", "", [], "is not JSON"),
        ("{}", "", [], "holds no time"),
        ('{"a": "fast"}', "", [], "'a' should be a time above 0"),
        ('{"a": NaN}', "", [], "'a' should be a time above 0"),
        ('{"benchmarks": [{}]}', "", [], "needs a `name`"),
        ('{"a": 1}', "name,time\n", [], "columns series,index,value"),
        ('{"a": 1}', "series,index,value\na,0,slow", [], "line 2: the value should be a number"),
        ('{"a": 1}', "series,index,value\na,0,1\na,0,2", [], "line 3: 'a' has a second value"),
        ('{"a": 1}', PLAIN, ["--record"], "is a CSV"),
        ('{"a": 1}', '{"format": 2, "series": {}}', ["--record"], "from a newer stepwatch"),
        ('{"a": 1}', '{\n "a": 1\n}', [], "line 2: each line should be one JSON object"),
        ('{"a": 1}', "", ["--html", "history"], "would replace the history"),
    ],
)
def test_bad_input_changes_nothing(tmp_path, monkeypatch, capsys, result, history, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "result").write_text(result)
    (tmp_path / "history").write_text(history)
    assert status_of("gate", "result", "--history", "history", *flags) == 2
    assert words in capsys.readouterr().err
    assert (tmp_path / "history").read_text() == history


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("Total,1,2534.75", "'Total' is no series"),
        ("Total,,2534.75", "'Total' is no series"),
        ("name,run no.,ms", "the value should be a number, not 'ms'"),
        ("b,1,#DIV/0!", "the value should be a number, not '#DIV/0!'"),
    ],
)
def test_a_row_that_is_no_measurement_is_named_and_skipped(tmp_path, row, words):
    (path := tmp_path / "h.csv").write_text(PLAIN + row, "utf-8")
    entries, (warning,) = read_history(path)
    assert [e.results.times for e in entries] == [{"a, é": 1234.5, "b": 0.25}, {"a, é": 1300}]
    assert f"line 5: {words}" in warning


def test_marks_inside_names_do_not_count_as_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_KEYS_AND_LISTS", 40)
    (result := tmp_path / "result").write_text(json.dumps({'t::a[{"]' * 20: 1}))
    for _ in range(2):
        found = stepwatch.gate(result, tmp_path / "h", record=True, commit="abc").to_dict()
    assert (found["runs"], found["warnings"]) == (1, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("modules", "limit", "most"),
    [
        ([history, history_window], "LARGEST_DOCUMENT", 7001),
        ([history_window], "MOST_RUNS", 10),
        ([history_window], "MOST_LINES", 10),
        ([decoding], "_MOST_KEYS_AND_LISTS", 250),
    ],
)
def test_a_history_past_a_limit_is_read_from_its_end(
    tmp_path, monkeypatch, encoding, modules, limit, most
):
    for module in modules:
        monkeypatch.setattr(module, limit, most)
    (path := tmp_path / "h").write_text('{"é": 9.5}\n' * 1000 + '{"é": 1.5}\n' * 12, encoding)
    before = path.read_bytes()
    found = stepwatch.gate({"é": 3.5}, path, record=True, commit="abc")
    assert found.regressions == ["é"] and "only the last" in found.to_dict()["warnings"][0]
    assert path.read_bytes().startswith(before)
    assert read_history(path)[0][-1].regressions == {"é"}


def test_a_run_that_could_not_be_read_back_is_not_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(history_window, "LARGEST_DOCUMENT", 1000)
    with pytest.raises(stepwatch.StepwatchError, match="too large to be read back"):
        stepwatch.gate({"a" * 1000: 1}, tmp_path / "h", record=True, commit="abc")
    assert not (tmp_path / "h").exists()
