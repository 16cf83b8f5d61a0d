"""Broken, odd and oversized files. benchmarks/bad_files.py has the huge ones."""

import gzip
import json
import os
import threading

import fuzzing
import pytest
from fuzzing import SAMPLES
from helpers import status_of

import stepwatch
from stepwatch.analysis.names import shortened
from stepwatch.gate.history import read_history

RECORD = (SAMPLES / "perf.json").read_text()
EVENT = '{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":1,"dur":1}'
CSV = "series,index,value\n"
REPORT, RESULT = "report bad", "gate bad --history none.jsonl"
HISTORY = f"gate {SAMPLES}/perf.json --history bad"
STREAM, MACHINE = "sim bad", "sim add --machine bad"
NEWER = "in format 2, from a newer stepwatch"
BAD = [
    (REPORT, "", "is empty"),
    (REPORT, RECORD.replace('"unit"', "unit"), "line 5, column 3: Expecting property name"),
    (REPORT, RECORD[:200], "is not JSON: line"),
    (REPORT, "[1, 2, 3]", "no item has the field `ph`"),
    (REPORT, '{"traceEvents": [{"ph', "ends before its first event"),
    (REPORT, "[" + "{}," * 1_100_000, "items are no events"),
    (REPORT, '{"format": 2, "renamed": {}}', NEWER),
    (REPORT, '{"format": 2, "otherData": {}, "traceEvents": []}', NEWER),
    (REPORT, RECORD.replace('"marks"', "[" * 900 + "]" * 900), "over the limit of 100 levels"),
    (REPORT, RECORD.replace("marks", "x" * (2 << 20)), "over the limit of 1 MiB"),
    (REPORT, f"[{EVENT.replace('k', 'k' * (2 << 20))}]", "over the limit of 1 MiB"),
    (REPORT, gzip.compress(b"[" + (EVENT + ",").encode() * 400_000, 6), "compression bomb"),
    (RESULT, '{"a": %s}' % ("9" * 5000), "thousands of digits"),
    (RESULT, '{"a":' * 5000, "nested too deeply"),
    (RESULT, b'{"caf\xe9": 1}', "not UTF-8 text, at byte 5"),
    (RESULT, json.dumps(dict.fromkeys(range(100_001), 1)), "100,000 series"),
    (HISTORY, '{"a": 1}\n{"a": 1,}\n{"a": 1}', "line 2, column 9"),
    (HISTORY, '{"format": 1, "series": {"a": 1, "b": null}}', "`series['b']`"),
    (HISTORY, gzip.compress(b"{}"), "is compressed"),
    (HISTORY, "\n" * 1_000_001, "1,000,000 lines"),
    (HISTORY, CSV + 'a,0,"1,234"', "line 2: the ',' in '1,234' may mark decimals or thousands"),
    (HISTORY, CSV + "a,0,1\na,1,1,5", "line 3: it has more cells than the header"),
    (STREAM, "My kernel\n", "bad:1: a stream begins with"),
    (STREAM, '{"format": 2.0}', NEWER),
    (STREAM, '{"format": 1}\n' + "[" * 5000, "bad:2: it is nested too deeply"),
    (STREAM, '{"format": 1}\n' + " " * (1 << 20), "bad:2: a stream has at most"),
    (MACHINE, "format = 2", NEWER),
    (MACHINE, 'base = "ideal"\n[pipes.VEC]\nkind = "fast"', "`pipes['VEC'].kind`"),
    (MACHINE, 'base = "none.toml"', "its base is an unknown machine"),
    (MACHINE, "\n" + "a." * 5000 + "a = 1", "bad:2: it is over the limit of 100 dots"),
]


@pytest.mark.parametrize(("command", "data", "words"), BAD, ids=[each[2] for each in BAD])
def test_a_bad_file_is_one_line_with_the_place(tmp_path, monkeypatch, capsys, command, data, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad").write_bytes(data if isinstance(data, bytes) else data.encode())
    assert status_of(*command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("stepwatch: bad") and words in line and len(line) < 300


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_damaged_files_never_give_a_traceback_or_bad_json(target):
    assert [fuzzing.trial(target, seed)[1] for seed in range(20)] == [None] * 20


def test_a_gpu_with_fewer_registers_than_threads_is_an_overflow(tmp_path):
    (path := tmp_path / "m.toml").write_text('base = "h100"\nlimits.registers = 2')
    result = stepwatch.sim.launch("triton_gemm", machine=path, out=None)
    assert [problem.kind for problem in result.problems] == ["overflow"]


def test_a_name_that_would_demangle_without_end_stays_as_it_is():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1f1AIiiE" + "".join(f"S_IS{each}_S{each}_E" for each in digits)
    assert shortened(name, from_a_file=True) == name
    assert shortened(name[:32], from_a_file=True) == "f"


def figures(path):
    return stepwatch.report(path).to_dict() | {"ranks": None}


def rewritten(value, number):
    """With keys in reverse order, and each whole number passed through `number`."""
    if isinstance(value, dict):
        return {key: rewritten(value[key], number) for key in reversed(value)}
    if isinstance(value, list):
        return [rewritten(each, number) for each in value]
    return number(value) if type(value) is int and abs(value) < 2**53 else value


@pytest.mark.parametrize("number", [int, float, str])
@pytest.mark.parametrize("text", [fuzzing.PROFILED, (SAMPLES / "trace.json").read_text()], ids="ab")
def test_a_trace_that_another_tool_rewrote_gives_the_same_figures(tmp_path, text, number):
    (tmp_path / "plain").write_text(json.dumps(json.loads(text)))
    (tmp_path / "odd").write_text(json.dumps(rewritten(json.loads(text), number)))
    assert figures(tmp_path / "odd") == figures(tmp_path / "plain")


def test_a_stray_byte_in_a_name_and_an_object_that_is_never_closed_lose_no_event(tmp_path):
    text = f'{{"traceEvents": [{EVENT},'.encode().replace(b'"k"', b'"caf\xe9"')
    (tmp_path / "trace").write_bytes(text)
    found = figures(tmp_path / "trace")
    assert found["kernels"] == [{"name": "caf?", "count": 1, "total_ns": 1000}]
    assert "the end of the trace is missing" in found["warnings"][0]


def test_a_record_can_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(RECORD,)).start()
    assert figures(pipe) == figures(SAMPLES / "perf.json")


def test_a_doubtful_comma_between_semicolons_is_a_decimal_mark_with_a_warning(tmp_path):
    (path := tmp_path / "h.csv").write_text("Nightly times\n\nseries;index;value\na;0;1,234")
    (entry,), (warning,) = read_history(path)
    assert entry.results.times == {"a": 1.234} and "line 4" in warning


def test_a_record_with_no_format_and_only_a_total_is_read(tmp_path):
    record = {"backend": "metal", "edges": 1000, "wall_seconds": 0.05, "total_us_per_edge": 50}
    (path := tmp_path / "record.json").write_text(json.dumps(record))
    said = str(stepwatch.report(path))
    assert "does not say what the host" in said and "50.0 µs per edge" in said
